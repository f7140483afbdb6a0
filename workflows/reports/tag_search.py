"""Finding a workflow's jobs by their tags."""

from django.db.models import Exists, OuterRef, Q, QuerySet

from workflows.formats.values import MAX_NAME
from workflows.models import Tag
from workflows.models.job import TAG_PREFIX

# Up to so many jobs are fetched by way of their tag. A commoner tag is looked for on each job in turn.
RARE = 10_000


def has_tag(workflow_id: int, tag: str) -> Q:
    """`tag` is NAME, or NAME=VALUE. Either may itself hold a =."""
    tags = Tag.objects.filter(workflow_id=workflow_id).order_by()
    signs = [position for position, character in enumerate(tag[: MAX_NAME + 1]) if character == "="]
    valued = (_with_value(tags.filter(name=tag[:sign]), tag[sign + 1 :]) for sign in signs)
    readings = [_having(each, one_value=True) for each in valued if each.exists()]
    if (named := tags.filter(name=tag)).exists():
        readings.append(_having(named, one_value=False))
    return Q(*readings, _connector=Q.OR) if readings else Q(id__in=[])


def _with_value(tags: QuerySet[Tag], value: str) -> QuerySet[Tag]:
    tags = tags.filter(prefix=value[:TAG_PREFIX])
    return tags if len(value) < TAG_PREFIX else tags.filter(value=value)


def _having(tags: QuerySet[Tag], *, one_value: bool) -> Q:
    job_ids = tags.values_list("job_id", flat=True)
    if not job_ids[RARE : RARE + 1]:
        return Q(id__in=job_ids)
    if not one_value:
        # Without the value, the index on names would have to be read whole for each job.
        return Q(Exists(Tag.objects.filter(job=OuterRef("id"), name=tags.values_list("name", flat=True)[0])))
    ends = (job_ids.order_by("job_id")[0], job_ids.order_by("-job_id")[0])
    return Q(Exists(tags.filter(job=OuterRef("id"))), id__range=ends)


def names(workflow_id: int, most: int) -> list[str]:
    """The first in order, with a step in the index for each."""
    tags = Tag.objects.filter(workflow_id=workflow_id).order_by("name").values_list("name", flat=True)
    found = list(tags[:1])
    while found and len(found) < most and (name := tags.filter(name__gt=found[-1]).first()):
        found.append(name)
    return found
