import django.core.validators
import django.db.models.deletion
from django.db import migrations, models

import sites.models.validators


class Migration(migrations.Migration):
    dependencies = [
        ("sites", "0003_podman_hpc"),
    ]

    operations = [
        migrations.CreateModel(
            name="QueryBudget",
            fields=[
                (
                    "login",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="sites.login",
                    ),
                ),
                ("left", models.FloatField()),
                ("at", models.DateTimeField()),
            ],
        ),
        migrations.AddField(
            model_name="site",
            name="cluster",
            field=models.CharField(
                blank=True,
                default="",
                help_text="The Slurm cluster, as for sbatch -M. Default: the login host's own.",
                max_length=500,
                validators=[
                    django.core.validators.RegexValidator(
                        "^(?!all\\Z)[A-Za-z0-9][A-Za-z0-9_.-]*\\Z", "must be the name of one cluster"
                    )
                ],
            ),
        ),
        migrations.AddField(
            model_name="site",
            name="sbatch_flags",
            field=models.JSONField(
                blank=True,
                default=list,
                help_text='Given to every job, which may override them. Such as ["--nodes=1"].',
            ),
        ),
        migrations.AddField(
            model_name="site",
            name="sbatch_omitted",
            field=models.JSONField(
                blank=True, default=list, help_text='Options that are never passed on. Such as ["mem"].'
            ),
        ),
        migrations.AddField(
            model_name="site",
            name="sbatch_required",
            field=models.JSONField(
                blank=True,
                default=list,
                help_text='Options without which a job is refused. Such as ["account", "time"].',
            ),
        ),
        migrations.AddField(
            model_name="site",
            name="setup",
            field=models.TextField(
                blank=True,
                help_text="Lines of bash that run on the node before each job, such as: module load apptainer",
                validators=[sites.models.validators.validate_setup],
            ),
        ),
        migrations.AlterField(
            model_name="site",
            name="poll_interval",
            field=models.FloatField(
                blank=True,
                help_text="Seconds between a login's queries to the batch system, on average. Default: 30; local: 1.",
                null=True,
                validators=[django.core.validators.MinValueValidator(0.1)],
            ),
        ),
        migrations.CreateModel(
            name="SubmitLimit",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("queue", models.TextField()),
                ("reason", models.TextField()),
                ("since", models.DateTimeField()),
                ("refusals", models.IntegerField()),
                ("retry_at", models.DateTimeField()),
                (
                    "login",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="submit_limits", to="sites.login"
                    ),
                ),
            ],
        ),
    ]
