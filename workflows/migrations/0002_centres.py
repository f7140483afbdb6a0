from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("workflows", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="attempt",
            name="queue",
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name="attempt",
            name="resubmissions",
            field=models.IntegerField(default=0),
        ),
    ]
