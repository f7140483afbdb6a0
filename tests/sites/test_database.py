from contextlib import closing, suppress
from datetime import UTC, datetime

import pytest
from django.contrib.auth.models import Group, Permission
from django.db import ConnectionHandler
from django.db.models.fields.related_lookups import RelatedIn
from django.db.models.lookups import In
from django_q.models import Task

from sites.db import bulk
from sites.db.bulk import insert_rows, update_rows
from sites.db.planner import unindexed
from sites.models import Sample, Site, Storage
from workflows.models import Event, Workflow
from workflows.wdl.models import Result, pack

TEXTS = ["", "it's", '"%s" %(a)s %', "back\\slash\\", "a\0b", "é\U0001f52c", "a ", "),(", "NULL", "x" * 5000]
AT = datetime(2026, 3, 1, 1, 2, 3, 456, UTC)


@pytest.fixture(params=[bulk.STATEMENT_BYTES, 40], ids=["one statement", "many"])
def statement_size(request, monkeypatch):
    monkeypatch.setattr(bulk, "STATEMENT_BYTES", request.param)


def test_any_text_is_written_as_it_is(swif, statement_size):
    swif("create w")
    common = {"workflow_id": Workflow.objects.get().id, "actor": "test", "at": AT}
    events = Event.objects.filter(actor="test").order_by("id")
    insert_rows(Event, [common | {"reason": text, "attempt_id": number or None} for number, text in enumerate(TEXTS)])
    assert list(events.values_list("reason", "attempt_id", "at")) == [(it, n or None, AT) for n, it in enumerate(TEXTS)]
    ids = list(events.values_list("id", flat=True))
    update_rows(Event, {id: {"reason": it, "attempt_id": None} for id, it in zip(ids[1:], TEXTS, strict=False)})
    assert list(events.values_list("reason", "attempt_id")) == [(text, None) for text in ["", *TEXTS[:-1]]]


def test_json_and_bytes_are_written_as_they_are(site, statement_size):
    values = [{"text": text} for text in TEXTS]
    sample = {"scope": "all", "subject_id": 0, "step": 1}
    insert_rows(Sample, [sample | {"start": start, "figures": it} for start, it in enumerate(values)])
    assert [each.figures for each in Sample.objects.order_by("start")] == values
    result = {"login_id": site.logins.get().id, "job_id": 1}
    insert_rows(Result, [result | {"outputs": pack(value)} for value in values])
    assert [each.outputs for each in Result.objects.order_by("id")] == values


@pytest.mark.parametrize("count", [bulk.ROWS_PER_INSERT[0], 2 * sum(bulk.ROWS_PER_INSERT)])
def test_many_rows_are_inserted_in_their_order(db, count):
    insert_rows(Sample, [{"scope": "all", "subject_id": n, "step": 1, "start": -n} for n in range(count)])
    assert list(Sample.objects.order_by("id").values_list("subject_id", "start")) == [(n, -n) for n in range(count)]


def test_bulk_writing_leaves_the_connection_as_it_was(tmp_path, monkeypatch, django_db_blocker):
    database = ConnectionHandler({"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": tmp_path / "db"}})
    monkeypatch.setattr(bulk, "connections", database)

    def pragmas():
        cursor = database["default"].cursor()
        return [cursor.execute(f"PRAGMA {name}").fetchone()[0] for name in ("foreign_keys", *bulk.BULK_PRAGMAS)]

    with django_db_blocker.unblock(), closing(database["default"]):
        usual = pragmas()
        with suppress(KeyboardInterrupt), bulk.bulk_writing():
            assert pragmas() == [0, -16_000, 2]
            raise KeyboardInterrupt
        assert pragmas() == usual


def test_each_row_gets_its_own_values_and_keeps_the_others(db):
    count = 2 * bulk.CASES + 1
    insert_rows(Sample, [{"scope": "all", "subject_id": number, "step": 1, "start": 0} for number in range(count)])
    samples = Sample.objects.order_by("id")
    first, second, *rest = samples.values_list("id", flat=True)
    update_rows(Sample, {first: {}, second: {"step": 7}} | {id: {"start": -id, "step": 2} for id in rest})
    assert list(samples.values_list("step", "start")) == [(1, 0), (7, 0), *((2, -id) for id in rest)]


def test_lists_of_integers_mean_the_same_in_the_statement(site):
    sites, storages = Site.objects.values_list("id", flat=True), Storage.objects.values_list("site_id", flat=True)
    assert list(sites.filter(id__in=[site.id, -1, 10**30])) == list(sites.filter(id__in=[str(site.id)])) == [site.id]
    assert list(storages.filter(site__in={site.id})) == list(storages.filter(site__in=[site, None])) == [site.id]
    assert not sites.filter(id__in=[])
    assert not sites.exclude(id__in=(site.id,))
    with pytest.raises(ValueError, match="expected a number"):
        sites.filter(id__in=[site.id, "0) OR (1"])


def test_our_tables_take_more_ids_than_sqlite_takes_parameters(site):
    ids = [site.id, *range(10**6, 10**6 + 260_000)]
    assert Site.objects.filter(id__in=ids).get() == site
    for name in ("site", "site_id", "site__id"):
        assert Storage.objects.filter(**{f"{name}__in": [site.id, 10**30]}).query.sql_with_params()[1] == ()
    assert Site.objects.filter(logins__in=[1, 10**30]).query.sql_with_params()[1] == ()


def test_other_packages_models_keep_django_s_own_lookup():
    for model, name in [(Group, "id"), (Permission, "content_type"), (Task, "attempt_count")]:
        assert model._meta.get_field(name).get_lookup("in") in (In, RelatedIn)
        assert model.objects.filter(**{f"{name}__in": [1, 2]}).query.sql_with_params()[1] == (1, 2)


def test_unindexed_conditions_still_hold(site):
    assert Site.objects.filter(unindexed(name="farm", default=True), unindexed()).get() == site
    assert not Site.objects.filter(unindexed(name="farm", default=False))
