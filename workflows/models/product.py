"""Which attempt made a version of a dataset, and from what. These rows outlive the workflow."""

from django.conf import settings
from django.db import models
from django.utils import timezone

from transfers.catalog.models import Version

# The data type of the outputs that Swif delivers and registers itself.
DELIVERED = "OUTPUT"


class Basis(models.TextChoices):
    """How we know that an attempt read a version."""

    INPUT = "input", "declared as an input"
    LATER = "later", "inferred: it was registered after the job had read that path"
    UPSTREAM = "upstream", "inferred: a process upstream registered it"
    ARGUMENT = "argument", "inferred: an argument names its file"
    VARIABLE = "variable", "inferred: a variable names its file"


# These bases are weak: the file that they name may be one of the stream's outputs.
NAMED = [Basis.ARGUMENT, Basis.VARIABLE]


class Origin(models.Model):
    """An attempt that has registered a dataset. The ids are not foreign keys, since the rows may be deleted."""

    attempt_id = models.BigIntegerField(primary_key=True)
    attempt_number = models.IntegerField()
    execution = models.IntegerField()
    job_id = models.BigIntegerField(db_index=True)
    job_name = models.CharField(max_length=255)
    workflow_id = models.BigIntegerField()
    workflow_name = models.CharField(max_length=255)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, on_delete=models.PROTECT, related_name="+")
    site = models.CharField(max_length=100)
    # The id of its top-level stream, if it is a pipeline's.
    stream = models.CharField(max_length=20, blank=True)
    submitted_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"attempt {self.attempt_number} of {self.job_name} in {self.workflow_name}"


class Ingredient(models.Model):
    """One input of an Origin: a path, a version of a dataset, or both."""

    origin = models.ForeignKey(Origin, on_delete=models.CASCADE, related_name="ingredients")
    path = models.TextField(blank=True)
    # Set for as long as the catalog has had nothing at the path.
    awaited_key = models.CharField(max_length=32, blank=True, db_index=True)
    version = models.ForeignKey(Version, null=True, on_delete=models.SET_NULL, related_name="uses")
    basis = models.CharField(max_length=8, choices=Basis, default=Basis.INPUT)
    # The checksum of the file that was staged.
    checksum = models.CharField(max_length=100, blank=True)

    def __str__(self) -> str:
        return self.path or str(self.version)

    @property
    def is_declared(self) -> bool:
        return self.basis in (Basis.INPUT, Basis.LATER)


class Product(models.Model):
    origin = models.ForeignKey(Origin, on_delete=models.CASCADE, related_name="products")
    version = models.OneToOneField(Version, on_delete=models.CASCADE, related_name="product")

    def __str__(self) -> str:
        return str(self.version)
