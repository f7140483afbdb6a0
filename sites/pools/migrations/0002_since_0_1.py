import datetime
from typing import Any

import django.core.validators
from django.db import migrations, models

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

    operations = [
        migrations.RunPython(move_samples, move_samples_back),
        migrations.DeleteModel(name="Sample"),
        migrations.AlterField(
            model_name="nodeclass",
            name="constraint",
            field=models.CharField(
                blank=True,
                default="",
                help_text="The Slurm feature.",
                max_length=500,
                validators=[django.core.validators.RegexValidator("^[!-~]+\\Z", "must be one word")],
            ),
        ),
        migrations.AlterField(
            model_name="nodeclass",
            name="cores",
            field=models.IntegerField(
                help_text="The cores of one node.",
                validators=[
                    django.core.validators.MinValueValidator(1, "must be from 1 to 100,000"),
                    django.core.validators.MaxValueValidator(100000, "must be from 1 to 100,000"),
                ],
            ),
        ),
        migrations.AlterField(
            model_name="nodeclass",
            name="gpus",
            field=models.IntegerField(
                default=0,
                help_text="The GPUs of one node.",
                validators=[
                    django.core.validators.MinValueValidator(0, "must be from 0 to 1,000"),
                    django.core.validators.MaxValueValidator(1000, "must be from 0 to 1,000"),
                ],
                verbose_name="GPUs",
            ),
        ),
        migrations.AlterField(
            model_name="nodeclass",
            name="memory",
            field=models.BigIntegerField(
                help_text='The memory of one node, such as "64GB".',
                validators=[
                    django.core.validators.MinValueValidator(100000000, 'must be a size from "100MB" to "1000TB"'),
                    django.core.validators.MaxValueValidator(
                        1000000000000000, 'must be a size from "100MB" to "1000TB"'
                    ),
                ],
            ),
        ),
        migrations.AlterField(
            model_name="nodeclass",
            name="partition",
            field=models.CharField(
                blank=True,
                default="",
                help_text="The Slurm partition.",
                max_length=500,
                validators=[django.core.validators.RegexValidator("^[!-~]+\\Z", "must be one word")],
            ),
        ),
        migrations.AlterField(
            model_name="nodeclass",
            name="time",
            field=models.DurationField(
                help_text='For how long a node is rented, such as "8h".',
                validators=[
                    django.core.validators.MinValueValidator(
                        datetime.timedelta(seconds=60), 'must be a time from "1min" to "365days"'
                    ),
                    django.core.validators.MaxValueValidator(
                        datetime.timedelta(days=365), 'must be a time from "1min" to "365days"'
                    ),
                ],
                verbose_name="wall time",
            ),
        ),
    ]
