from typing import Any

import django.db.models.deletion
from django.db import migrations, models


def describe_earlier_runs(apps: Any, schema_editor: Any) -> None:
    runs, tallies = apps.get_model("wdl", "Run").objects, apps.get_model("workflows", "JobCount").objects
    runs, tallies = runs.using(schema_editor.connection.alias), tallies.using(schema_editor.connection.alias)
    runs.update(ended_at=models.F("finished_at"))
    # Their calls ran on the host wherever there was no runtime.
    at_bare_sites = tallies.filter(site__containers="none").values("workflow_id")
    bare = runs.filter(models.Q(site__containers="none") | models.Q(workflow_id__in=at_bare_sites))
    for id in list(bare.values_list("id", flat=True)):
        runs.filter(id=id).update(on_host=True)


class Migration(migrations.Migration):
    dependencies = [
        ("wdl", "0001_initial"),
        ("workflows", "0002_since_0_1"),
    ]

    operations = [
        migrations.CreateModel(
            name="Undo",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("parent_ids", models.JSONField()),
                ("node", models.CharField(blank=True, max_length=255)),
                ("names", models.JSONField(default=list)),
                ("after", models.BigIntegerField(default=0)),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.DO_NOTHING, related_name="undos", to="wdl.run"
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="result",
            name="image_digest",
            field=models.CharField(blank=True, max_length=80),
        ),
        migrations.AddField(
            model_name="result",
            name="ran_in",
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name="run",
            name="delivered_to",
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name="run",
            name="delivery_error",
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name="run",
            name="ended_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="on_host",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="run",
            name="outdir",
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name="run",
            name="references",
            field=models.JSONField(default=list),
        ),
        migrations.RunPython(describe_earlier_runs, migrations.RunPython.noop),
    ]
