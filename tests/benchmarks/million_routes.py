"""Every page and list that a large workflow bears on, with each of its filters and sorts."""

from base64 import b64encode
from urllib.parse import quote

from sites.db.text import sort_name

SORTS = ["id", "name", "state", "phase", "site", "attempts", "started", "wall", "memory", "node"]


def after(row_id):
    return "cursor=" + quote(b64encode(f"p={row_id}".encode()))


def of(workflow, first_job, jobs, site="local"):
    """By kind. The workflow's jobs are as million_fill names and tags them."""
    page, api, last = f"/workflows/{workflow}/", f"/api/v1/workflows/{workflow}/", jobs - 1
    middle, end = f"page={jobs // 100}", f"page={jobs // 50}"
    middle_job = first_job + jobs // 2
    halfway = {"id": middle_job, "name": sort_name(f"fit_{jobs // 2}"), "state": "done", "phase": 5}
    filters = [
        *(f"state={state}" for state in ("pending", "done", "problem", "running", "active", "unfinished")),
        *("problem=SLURM_FAILED", "problem=SLURM_TIMEOUT", f"site={site}", "phase=0", "phase=9", "from_phase=9"),
        *("to_phase=1", "state=done&phase=8", "outcome=succeeded", "blocked=yes", "blocked=no", f"name=fit_{last}"),
        *("kind=fit_*", "kind=merge_*", "tag=run", f"tag=run%3D{last // 100}", "tag=kind%3D1", "tag=none"),
        *("tag=kind%3D1&state=problem", "cause=00000001", "after=fit_0", f"before={first_job}", "q=fit"),
    ]
    searches = [f"q={last}", "q=nothing", "outcome=blessed", "node=node7", "cause=00000001&node=node7"]
    of_api = [
        *("page_size=100", "page_size=1000", f"page_size=1000&{after(first_job + jobs - 2000)}", f"name=fit_{last}"),
        *(f"state={state}" for state in ("pending", "attempting", "done", "abandoned")),
        *(
            "phase=9",
            "phase=99",
            "progress=pending",
            "progress=running",
            "problem=SLURM_FAILED",
            "problem=SLURM_TIMEOUT",
        ),
        *("cause=00000001", "cause=none", "tag=run", f"tag=run%3D{last // 100}", "tag=kind%3D1", "tag=none"),
    ]
    events = ["", f"past={first_job + jobs}", "q=nothing", "by=people", "subject=workflow", "to=abandoned", "hours=1"]
    transfers = ["", "state=done", "state=done_day", "state=done&sort=-size", "state=failed", "q=nothing"]
    return {
        "pages": [
            *("/", "/sites/", "/loops/", "/trends/", "/trends/plots.json", "/logins/health/", "/staged/", "/tape/"),
            *(page + tab for tab in ("", "graph/", "rules/", "trends/", "tags/", "tags/?by=run", "delete/", "pause/")),
            *(f"/jobs/{first_job + number}/" for number in (0, last)),
            *("/metrics", "/transfers/rate.json", *(f"/transfers/?{query}" for query in transfers)),
        ],
        "problems": [f"{page}problems/?{query}" for query in ("", "page=1000", "sort=-wall", "cause=00000001")],
        "jobs, filtered": [f"{page}jobs/?{query}" for query in ["", *filters]],
        "jobs, searched": [f"{page}jobs/?{query}" for query in searches],
        "jobs, sorted": [
            *(f"{page}jobs/?sort={sign}{column}" for column in SORTS for sign in ("", "-")),
            *(
                f"{page}jobs/?state={state}&sort={sort}"
                for state in ("pending", "done")
                for sort in ("name", "-memory")
            ),
        ],
        "jobs, deep": [
            *(f"{page}jobs/?{sort}{depth}" for sort in ("", "sort=-name&", "sort=state&") for depth in (middle, end)),
            *(f"{page}jobs/?{query}&page={jobs // 2000}" for query in ("state=unfinished", "tag=kind%3D1", "q=fit")),
        ],
        "jobs, by key": [
            *(
                f"{page}jobs/?sort={sign}{column}&page={place}"
                for column, value in halfway.items()
                for sign in ("", "-")
                for place in (f"9.after.{middle_job}.{value}", "last")
            ),
            *(f"{page}jobs/?{query}&page=last" for query in ("state=unfinished", "tag=kind%3D1", "sort=-node")),
            *(f"/jobs/?page={place}" for place in (f"9.after.{middle_job}.{middle_job}", "last")),
            f"{page}history/?page=last",
        ],
        "sorted by natural order": [
            *("/?sort=name", "/?sort=-owner", "/staged/?sort=source", "/jobs/?sort=site"),
            *(f"{page}problems/?sort={column}" for column in ("name", "-node")),
        ],
        "questions": [
            *(f"{page}act/?matching=yes&action={action}" for action in ("retry", "bless", "modify", "abandon")),
            *(f"{page}act/?matching=yes&action=abandon&{query}" for query in ("state=pending", "tag=run%3D7")),
            f"{page}act/?matching=yes&action=retry&cause=00000001",
            f"{page}cancel/",
        ],
        "everyone's jobs": [
            f"/jobs/?{query}" for query in ("", middle, end, "state=pending", "phase=9", "sort=name", "sort=-memory")
        ],
        "history": [f"{path}history/?{query}" for path in (page, "/") for query in events],
        "API, jobs": [f"/api/v1/jobs/?workflow={workflow}&{query}" for query in of_api],
        "API, the rest": [
            *(api + each for each in ("", "outlook/", "diagnosis/", "waiting/", "problems/", "usage/", "storage/")),
            *(f"{api}transfers/", f"{api}transfers/?page_size=500", f"{api}waiting/?page_size=500"),
            *("/api/v1/workflows/", f"/api/v1/jobs/{first_job + last}/", "/api/v1/staged-files/"),
            *(f"/api/v1/events/?workflow={workflow}&{query}" for query in ("", f"job={first_job}", after(jobs))),
            *(
                f"/api/v1/transfers/?{query}"
                for query in ("", "state=done", "state=done,failed", "state=active,queued")
            ),
            "/api/v1/transfers/?direction=output",
            *(f"/api/v1/{rows}/?workflow={workflow}&cursor={quote(b64encode(b'r=1'))}" for rows in ("jobs", "events")),
        ],
    }
