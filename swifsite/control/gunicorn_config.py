"""gunicorn's configuration module. Without one, it would run any gunicorn.conf.py in the working directory."""

from typing import Any


def post_worker_init(worker: Any) -> None:
    """The process that this one replaces may have died between a commit and its wake-up."""
    # gunicorn reads this module before Django is set up.
    from django.db import connection

    from sites import leases
    from swifsite import outages

    with outages.sitting_out():
        leases.wake_all()
    connection.close()
