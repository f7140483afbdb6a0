from typing import Any

from django.db import migrations, models

from sites.db.bulk import update_rows
from sites.db.chunks import chunks
from sites.db.text import sort_name
from transfers.catalog import metadata, replicas
from transfers.catalog.models import BLOCK_SIZE

STATUSES = [("UNSCANNED", "Unscanned"), ("OK", "OK"), ("MISSING", "Missing"), ("MISMATCH", "Mismatch")]


def compare_replicas(apps: Any, schema_editor: Any) -> None:
    """Version 0.1.0 took any file for OK that was there."""
    locations = apps.get_model("catalog.Location").objects
    for ids in chunks(set(locations.filter(master=False).values_list("version_id", flat=True))):
        rows = list(locations.filter(version_id__in=ids).values(*replicas.FACTS))
        for location_id, change in replicas.corrections(rows).items():
            locations.filter(id=location_id).update(**change)


def forget_mismatches(apps: Any, schema_editor: Any) -> None:
    differing = apps.get_model("catalog.Location").objects.filter(scan_status="MISMATCH")
    differing.filter(scanned_at=None).update(scan_status="UNSCANNED")
    differing.update(scan_status="OK")


def give_sort_names(apps: Any, schema_editor: Any) -> None:
    dataset, spans = apps.get_model("catalog.Dataset"), apps.get_model("catalog.Span").objects
    for block in list(apps.get_model("catalog.Block").objects.values_list("number", flat=True)):
        rows = dataset.objects.filter(id__gte=block * BLOCK_SIZE, id__lt=(block + 1) * BLOCK_SIZE)
        if keys := {id: sort_name(name) for id, name in rows.values_list("id", "name")}:
            update_rows(dataset, {id: {"sort_name": key} for id, key in keys.items()})
            low, high = (metadata.sort_key(end(keys.values())) for end in (min, max))
            spans.create(block=block, field="sort_name", low=low, high=high)


def forget_sort_names(apps: Any, schema_editor: Any) -> None:
    apps.get_model("catalog.Span").objects.filter(field="sort_name").delete()


class Migration(migrations.Migration):
    dependencies = [("catalog", "0001_initial")]

    operations = [
        migrations.AlterField(
            model_name="dataset",
            name="scan_status",
            field=models.CharField(choices=STATUSES, default="UNSCANNED", max_length=10),
        ),
        migrations.AlterField(
            model_name="location",
            name="scan_status",
            field=models.CharField(choices=STATUSES, default="UNSCANNED", max_length=10),
        ),
        migrations.RunPython(compare_replicas, forget_mismatches),
        migrations.AddField(model_name="dataset", name="sort_name", field=models.CharField(blank=True, max_length=255)),
        migrations.RunPython(give_sort_names, forget_sort_names),
        migrations.AddIndex(model_name="dataset", index=models.Index(fields=["sort_name"], name="dataset_sort_name")),
        migrations.AddIndex(
            model_name="dataset",
            index=models.Index(fields=["container", "sort_name"], name="dataset_container_sort_name"),
        ),
    ]
