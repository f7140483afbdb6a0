"""The heartbeats of the worker clusters."""

from datetime import timedelta

from django.db import models
from django.utils import timezone


class Cluster(models.Model):
    """One `swifsite work` process's django-q2 cluster, and when a task last made it all the way through."""

    ALIVE_WITHIN = timedelta(seconds=15)

    name = models.CharField(max_length=100, unique=True)
    beat_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.name

    @classmethod
    def alive(cls) -> models.QuerySet["Cluster"]:
        return cls.objects.filter(beat_at__gt=timezone.now() - cls.ALIVE_WITHIN)
