"""The pools of rented nodes, with their demand and supply."""

from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins
from rest_framework import serializers as s

from sites.pools.models import NodeClass, Pilot, Pool
from workflows.api.views import ById
from workflows.formats.values import Json
from workflows.reports.pool_status import STANDINGS, PoolStatus


class PoolClass(s.ModelSerializer):
    ram_bytes = s.IntegerField(source="memory")
    disk_bytes = s.IntegerField(source="disk", allow_null=True)
    time_secs = s.IntegerField(source="wall_secs")
    longest_job_secs = s.IntegerField(source="kind.longest_job")
    nodes = s.IntegerField(help_text="Rented or requested now, by all users.")

    class Meta:
        model = NodeClass
        fields = [
            *("name", "cores", "ram_bytes", "disk_bytes", "gpus"),
            *("time_secs", "longest_job_secs", "least", "most", "nodes"),
        ]


class PoolNode(s.ModelSerializer):
    user = s.CharField(source="login.user.username")
    state = s.CharField(source="standing", help_text=f"{', '.join(STANDINGS)}; in the end, returned or failed.")

    class Meta:
        model = Pilot
        fields = [
            *("name", "user", "class_name", "state", "batch_id", "batch_reason", "host", "running_jobs", "load"),
            *("requested_at", "started_at", "closes_at", "ended_at", "returning", "failure", "last_words"),
        ]


class PoolWait(s.Serializer):
    user = s.CharField(source="login.user.username")
    jobs = s.IntegerField()
    reason = s.CharField(help_text="Empty unless you may see that user's details.")


class PoolMisfit(PoolWait):
    at = s.DateTimeField()


class PoolHours(s.Serializer):
    user = s.CharField()
    used = s.FloatField()
    idle = s.FloatField()


class PoolSerializer(s.Serializer):
    id = s.IntegerField(source="pool.id")
    name = s.CharField(source="pool.name")
    site = s.CharField(source="pool.site.name")
    slurm = s.CharField(source="pool.slurm.name")
    paused = s.BooleanField(source="pool.paused")
    waiting_jobs = s.IntegerField()
    running_jobs = s.IntegerField()
    counts = s.DictField(child=s.IntegerField(), help_text="Nodes by state.")
    classes = PoolClass(many=True)
    waits = PoolWait(many=True)

    def to_representation(self, instance: Pool) -> dict[str, Json]:
        return super().to_representation(PoolStatus(instance, self.context["request"].user))


class PoolDetail(PoolSerializer):
    nodes = PoolNode(many=True)
    ended = PoolNode(many=True, help_text="The latest pilots that have ended.")
    misfits = PoolMisfit(many=True, help_text="Jobs of the last day that fitted no class.")
    node_hours = PoolHours(many=True, source="hours_by_user", help_text="In the last day.")


@extend_schema_view(
    list=extend_schema(summary="The pools, with their demand and supply"),
    retrieve=extend_schema(summary="A pool, with its nodes"),
)
class PoolViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, ById):
    queryset = Pool.objects.select_related("site", "slurm")

    def get_serializer_class(self) -> type[PoolSerializer]:
        return PoolSerializer if self.action == "list" else PoolDetail
