"""An account's transfers and staged files, across its workflows."""

import django_filters
from django.db.models import OuterRef, QuerySet, Subquery
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import serializers as s

from sites.users import User
from transfers.models import StagedCopy, Transfer
from workflows.actions.lifecycle import find_site
from workflows.api import filters
from workflows.api.views import OfOneAccount
from workflows.models import Attempt
from workflows.permissions import Right, require


class TransferSerializer(s.ModelSerializer):
    job = s.IntegerField()
    job_name = s.CharField()
    attempt = s.IntegerField(source="attempt_id")

    class Meta:
        model = Transfer
        fields = [
            *("id", "job", "job_name", "attempt", "direction", "local", "remote"),
            *("state", "size", "checksum", "error", "queued_at", "finished_at"),
        ]


class AccountTransferSerializer(TransferSerializer):
    job = s.IntegerField(allow_null=True, help_text="Null if its attempt has left for another site.")
    job_name = s.CharField(allow_null=True)
    workflow_name = s.CharField(allow_null=True)
    state = s.CharField(help_text=", ".join(Transfer.State.values))
    site = s.CharField(source="login.site.name")
    mover = s.CharField(source="task.kind", allow_null=True, help_text="The kind of task that has it now.")
    note = s.CharField(source="task.note", allow_null=True, help_text="What keeps that task waiting.")

    class Meta(TransferSerializer.Meta):
        fields = [*TransferSerializer.Meta.fields, "workflow_name", "site", "mover", "note"]


class StagedFileSerializer(s.ModelSerializer):
    catalog_number = s.IntegerField(source="file_id")
    remote = s.CharField(source="file.uri")
    size = s.IntegerField(source="file.size")
    checksum = s.CharField(source="file.checksum")
    volume = s.CharField(source="file.volume", help_text="Its tape, if it came from one.")
    site = s.CharField(source="login.site.name")
    storage = s.CharField(source="storage.name")
    path = s.CharField()
    state = s.CharField(help_text="present, absent while it is on its way, or removing.")

    class Meta:
        model = StagedCopy
        fields = [
            *("id", "catalog_number", "remote", "size", "checksum", "volume"),
            *("site", "storage", "path", "state", "used_at"),
        ]


class FileFilter(filters.AccountFilter):
    site = filters.Exactly(method="at_site")

    def at_site(self, rows: QuerySet[filters.M], name: str, site: str) -> QuerySet[filters.M]:
        return rows.filter(login_id__in=list(find_site(site).logins.values_list("id", flat=True)))


class AnyChoice(django_filters.BaseInFilter, django_filters.ChoiceFilter):
    pass


class TransferFilter(FileFilter):
    state = AnyChoice(choices=Transfer.State.choices)
    direction = django_filters.ChoiceFilter(choices=Transfer.Direction.choices)


class StagedFileFilter(FileFilter):
    state = django_filters.ChoiceFilter(choices=StagedCopy.State.choices)
    storage = filters.Exactly("storage__name")


class Files(OfOneAccount[filters.M]):
    def owned_by(self, owner: User, rows: QuerySet[filters.M]) -> QuerySet[filters.M]:
        require(self.request.user, Right.SEE_FILES, owner)
        return rows.filter(login_id__in=list(owner.logins.values_list("id", flat=True)))


def _of_attempt(field: str) -> Subquery:
    return Subquery(Attempt.objects.filter(id=OuterRef("attempt_id")).values(field))


@extend_schema_view(list=extend_schema(summary="The files that an account's attempts have moved or want moved"))
class TransferViewSet(Files):
    queryset = Transfer.objects.prefetch_related("login__site", "task").annotate(
        job=_of_attempt("job_id"), job_name=_of_attempt("job__name"), workflow_name=_of_attempt("workflow__name")
    )
    serializer_class = AccountTransferSerializer
    filterset_class = TransferFilter


@extend_schema_view(list=extend_schema(summary="An account's inputs that are staged, or on their way"))
class StagedFileViewSet(Files):
    queryset = StagedCopy.objects.prefetch_related("file", "login__site", "storage")
    serializer_class = StagedFileSerializer
    filterset_class = StagedFileFilter
