"""The process of one sftp task. It reads its orders, which hold keys, from stdin; see SftpMover.start."""

import json
import sys
import threading
from typing import Any

from sites.errors import SiteFault
from sites.shells import daemons
from sites.shells.routes import Route, SshAccess
from transfers.movers import Move
from transfers.movers.sftp.copier import Copier
from transfers.movers.sftp.ends import reach
from transfers.movers.sftp.records import Records
from transfers.movers.sftp.stalls import Watch

# A directory at home that is frozen holds up only its own files, and an operation that was given up might still happen.
# If the host itself is lost, the task ends with its record.
PATIENCE_AT_HOME_SECONDS = 5 * 86400


def main() -> None:
    spec = json.loads(sys.stdin.readline())
    swif_home, stall_seconds = spec["swif_home"], spec["stall_seconds"]
    try:
        home = reach(_route(spec["home"]), swif_home, stall_seconds)
        home.file_seconds = PATIENCE_AT_HOME_SECONDS
        records = Records(home, spec["directory"], stall_seconds)
    except SiteFault as fault:
        sys.exit(str(fault))
    print("\nlocked", flush=True)
    if not sys.stdin.readline():
        return
    daemons.let_go()
    watch = Watch(records)
    for companion in (records.keep_beating, watch.keep_watching):
        threading.Thread(target=companion, daemon=True).start()
    try:
        site = reach(_route(spec["site"]), swif_home, stall_seconds)
        Copier(home, site, spec["inbound"], records, watch).move_all([Move(**move) for move in spec["moves"]])
    except SiteFault as fault:
        records.fault(str(fault))
    except Exception as error:
        # Unreported, it would be started again and again, with no reason that anyone could read.
        records.fault(f"the sftp task failed: {type(error).__name__}: {error}")
    records.beat()


def _route(fields: dict[str, Any]) -> Route:
    return Route(**{**fields, "ssh": fields["ssh"] and SshAccess(**fields["ssh"])})


if __name__ == "__main__":
    main()
