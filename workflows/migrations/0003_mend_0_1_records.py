"""Brings what version 0.1.0 recorded of files, tallies and lineage into line with today's rules."""

import re
from collections import defaultdict
from datetime import datetime
from typing import Any

from django.db import migrations, models

from sites.db.bulk import update_rows
from sites.db.chunks import chunks
from transfers.catalog.models import path_key
from transfers.models import source_key

MAKER = "version__product__origin__"


def prepare_for_linking(apps: Any, schema_editor: Any) -> None:
    """The analysis loop links the jobs. A path with `..` in it now has the key of the path without."""
    plain = apps.get_model("workflows.Summary").objects.filter(workflow__kind="", workflow__listed=True, jobs__gt=0)
    plain.update(unlinked_after=0)
    for model, field in (("workflows.Input", "remote"), ("transfers.CatalogFile", "uri")):
        rows = apps.get_model(model).objects
        for id, uri in list(rows.filter(**{f"{field}__contains": "/../"}).values_list("id", field)):
            rows.filter(id=id).update(source_key=source_key(uri))


def unlink(apps: Any, schema_editor: Any) -> None:
    jobs, edges = apps.get_model("workflows.Job").objects, apps.get_model("workflows.Dependency").objects
    waits = edges.filter(barrier__kind="output")
    for job_id, count in list(
        waits.filter(satisfied=False).order_by().values_list("job_id").annotate(models.Count("id"))
    ):
        jobs.filter(id=job_id).update(unmet=models.F("unmet") - count)
    waits.delete()
    apps.get_model("workflows.Barrier").objects.filter(kind="output").delete()


def count_outcomes(apps: Any, schema_editor: Any) -> None:
    _count_done_jobs(apps, "outcome")


def forget_outcomes(apps: Any, schema_editor: Any) -> None:
    _count_done_jobs(apps)


def _count_done_jobs(apps: Any, *more: str) -> None:
    tally, jobs = apps.get_model("workflows.JobCount"), apps.get_model("workflows.Job").objects
    for workflow_id in set(tally.objects.filter(progress="done").values_list("workflow_id", flat=True)):
        done = {"workflow_id": workflow_id, "progress": "done"}
        tally.objects.filter(**done).delete()
        rows = jobs.filter(**done).order_by().values("phase", "site_id", *more).annotate(count=models.Count("id"))
        tally.objects.bulk_create((tally(**done, **row) for row in rows), batch_size=500)


def mend_lineage(apps: Any, schema_editor: Any) -> None:
    """Version 0.1.0 took each argument that was a path for an input, and linked a path to whatever came to lie there."""
    ingredient = apps.get_model("workflows.Ingredient")
    first_runs = _find_streams(apps)
    for ids in chunks(list(ingredient.objects.values_list("id", flat=True))):
        rows = ingredient.objects.filter(id__in=ids).select_related("origin", "version__dataset", MAKER.rstrip("_"))
        registered = _registered_at(apps, {each.path for each in rows})
        products = apps.get_model("workflows.Product").objects.filter(origin_id__in={each.origin_id for each in rows})
        own = set(products.values_list("origin_id", "version__dataset_id"))
        changes, false = {}, []
        for each in rows:
            if not each.origin.stream:
                changes[each.id] = _mended_input(each, registered[each.path])
            elif not each.path:
                changes[each.id] = {"basis": "upstream"}
            elif _was_read(each, registered[each.path], own, first_runs):
                changes[each.id] = {"basis": "argument"}
            else:
                false.append(each.id)
        update_rows(ingredient, changes)
        ingredient.objects.filter(id__in=false).delete()
    _break_cycles(ingredient.objects)


def _find_streams(apps: Any) -> dict[tuple[int, str], datetime]:
    """Returns when each process instance that has registered something first did, by its workflow and its name."""
    origin, kinds = apps.get_model("workflows.Origin"), apps.get_model("workflows.Workflow").objects
    is_task = {id: kind == "pipeline" for id, kind in kinds.values_list("id", "kind")}
    first_runs: dict[tuple[int, str], datetime] = {}
    for ids in chunks(list(origin.objects.order_by("submitted_at").values_list("pk", flat=True))):
        streams = {}
        for each in origin.objects.filter(pk__in=ids).order_by("submitted_at"):
            instance = re.fullmatch(r"[\w.-]+\[([0-9]{1,19})(\.[0-9]+)*\]", each.job_name)
            # Of a workflow that has been deleted, only the name is left.
            if instance and is_task.get(each.workflow_id, bool(re.search(r"-[0-9]+\.[0-9]+\Z", each.workflow_name))):
                streams[each.pk] = {"stream": instance[1]}
                first_runs.setdefault((each.workflow_id, each.job_name), each.submitted_at)
        update_rows(origin, streams)
    return first_runs


def _registered_at(apps: Any, paths: set[str]) -> dict[str, list[Any]]:
    locations = apps.get_model("catalog.Location").objects.filter(path_key__in=list(map(path_key, paths)))
    maker = {name: models.F(MAKER + name) for name in ("attempt_id", "workflow_id", "stream")}
    found = defaultdict(list)
    for row in locations.values("path", "version_id", "created_at", **maker):
        found[row["path"]].append(row)
    return found


def _maker(ingredient: Any) -> Any:
    return ingredient.version.product.origin if hasattr(ingredient.version, "product") else None


def _was_there(ingredient: Any, registered: list[Any]) -> bool:
    moment = ingredient.origin.submitted_at
    return any(each["version_id"] == ingredient.version_id and each["created_at"] <= moment for each in registered)


def _mended_input(ingredient: Any, registered: list[Any]) -> dict[str, Any]:
    if (version := ingredient.version) is None:
        return {"awaited_key": ""} if registered else {}
    if (maker := _maker(ingredient)) and maker.job_id == ingredient.origin.job_id:
        return {"version_id": None}
    if _was_there(ingredient, registered):
        return {}
    is_made_later = version.dataset.data_type == "OUTPUT" and version.created_at > ingredient.origin.submitted_at
    return {"version_id": None} if is_made_later else {"basis": "later"}


def _was_read(
    argument: Any, registered: list[Any], own: set[tuple[int, int]], first_runs: dict[tuple[int, str], datetime]
) -> bool:
    if not _was_there(argument, registered):
        return False
    origin, maker = argument.origin, _maker(argument)
    stream = (origin.workflow_id, origin.stream)
    if maker and (maker.workflow_id, maker.stream) == stream:
        # The task's graph may have been deleted. The first runs of its processes show their order.
        return first_runs[maker.workflow_id, maker.job_name] < first_runs[origin.workflow_id, origin.job_name]
    if (origin.pk, argument.version.dataset_id) in own or any(each["attempt_id"] == origin.pk for each in registered):
        return False
    return not (maker and any((each["workflow_id"], each["stream"]) == stream for each in registered))


def _break_cycles(ingredients: Any) -> None:
    """Each has a link to something that was registered later."""
    later = ingredients.filter(basis="later", version__product__isnull=False).order_by("-id")
    for id, origin_id, maker_id in list(later.values_list("id", "origin_id", "version__product__origin_id")):
        seen = edge = {maker_id}
        while edge and origin_id not in seen:
            makers = ingredients.values_list("version__product__origin_id", flat=True)
            edge = {each for ids in chunks(edge) for each in makers.filter(origin_id__in=ids) if each} - seen
            seen = seen | edge
        if origin_id in seen:
            ingredients.filter(id=id).update(version=None, basis="input")


class Migration(migrations.Migration):
    dependencies = [
        ("catalog", "0002_mismatch"),
        ("transfers", "0002_since_0_1"),
        ("workflows", "0002_since_0_1"),
    ]

    operations = [
        migrations.RunPython(prepare_for_linking, unlink),
        migrations.RunPython(count_outcomes, forget_outcomes),
        migrations.RunPython(mend_lineage, migrations.RunPython.noop),
    ]
