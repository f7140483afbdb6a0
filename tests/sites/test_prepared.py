"""A prepared query does what Django's own does, whatever values it is given the second time."""

from datetime import UTC, datetime, timedelta

import pytest
from django.db import transaction
from django.db.models import Count, F, Max, OuterRef, Q, Sum
from django.db.models.functions import Greatest
from django.db.models.sql.compiler import SQLCompiler

from sites.db.bulk import delete_rows
from sites.db.planner import in_id_order, unindexed
from sites.db.prepared import Exists, reusing_statements
from sites.models import Lease

START = datetime(2026, 3, 1, 1, 2, 3, 456, UTC)


def day(n):
    return START + timedelta(days=n)


def leases():
    return Lease.objects.filter(user_id=7).order_by("scope")


def later():
    return Lease.objects.filter(scope__gt=OuterRef("scope"))


PREPARED = {
    "models": lambda n: [vars(each) | {"_state": None} for each in leases().filter(scope__gte=n)],
    "an index": lambda n: leases().filter(scope__gt=n)[1].scope,
    "by id": lambda n: len(leases().in_bulk(leases().filter(scope__lte=n).values_list("id", flat=True))),
    "only": lambda n: leases().only("due_at").get(scope=n).due_at,
    "a relation": lambda n: leases().select_related("login__site").filter(scope=n).first().login,
    "dictionaries": lambda n: list(leases().filter(due_at__lt=day(n)).values("scope", "due_at", "set_aside")),
    "ids": lambda n: list(leases().exclude(scope__in=set(range(n + 1))).values_list("scope", flat=True)[:2]),
    "one id": lambda n: list(leases().filter(scope__in=[n]).values_list("scope")),
    "a null": lambda n: list(leases().exclude(holder_pid=n).values_list("scope")),
    "conditions": lambda n: leases().filter(Q(scope=n) | ~Q(unindexed(scope__lte=n + 1), loop="reap")).count(),
    "exists": lambda n: leases().filter(scope__gt=2 * n).exists(),
    "a subquery": lambda n: leases().filter(id__in=leases().filter(scope__lt=n).values("id")).count(),
    "Exists": lambda n: leases().filter(~Exists(later().filter(scope__lte=n))).count(),
    "totals": lambda n: leases().filter(scope__gt=2 * n).aggregate(at=Max("due_at"), sum=Sum("scope", default=0)),
    "groups": lambda n: list(leases().order_by().values_list("loop").annotate(n=Count("id", filter=Q(scope__gt=n)))),
    "update": lambda n: leases().filter(scope=n).update(error=f"%s {n}", set_aside=[n], started_at=day(n), login=None),
    "expressions": lambda n: leases().update(epoch=F("epoch") + 1, due_at=Greatest("due_at", day(n))),
    "delete": lambda n: delete_rows(Lease.objects.filter(scope__in=[n, n + 1])),
}
ORDINARY = {
    "a number for a text": lambda n: leases().filter(error=n).count(),
    "a long text": lambda n: leases().filter(error=str(n) * 100).count(),
    "a generator": lambda n: leases().filter(scope__in=(each for each in range(n))).count(),
    "no ids": lambda n: leases().filter(scope__in=[n] * (n - 1)).aggregate(sum=Sum("scope", default=0)),
    "too large": lambda n: leases().filter(scope__lt=n * 2**64).count(),
    "a part of a date": lambda n: leases().filter(due_at__day=n).count(),
    "a range": lambda n: leases().filter(scope__range=(n, n + 1)).count(),
    "a slice's count": lambda n: leases()[n:].count(),
    "an iterator": lambda n: list(leases().filter(scope__gt=n).values_list("scope").iterator()),
    "a changed query": lambda n: list(in_id_order(leases().filter(scope__gt=n)).values_list("scope")),
    "in_bulk": lambda n: sorted(each.scope for each in leases().filter(scope__gt=n).in_bulk().values()),
}


@pytest.fixture(autouse=True)
def rows(db):
    Lease.objects.bulk_create(
        Lease(loop="reap", scope=n, user_id=7, due_at=day(n), holder_pid=n or None, error=f"0{n}", set_aside=[n])
        for n in range(6)
    )


def outcome(query, n):
    with transaction.atomic():
        found = query(n), list(leases().values_list())
        transaction.set_rollback(True)
    return found


@pytest.mark.parametrize("name", PREPARED | ORDINARY)
def test_it_gives_djangos_results_and_is_compiled_once(name, monkeypatch):
    query = (PREPARED | ORDINARY)[name]
    first, second = outcome(query, 1), outcome(query, 3)
    with reusing_statements():
        assert outcome(query, 1) == first
        if name in PREPARED:
            monkeypatch.delattr(SQLCompiler, "compile")
        assert outcome(query, 3) == second


def test_get_wants_exactly_one_row():
    with reusing_statements():
        with pytest.raises(Lease.DoesNotExist):
            leases().get(scope=9)
        with pytest.raises(Lease.MultipleObjectsReturned):
            leases().get(scope__gt=1)
