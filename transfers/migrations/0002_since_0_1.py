from typing import Any

import django.db.models.deletion
from django.db import migrations, models


def let_go(apps: Any, schema_editor: Any) -> None:
    apps.get_model("transfers.Transfer").objects.filter(state="contested").update(state="queued", wait_reason="")


class Migration(migrations.Migration):
    dependencies = [
        ("sites", "0002_since_0_1"),
        ("transfers", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="globusaccount",
            name="demand",
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name="spooled",
            name="retry_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="spooled",
            name="setbacks",
            field=models.IntegerField(default=0),
        ),
        migrations.AddField(
            model_name="task",
            name="retry_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="task",
            name="setbacks",
            field=models.IntegerField(default=0),
        ),
        migrations.AddField(
            model_name="transfer",
            name="alone",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="transfer",
            name="escaped",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="transfer",
            name="retry_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="transfer",
            name="setbacks",
            field=models.IntegerField(default=0),
        ),
        migrations.AddField(
            model_name="transfer",
            name="wait_reason",
            field=models.TextField(blank=True),
        ),
        migrations.CreateModel(
            name="Disk",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("storage_id", models.BigIntegerField()),
                ("path", models.TextField(blank=True)),
                ("device", models.CharField(blank=True, db_index=True, max_length=64)),
                ("capacity", models.BigIntegerField(default=0)),
                ("measured_at", models.DateTimeField(null=True)),
                ("short_since", models.DateTimeField(db_index=True, null=True)),
                ("refused_at", models.DateTimeField(null=True)),
                ("taken_when_refused", models.BigIntegerField(default=0)),
                (
                    "login",
                    models.ForeignKey(
                        db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="sites.login"
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("login", "storage_id"), name="one_disk_per_place")],
            },
        ),
        migrations.AddField(
            model_name="transfer",
            name="behind_id",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="transfer",
            name="refusal",
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name="transfer",
            name="replaceable",
            field=models.CharField(blank=True, max_length=130),
        ),
        migrations.AlterField(
            model_name="transfer",
            name="state",
            field=models.CharField(
                choices=[
                    ("contested", "waiting for its path"),
                    ("queued", "Queued"),
                    ("no_room", "waiting for room"),
                    ("tape", "waiting for tape"),
                    ("ready", "Ready"),
                    ("waiting", "Waiting"),
                    ("active", "Active"),
                    ("done", "Done"),
                    ("failed", "Failed"),
                    ("too_large", "Too Large"),
                    ("cancelled", "Cancelled"),
                ],
                default="queued",
                max_length=10,
            ),
        ),
        migrations.RunPython(migrations.RunPython.noop, let_go),
        migrations.RenameModel(old_name="Copy", new_name="StagedCopy"),
        migrations.RenameModel(old_name="Task", new_name="MoverTask"),
        migrations.RenameIndex(
            model_name="stagedcopy",
            new_name="transfers_s_login_i_75245a_idx",
            old_name="transfers_c_login_i_65372f_idx",
        ),
        migrations.AlterField(model_name="movertask", name="kind", field=models.CharField(max_length=40)),
    ]
