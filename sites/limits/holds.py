"""Operators' holds: nothing is submitted to a site while one is in force."""

from django.db.models import Q, QuerySet
from django.utils import timezone

from sites.models import SiteHold


def not_over() -> QuerySet[SiteHold]:
    return SiteHold.objects.filter(Q(ends_at=None) | Q(ends_at__gt=timezone.now()))


def in_force() -> QuerySet[SiteHold]:
    return not_over().filter(starts_at__lte=timezone.now())
