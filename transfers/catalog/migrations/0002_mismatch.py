from typing import Any

from django.db import migrations, models

from sites.database import chunks
from transfers.catalog import replicas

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
    ]
