from typing import Any

import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models
from django.utils import timezone

import sites.db.bulk
import sites.db.chunks
import sites.db.fields
from sites.db.text import sort_name

BASES = [
    ("input", "declared as an input"),
    ("later", "inferred: it was registered after the job had read that path"),
    ("upstream", "inferred: a process upstream registered it"),
    ("argument", "inferred: an argument names its file"),
    ("variable", "inferred: a variable names its file"),
]
OUTCOMES = [("succeeded", "Succeeded"), ("blessed", "Blessed"), ("cached", "Cached"), ("skipped", "Skipped")]


def give_workflows_leases(apps: Any, schema_editor: Any) -> None:
    """Version 0.1.0 had one lease for all analysis, and may have lost wake-ups when it stopped."""
    leases, logins = apps.get_model("sites.Lease").objects, apps.get_model("sites.Login").objects
    now, timer, sweep = timezone.now(), 1, 2
    leases.filter(loop="analysis").delete()
    login = logins.filter(id=models.OuterRef("login_id"))
    leases.filter(login__isnull=False).update(user_id=login.values("user_id"), site_id=login.values("site_id"))
    live = apps.get_model("workflows.Tally").objects.exclude(progress__in=["done", "abandoned"])
    busy = dict(live.values_list("workflow_id", "workflow__owner_id"))
    leases.update(due_at=now)
    leases.filter(user_id__in=set(busy.values())).update(priority=timer)
    current = apps.get_model("workflows.Workflow").objects.filter(models.Q(archived=False) | models.Q(deleted=True))
    leases.bulk_create(
        leases.model(loop="analysis", scope=id, user_id=owner_id, priority=timer if id in busy else sweep)
        for id, owner_id in current.values_list("id", "owner_id")
    )


def remove_new_leases(apps: Any, schema_editor: Any) -> None:
    apps.get_model("sites.Lease").objects.filter(loop__in=["analysis", "sharing", "staging"]).delete()


def give_jobs_sort_names(apps: Any, schema_editor: Any) -> None:
    job = apps.get_model("workflows.Job")
    for ids in sites.db.chunks.id_chunks(job.objects.all()):
        names = job.objects.filter(id__in=ids).values_list("id", "name")
        sites.db.bulk.update_rows(job, {id: {"sort_name": sort_name(name)} for id, name in names})


class Migration(migrations.Migration):
    dependencies = [
        ("sites", "0002_since_0_1"),
        ("workflows", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Demand",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("owner_id", models.BigIntegerField()),
                ("site_id", models.BigIntegerField()),
                ("login_id", models.BigIntegerField()),
                ("wanted", models.IntegerField()),
                ("offered", models.IntegerField(default=0)),
                ("offered_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="LostAttempt",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("job_id", models.BigIntegerField(db_index=True, null=True)),
                ("key", models.CharField(max_length=64)),
                ("part", models.CharField(blank=True, max_length=32)),
                ("attempt_id", models.BigIntegerField()),
                ("batch_name", models.CharField(max_length=100)),
                ("submitted_at", models.DateTimeField()),
                ("execution", models.IntegerField()),
                ("problem_before", models.CharField(blank=True, max_length=40)),
                ("exit_code_before", models.IntegerField(null=True)),
                ("removed", models.BooleanField(default=False)),
                ("end", models.BinaryField()),
                ("outdated", models.BooleanField(default=False)),
                ("found_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.CreateModel(
            name="SiteShare",
            fields=[
                ("site_id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("last_served_id", models.BigIntegerField(default=0)),
            ],
        ),
        migrations.AddField(
            model_name="attempt",
            name="put_off_until",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="attempt",
            name="queue",
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name="attempt",
            name="removed_since_backup",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="attempt",
            name="resubmissions",
            field=models.IntegerField(default=0),
        ),
        migrations.AddField(
            model_name="job",
            name="added_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddIndex(
            model_name="tally",
            index=models.Index(fields=["site", "progress"], name="tally_site"),
        ),
        migrations.AddField(
            model_name="demand",
            name="workflow",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="demands",
                to="workflows.workflow",
            ),
        ),
        migrations.AddField(
            model_name="lostattempt",
            name="login",
            field=models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="+", to="sites.login"),
        ),
        migrations.AddField(
            model_name="lostattempt",
            name="storage",
            field=models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="+", to="sites.storage"),
        ),
        migrations.AddField(
            model_name="lostattempt",
            name="workflow",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="lost_attempts",
                to="workflows.workflow",
            ),
        ),
        migrations.AddIndex(
            model_name="demand",
            index=models.Index(fields=["site_id", "login_id", "offered"], name="demand_limit"),
        ),
        migrations.AddIndex(
            model_name="demand",
            index=models.Index(fields=["owner_id", "site_id", "login_id"], name="demand_owner"),
        ),
        migrations.AddConstraint(
            model_name="demand",
            constraint=models.UniqueConstraint(fields=("workflow", "site_id", "login_id"), name="one_demand_per_limit"),
        ),
        migrations.AddIndex(
            model_name="lostattempt",
            index=models.Index(fields=["workflow", "key"], name="lost_attempt_key"),
        ),
        migrations.RunPython(give_workflows_leases, remove_new_leases),
        migrations.AddField(
            model_name="barrier",
            name="writer",
            field=models.ForeignKey(
                db_constraint=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="workflows.job",
            ),
        ),
        migrations.AddField(
            model_name="summary",
            name="unlinked_after",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="workflow",
            name="replace",
            field=models.BooleanField(default=False),
        ),
        migrations.AlterField(
            model_name="barrier",
            name="kind",
            field=models.CharField(choices=[("jobs", "Jobs"), ("file", "File"), ("output", "Output")], max_length=10),
        ),
        migrations.CreateModel(
            name="Review",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("inputs", models.JSONField()),
                ("unlinked", models.BooleanField()),
                (
                    "workflow",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="reviews", to="workflows.workflow"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Output",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("workflow_id", models.BigIntegerField()),
                ("remote", models.TextField()),
                ("source_key", models.BigIntegerField()),
                (
                    "job",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="workflows.job",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["workflow_id", "source_key"], name="output_path")],
            },
        ),
        migrations.AddField(
            model_name="ingredient",
            name="basis",
            field=models.CharField(choices=BASES, default="input", max_length=8),
        ),
        migrations.AddField(
            model_name="ingredient",
            name="checksum",
            field=models.CharField(blank=True, max_length=100),
        ),
        migrations.AddField(
            model_name="origin",
            name="stream",
            field=models.CharField(blank=True, max_length=20),
        ),
        migrations.AddField(
            model_name="tally",
            name="outcome",
            field=models.CharField(blank=True, choices=OUTCOMES, max_length=10),
        ),
        # The new one comes first, because MySQL needs one of the two for the foreign key.
        migrations.AddConstraint(
            model_name="tally",
            constraint=models.UniqueConstraint(
                fields=("workflow", "progress", "phase", "problem", "site", "outcome"), name="one_tally_per_key"
            ),
        ),
        migrations.RemoveConstraint(model_name="tally", name="one_tally"),
        migrations.AddField(
            model_name="attempt",
            name="image_digest",
            field=models.CharField(blank=True, max_length=80),
        ),
        migrations.AddField(
            model_name="attempt",
            name="ran_in",
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name="attempt",
            name="redirected",
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name="attempt",
            name="waive_checks",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="job",
            name="check_command",
            field=models.TextField(blank=True),
        ),
        migrations.CreateModel(
            name="KeptFile",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("workflow_id", models.BigIntegerField()),
                ("attempt_id", models.BigIntegerField()),
                ("key", models.CharField(max_length=64, unique=True)),
                ("original", models.TextField()),
                ("path", models.TextField()),
                ("escaped", models.BooleanField(default=False)),
                ("size", models.BigIntegerField()),
                ("stamp", models.CharField(max_length=100)),
                ("kept_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("in_history", sites.db.fields.Flag(default=False)),
                (
                    "login",
                    models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name="+", to="sites.login"),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["workflow_id", "in_history"], name="kept_news"),
                    models.Index(fields=["workflow_id"], name="kept_workflow"),
                ],
            },
        ),
        migrations.AddField(model_name="job", name="sort_name", field=models.CharField(blank=True, max_length=255)),
        migrations.RunPython(give_jobs_sort_names, migrations.RunPython.noop),
        migrations.AddIndex(
            model_name="job", index=models.Index(fields=["workflow", "sort_name"], name="job_sort_name")
        ),
        migrations.RenameModel(old_name="Receipt", new_name="IdempotencyRecord"),
        migrations.RenameModel(old_name="Tally", new_name="JobCount"),
        migrations.AlterField(
            model_name="jobcount",
            name="workflow",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="job_counts",
                to="workflows.workflow",
            ),
        ),
        migrations.RunSQL(
            [
                "INSERT INTO sites_sample (scope, subject_id, user_id, step, start, figures)"
                " SELECT scope, subject_id, 0, step, start, figures FROM workflows_sample"
            ],
            [
                "INSERT INTO workflows_sample (scope, subject_id, step, start, figures)"
                " SELECT scope, subject_id, step, start, figures FROM sites_sample WHERE scope <> 'pool'",
                "DELETE FROM sites_sample WHERE scope <> 'pool'",
            ],
        ),
        migrations.DeleteModel(name="Sample"),
        migrations.AlterField(
            model_name="webhook",
            name="url",
            field=models.CharField(
                help_text="The address to which each notice is posted.",
                max_length=1000,
                validators=[
                    django.core.validators.RegexValidator(
                        "^https?://[\\w\\[][!-~]*\\Z", "must begin with http:// or https://, and hold no blank"
                    )
                ],
                verbose_name="URL",
            ),
        ),
        migrations.AlterField(
            model_name="attempt",
            name="resolution",
            field=sites.db.fields.Word(
                blank=True,
                choices=[
                    ("retried", "Retried"),
                    ("modified", "Modified"),
                    ("abandoned", "Abandoned"),
                    ("paused", "Paused"),
                    ("rollback", "rolled back"),
                ],
                max_length=10,
            ),
        ),
        migrations.AddField(
            model_name="attempt",
            name="bundle_queue",
            field=models.CharField(blank=True, max_length=16),
        ),
        migrations.AddField(
            model_name="workflow",
            name="bundle_secs",
            field=models.PositiveIntegerField(null=True),
        ),
        migrations.CreateModel(
            name="Bundle",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("workflow_id", models.BigIntegerField()),
                ("queue", models.CharField(max_length=16)),
                ("partition", models.CharField(blank=True, max_length=255)),
                ("root", models.TextField()),
                ("name", models.CharField(max_length=100)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("ending", "Ending"),
                            ("deferred", "Deferred"),
                            ("ended", "Ended"),
                            ("removed", "Removed"),
                        ],
                        default="queued",
                        max_length=10,
                    ),
                ),
                ("submitted_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("batch_id", models.CharField(blank=True, max_length=64)),
                ("batch_state", models.CharField(blank=True, max_length=32)),
                ("batch_reason", models.TextField(blank=True)),
                ("urgent_since", models.DateTimeField(null=True)),
                ("closed_at", models.DateTimeField(null=True)),
                ("ended_at", models.DateTimeField(null=True)),
                ("time_secs", models.BigIntegerField(null=True)),
                ("too_long", models.BooleanField(default=False)),
                ("removed_at", models.DateTimeField(null=True)),
                ("deferrals", models.IntegerField(default=0)),
                ("retry_at", models.DateTimeField(null=True)),
                (
                    "login",
                    models.ForeignKey(
                        db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="sites.login"
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["login", "state"], name="bundle_state")],
            },
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=sites.db.fields.TextIndex(fields=["workflow", "cleaned", "nodes", "login"], name="attempt_node"),
        ),
    ]
