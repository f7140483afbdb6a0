from typing import Any

from django.db import migrations

from sites.db.chunks import chunks

FIGURES = ["waiting", "running", "requested", "rented", "used", "idle"]
COMMON = ["user_id", "step", "start"]


def move_samples(apps: Any, schema_editor: Any) -> None:
    old, new = apps.get_model("pools.Sample"), apps.get_model("sites.Sample")
    for rows in chunks(old.objects.values("pool_id", *COMMON, *FIGURES).iterator()):
        new.objects.bulk_create(
            new(scope="pool", subject_id=row.pop("pool_id"), figures={name: row.pop(name) for name in FIGURES}, **row)
            for row in rows
        )


def move_samples_back(apps: Any, schema_editor: Any) -> None:
    old, moved = apps.get_model("pools.Sample"), apps.get_model("sites.Sample").objects.filter(scope="pool")
    for rows in chunks(moved.values("subject_id", "figures", *COMMON).iterator()):
        old.objects.bulk_create(old(pool_id=row.pop("subject_id"), **row.pop("figures"), **row) for row in rows)
    moved.delete()


class Migration(migrations.Migration):
    dependencies = [("pools", "0001_initial"), ("sites", "0002_since_0_1")]

    operations = [migrations.RunPython(move_samples, move_samples_back), migrations.DeleteModel(name="Sample")]
