from django.db import models

from workflows.models.workflow import Workflow


class Demand(models.Model):
    """A workflow waits for places under a site's max_active, or under a login's limit on staging ahead.

    Its analysis is not woken until the sharing or the staging loop offers it some. The oldest demand has the lowest id.
    """

    workflow = models.ForeignKey(Workflow, on_delete=models.CASCADE, related_name="demands", db_index=False)
    owner_id = models.BigIntegerField()
    site_id = models.BigIntegerField()
    # 0 for the site's own limit.
    login_id = models.BigIntegerField()
    # It can use no more than so many.
    wanted = models.IntegerField()
    offered = models.IntegerField(default=0)
    offered_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["workflow", "site_id", "login_id"], name="one_demand_per_limit")]
        indexes = [
            models.Index(fields=["site_id", "login_id", "offered"], name="demand_limit"),
            models.Index(fields=["owner_id", "site_id", "login_id"], name="demand_owner"),
        ]

    def __str__(self) -> str:
        return f"demand of workflow {self.workflow_id} for {self.wanted} places"


class SiteShare(models.Model):
    """The row to lock before counting a site's places. On MySQL each insert that refers to the Site row locks that."""

    site_id = models.BigIntegerField(primary_key=True)
    # Users with equal claims take turns, in the order of their ids.
    last_served_id = models.BigIntegerField(default=0)

    def __str__(self) -> str:
        return f"share of site {self.site_id}"
