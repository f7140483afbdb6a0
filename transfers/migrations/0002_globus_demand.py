from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("transfers", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="globusaccount",
            name="demand",
            field=models.JSONField(null=True),
        ),
    ]
