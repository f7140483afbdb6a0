"""A user's transfers and staged files, across their workflows."""

from typing import Any

from django.db.models import OuterRef, QuerySet, Subquery
from drf_spectacular.utils import extend_schema, extend_schema_view

from sites.users import User
from transfers.models import StagedCopy, Transfer
from workflows.api import filters, responses
from workflows.api.views import OfOneAccount
from workflows.models import Attempt
from workflows.permissions import Right, require


class Files(OfOneAccount):
    def of(self, owner: User, rows: QuerySet[Any]) -> QuerySet[Any]:
        require(self.request.user, Right.SEE_FILES, owner)
        return rows.filter(login_id__in=list(owner.logins.values_list("id", flat=True)))


def _of_attempt(field: str) -> Subquery:
    return Subquery(Attempt.objects.filter(id=OuterRef("attempt_id")).values(field))


@extend_schema_view(list=extend_schema(summary="The files that an account's attempts have moved or want moved"))
class TransferViewSet(Files):
    queryset = Transfer.objects.prefetch_related("login__site", "task").annotate(
        job=_of_attempt("job_id"), job_name=_of_attempt("job__name"), workflow_name=_of_attempt("workflow__name")
    )
    serializer_class = responses.AccountTransferSerializer
    filterset_class = filters.TransferFilter


@extend_schema_view(list=extend_schema(summary="An account's inputs that are staged, or on their way"))
class StagedFileViewSet(Files):
    queryset = StagedCopy.objects.prefetch_related("file", "login__site", "storage")
    serializer_class = responses.StagedFileSerializer
    filterset_class = filters.StagedFileFilter
