"""What a process instance is known by in the ledger."""

import json
from collections.abc import Sequence

from sites.db.fields import digest
from workflows.models import Job
from workflows.pipelines.models import Instance, Stream


def identities(jobs: Sequence[Job]) -> dict[int, tuple[str, str]]:
    """Its top-level stream, and its process with the streams above it. A stream's number alone may be given again."""
    instances = list(Instance.objects.filter(job__in=jobs).values_list("job_id", "stream_id", "process__name"))
    streams: dict[int, tuple[int | None, str]] = {}
    wanted = {stream_id for _, stream_id, _ in instances}
    while wanted:
        rows = Stream.objects.filter(id__in=wanted).values_list("id", "parent_id", "task__name", "number", "arguments")
        streams |= {id: (parent_id, digest(json.dumps(own, sort_keys=True))) for id, parent_id, *own in rows}
        wanted = {parent_id for parent_id, _ in streams.values() if parent_id} - streams.keys()

    def line(stream_id: int | None) -> list[str]:
        return [*line(streams[stream_id][0]), streams[stream_id][1]] if stream_id else []

    return {job_id: ((above := line(stream_id))[0][:16], digest(*above, name)) for job_id, stream_id, name in instances}
