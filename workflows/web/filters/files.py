"""The filters of transfers, staged copies and tape requests, which also keep out those that the viewer may not see."""

from collections.abc import Mapping
from datetime import timedelta
from functools import cached_property
from typing import Any

from django.db.models import Case, Exists, Model, OuterRef, Q, QuerySet, Subquery, When
from django.utils import timezone

from sites.models import Login
from sites.users import User
from transfers.models import IDLE, NO_ATTEMPT, REFUSED, UNSETTLED, Spooled, StagedCopy, Transfer
from workflows.models import Attempt, AttemptState, Input, Workflow
from workflows.permissions import Right, may
from workflows.web import badges
from workflows.web.filters import Filters, Search, choice, detailed_workflows, linked, read_elsewhere, site_names, text

State = Transfer.State
Direction = Transfer.Direction

TRANSFER_STATES: dict[str, list[State]] = {"idle": IDLE, "failed": REFUSED, **{each: [each] for each in UNSETTLED}}
STATE_CHOICES = [
    ("idle", "queued or waiting"),
    *((state.value, badges.TRANSFER_WORDS[state]) for state in [*UNSETTLED, State.FAILED]),
    ("done", "done in the last hour"),
    ("done_day", "done in the last day"),
]
DIRECTIONS = [(Direction.INPUT.value, "inputs"), (Direction.OUTPUT.value, "outputs")]
DONE_WITHIN = {"done": timedelta(hours=1), "done_day": timedelta(days=1)}


class FileFilters(Filters):
    site = choice("Site", "Any site", site_names, method=read_elsewhere)
    user = text("User", 10, method=read_elsewhere)
    workflow = text("Workflow", 16, method=read_elsewhere, strip=False)

    everything: QuerySet[Model]

    def __init__(self, data: Mapping[str, object], viewer: User) -> None:
        super().__init__(data, self.everything)
        self.viewer = viewer
        self.form.order_fields(["q"])

    @cached_property
    def given(self) -> dict[str, str]:
        return {name: value for name, value in self.form.cleaned_data.items() if value} if self.is_valid() else {}

    @cached_property
    def workflows(self) -> QuerySet[Workflow]:
        workflows = detailed_workflows(self.viewer)
        return workflows.filter(name=self.given["workflow"]) if "workflow" in self.given else workflows

    @cached_property
    def login_ids(self) -> list[int]:
        """Return a list and no subquery, so that the database can tell how many rows each index would give."""
        logins = Login.objects.all()
        if not may(self.viewer, Right.OPERATE):
            owners = self.workflows.values("owner_id")
            logins = logins.filter(Q(user_id__in=self.viewer.account_ids) | Q(user_id__in=owners))
        keys = {"site": "site__name", "user": "user__username"}
        chosen = {key: self.given[name] for name, key in keys.items() if name in self.given}
        return list(logins.filter(**chosen).values_list("id", flat=True))


class TransferFilter(FileFilters):
    everything = Transfer.objects.all()

    q = Search("Search by file", "local", "remote")
    direction = choice("Direction", "In and out", DIRECTIONS, method="going")
    state = choice("State", "Not yet done", STATE_CHOICES, method=read_elsewhere)

    def going(self, transfers: QuerySet[Transfer], name: str, direction: str) -> QuerySet[Transfer]:
        inputs = Q(direction=Direction.INPUT)
        return transfers.filter(inputs if direction == Direction.INPUT else ~inputs)

    @cached_property
    def _in_any_state(self) -> QuerySet[Transfer]:
        transfers = super().rows.filter(login_id__in=self.login_ids)
        theirs = Workflow.objects.filter(owner__logins__in=self.login_ids)
        if not theirs.exclude(id__in=self.workflows.values("id")).exists():
            # No workflow is left out, so no transfer's attempt need be read.
            return transfers.exclude(attempt_id=NO_ATTEMPT)
        # With a join or an EXISTS, MySQL may start from all the attempts that the workflows ever had.
        workflow = Subquery(Attempt.objects.filter(id=OuterRef("attempt_id")).values("workflow_id"))
        return transfers.alias(workflow_id=workflow).filter(workflow_id__in=self.workflows.values("id"))

    def not_done(self, states: list[State] | None = None) -> QuerySet[Transfer]:
        """Return the transfers that are under way, or have failed in an attempt that is not yet resolved."""
        is_open = Attempt.objects.filter(id=OuterRef("attempt_id"), resolution="").exclude(state=AttemptState.DONE)
        moving = Q(state__in=UNSETTLED) & ~Q(direction=Direction.CHECK)
        failed = Q(Exists(is_open), state__in=REFUSED)
        return self._in_any_state.filter(moving | failed, state__in=states or [*UNSETTLED, *REFUSED])

    def done(self, within: timedelta) -> QuerySet[Transfer]:
        recent = self._in_any_state.filter(finished_at__gte=timezone.now() - within)
        # The CASE keeps the database off the index on states, which has every transfer that was ever done.
        is_done = Case(When(state=State.DONE, then=1), default=0)
        return recent.alias(is_done=is_done).filter(is_done=1).exclude(direction=Direction.CHECK)

    @property
    def rows(self) -> QuerySet[Transfer]:
        if (state := self.given.get("state", "")) in DONE_WITHIN:
            return self.done(DONE_WITHIN[state]).order_by("-finished_at", "-id")
        urgency = Case(When(state__in=REFUSED, then=0), When(state=State.ACTIVE, then=1), default=2)
        return self.not_done(TRANSFER_STATES.get(state)).order_by(urgency, "id")


class LoginFiles(FileFilters):
    """The base for rows that belong to a login and a catalog file, and not to one workflow."""

    @property
    def rows(self) -> QuerySet[Any]:
        rows = super().rows.filter(login_id__in=self.login_ids)
        inputs = Input.objects.filter(source_key=OuterRef("file__source_key"), needed=True)
        workflows = self.workflows.filter(owner_id=OuterRef(OuterRef("file__owner_id")))
        needed = Q(Exists(inputs.filter(Exists(workflows.filter(id=OuterRef("job__workflow_id"))))))
        if "workflow" in self.given:
            return rows.filter(needed)
        if may(self.viewer, Right.OPERATE):
            return rows
        return rows.filter(Q(login__user_id__in=self.viewer.account_ids) | needed)


class CopyFilter(LoginFiles):
    everything = StagedCopy.objects.order_by("-used_at", "-id")

    q = Search("Search by source", "file__uri")
    state = choice("State", "Any state", [(state.value, words.label) for state, words in badges.OF_COPIES.items()])
    pinned = choice("Pinned", "Pinned or not", [("yes", "pinned"), ("no", "not pinned")], method="is_pinned")
    storage = linked("storage", "storage__name")

    def is_pinned(self, copies: QuerySet[StagedCopy], name: str, answer: str) -> QuerySet[StagedCopy]:
        pinned = Q(id__in=pins().values("copy_id"))
        return copies.filter(pinned if answer == "yes" else ~pinned)


class TapeFilter(LoginFiles):
    everything = Spooled.objects.filter(file__isnull=False).exclude(state=Spooled.State.REMOVING)

    q = Search("Search by volume or file", "volume", "file__uri")


def pins() -> QuerySet[Transfer]:
    """Return the inputs of live attempts, which pin their staged copies."""
    return Transfer.objects.filter(takes_room=True, direction=Direction.INPUT, copy__isnull=False)
