"""The state that the pool loop keeps: its pilots, and each login's demand."""

from django.conf import settings
from django.db import models
from django.db.models import QuerySet
from django.db.models.deletion import Collector
from django.db.models.signals import post_delete
from django.dispatch import receiver
from django.utils import timezone

from sites.db.fields import Flag
from sites.models import Login, Sample
from sites.pools.models.pool import NodeClass, Pool
from sites.pools.packing import Size


def protect_while_rented(collector: Collector, field: models.Field, pilots: QuerySet["Pilot"], using: str) -> None:
    """Refuse to delete a login that has nodes, since only it can reach them. Ended pilots are deleted with it."""
    if rented := pilots.filter(ended_at=None):
        models.PROTECT(collector, field, rented, using)
    models.CASCADE(collector, field, pilots, using)


class Pilot(models.Model):
    """One Slurm job that rents one node. It copies its class's settings, and so outlives the class and the pool."""

    class State(models.TextChoices):
        # The intent is committed, and sbatch may or may not have queued the job.
        REQUESTED = "requested"
        PENDING = "pending"
        # Slurm runs it, and HTCondor does not list it.
        STARTING = "starting"
        JOINED = "joined"
        # Slurm is clearing up after it, and has yet to say how it ended.
        LEAVING = "leaving"
        ENDED = "ended"

    pool = models.ForeignKey(Pool, null=True, on_delete=models.SET_NULL, related_name="pilots")
    node_class = models.ForeignKey(NodeClass, null=True, on_delete=models.SET_NULL, related_name="pilots")
    login = models.ForeignKey(Login, on_delete=protect_while_rented, related_name="pilots")
    slurm_login = models.ForeignKey(Login, on_delete=protect_while_rented, related_name="+")
    # The name holds a random token. It is the Slurm job's name, and its slots' SwifPilot.
    name = models.CharField(max_length=100, unique=True)
    directory = models.TextField()
    class_name = models.CharField(max_length=40)
    recipe = models.CharField(max_length=64)
    shape = models.JSONField()
    wall_secs = models.IntegerField()

    state = models.CharField(max_length=10, choices=State, default=State.REQUESTED)
    batch_id = models.CharField(max_length=40, blank=True)
    batch_reason = models.TextField(blank=True)
    host = models.CharField(max_length=255, blank=True)
    requested_at = models.DateTimeField(default=timezone.now)
    started_at = models.DateTimeField(null=True)
    # The time by which its jobs must have ended.
    closes_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True, db_index=True)
    # True until it has ended, and its directory and slots are gone.
    followed = Flag(default=True)

    has_joined = models.BooleanField(default=False)
    running_jobs = models.IntegerField(default=0)
    started_jobs = models.IntegerField(default=0)
    load = models.FloatField(default=0)
    needed_at = models.DateTimeField(default=timezone.now)
    # Since when HTCondor has not listed it, or it has taken none of the jobs that would fit.
    stuck_since = models.DateTimeField(null=True)
    # Up to when its time is in the samples.
    counted_until = models.DateTimeField(null=True)

    # Why it is being given back, and when it was told to drain.
    returning = models.CharField(max_length=100, blank=True)
    drained_at = models.DateTimeField(null=True)
    failure = models.CharField(max_length=300, blank=True)
    last_words = models.TextField(blank=True)

    class Meta:
        indexes = [models.Index(fields=["followed", "login"]), models.Index(fields=["login", "recipe", "id"])]

    def __str__(self) -> str:
        return self.name

    def give_back(self, reason: str) -> None:
        self.returning = self.returning or reason

    @property
    def size(self) -> Size:
        return Size(*self.shape)

    @property
    def is_up(self) -> bool:
        return self.state in (self.State.STARTING, self.State.JOINED)


class Renter(models.Model):
    """What the last pass found for one login."""

    login = models.OneToOneField(Login, primary_key=True, on_delete=models.CASCADE, related_name="renter")
    pool = models.ForeignKey(Pool, null=True, on_delete=models.SET_NULL, related_name="renters")
    looked_at = models.DateTimeField(null=True)
    waiting_jobs = models.IntegerField(default=0)
    waiting_cores = models.IntegerField(default=0)
    running_jobs = models.IntegerField(default=0)
    running_cores = models.IntegerField(default=0)
    # By class id: the nodes that it wants, those that it has a use for, and when it last got one.
    claims = models.JSONField(default=dict)
    # Why the login's jobs wait for a node.
    reason = models.TextField(blank=True)
    # The latest jobs that fitted no class: when, how many, and why.
    misfits = models.JSONField(default=list)

    def __str__(self) -> str:
        return str(self.login)

    @property
    def at_rest(self) -> bool:
        return not (self.waiting_jobs or self.running_jobs or self.claims or self.reason)


@receiver(post_delete, sender=Pool)
@receiver(post_delete, sender=settings.AUTH_USER_MODEL)
def delete_samples(instance: models.Model, **kwargs: object) -> None:
    """Samples have no foreign keys, so nothing else deletes those of a pool or of one of its users."""
    field = "subject_id" if isinstance(instance, Pool) else "user_id"
    Sample.objects.filter(scope=Sample.Scope.POOL, **{field: instance.pk}).delete()
