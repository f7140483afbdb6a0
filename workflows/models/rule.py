import shlex

from django.db import models

from sites import units
from sites.models import Site
from workflows.models.workflow import Workflow

# The resources that can be adjusted, with the flags for them.
RESOURCE_FLAGS = {"ram_bytes": "ram", "disk_bytes": "disk", "time_secs": "time"}
# After its pattern has run out of time this often, a rule matches nothing.
MAX_STALLS = 3


class Rule(models.Model):
    """What to do about a kind of problem without asking anyone. It is a workflow's own, or a site's default."""

    class Then(models.TextChoices):
        RETRY = "retry"
        RESUME = "resume"
        BLESS = "bless"
        ABANDON = "abandon"

    workflow = models.ForeignKey(Workflow, null=True, on_delete=models.CASCADE, related_name="rules", editable=False)
    site = models.ForeignKey(Site, null=True, on_delete=models.CASCADE, related_name="rules")

    # The problem codes. An empty list matches all but USER_CANCEL.
    problems = models.JSONField(default=list)
    exit_code = models.IntegerField(null=True)
    log_matches = models.TextField(blank=True)
    # How often its pattern has run out of time.
    stalls = models.IntegerField(default=0)

    # Such as {"ram_bytes": {"operation": "mult", "value": 2}} and {"ram_bytes": 8000000000}.
    adjustments = models.JSONField(default=dict)
    ceilings = models.JSONField(default=dict)
    max_attempts = models.IntegerField(null=True)
    backoff_secs = models.IntegerField(default=0)
    then = models.CharField(max_length=10, choices=Then, default=Then.RETRY)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"rule {self.id}" if self.id else "the built-in rule"

    @property
    def switched_off(self) -> bool:
        return self.stalls >= MAX_STALLS

    @property
    def flags(self) -> str:
        """Return the rule as arguments of `swif2 add-rule`."""
        words = ["-problems", *self.problems]
        if self.exit_code is not None:
            words += ["-exit-code", str(self.exit_code)]
        if self.log_matches:
            words += ["-log-matches", self.log_matches]
        for key, flag in RESOURCE_FLAGS.items():
            if each := self.adjustments.get(key):
                value = f"{each['value']:.15g}" if each["operation"] == "mult" else units.exact(key, each["value"])
                words += [f"-{flag}", each["operation"], value]
            if key in self.ceilings:
                words += [f"-max-{flag}", units.exact(key, self.ceilings[key])]
        if self.max_attempts:
            words += ["-max-attempts", str(self.max_attempts)]
        if self.backoff_secs:
            words += ["-backoff", units.exact("time_secs", self.backoff_secs)]
        return shlex.join([*words, "-then", self.then])
