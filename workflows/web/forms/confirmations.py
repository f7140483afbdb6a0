"""Forms that carry what their question counted, so that the answer cannot affect anything else."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import MAXYEAR, MINYEAR, datetime
from itertools import accumulate, chain, pairwise, starmap
from typing import Any

from django import forms
from django.core import signing
from django.utils import timezone

from sites.db.fields import digest
from workflows.actions.idempotency import Once
from workflows.web.decorators import PageRequest
from workflows.web.forms import Form

SALT = "workflows.web.confirmations"
GROWN = "nothing was done, since this would now reach further than you were told. Here is the question again"


@dataclass(frozen=True)
class Counted:
    # The jobs or streams that the question was about.
    ids: Sequence[int] = ()
    # More of them. An answer has these among its `ids`.
    ranges: Sequence[range] = field(default=(), kw_only=True)
    # The consequences that the question stated, as JSON. Each question chooses its own keys.
    reach: Mapping[str, Any] = field(default_factory=dict)

    def pack(self) -> str:
        # The steps between a million ids compress to a few kilobytes if they are regular, and else to a few hundred.
        steps = [second - first for first, second in pairwise([0, *sorted(self.ids)])]
        ranges = [(each.start, each.stop) for each in self.ranges]
        return signing.dumps([steps, self.reach, *ranges], salt=SALT, compress=True)


class CountedField(forms.CharField):
    widget = forms.HiddenInput

    def clean(self, value: str | None) -> Counted:
        try:
            steps, reach, *ranges = signing.loads(value, salt=SALT) if value else ([], {})
        except signing.BadSignature:
            raise forms.ValidationError("This was not counted here.") from None
        return Counted(sorted(chain(accumulate(steps), *starmap(range, ranges))), reach)


class Counting(Form):
    """A form with a signed, hidden field, which `ask` fills in from the question's `counted`."""

    counted = CountedField(required=False)

    def carry(self, counted: Counted) -> None:
        self._set_values(counted=counted.pack())

    def _set_values(self, **values: str) -> None:
        self.initial.update(values)
        if self.is_bound:
            data: Any = self.data
            self.data = data = data.copy()
            data.update(values)


class Confirmation(Counting):
    """Also records when the question was asked, and has a key that makes a second click do nothing."""

    asked_at = forms.DateTimeField(widget=forms.HiddenInput)
    key = forms.CharField(max_length=64, widget=forms.HiddenInput)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial["asked_at"] = timezone.now().isoformat()

    def carry(self, counted: Counted) -> None:
        # A question that comes back is a new request. The old key would only bring back the old outcome.
        self._set_values(counted=counted.pack(), key=secrets.token_hex(16))

    def clean_asked_at(self) -> datetime:
        if (moment := self.cleaned_data["asked_at"]).year in (MINYEAR, MAXYEAR):
            raise forms.ValidationError("Enter a valid date/time.")
        return moment


def answered(request: PageRequest) -> dict[str, Any] | None:
    """Return the hidden fields of the posted Confirmation, even if its other fields are invalid, or None on a GET."""
    if request.method != "POST":
        return None
    form = Confirmation(request.POST)
    return form.cleaned_data if form.is_valid() else {"counted": Counted(), "asked_at": timezone.now()}


def once(request: PageRequest, answer: Mapping[str, Any], *part: object) -> Once:
    """Return the answer's idempotency key. `part` tells apart the actions of an answer that has several."""
    return Once(request.user.id, digest(answer["key"], *part), digest(request.get_full_path()))
