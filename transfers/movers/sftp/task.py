"""The process of one sftp task. It reads its orders from stdin, since they hold keys. See SftpMover.start."""

import json
import sys
import threading

from sites.errors import SiteFault
from sites.shells import daemons
from sites.shells.routes import Route, SshAccess
from transfers.movers import Move
from transfers.movers.sftp.copier import Copier
from transfers.movers.sftp.ends import End, reach
from transfers.movers.sftp.records import Records, Watch

# Wait for a frozen directory at home: it delays only its own files, and an abandoned operation might still happen. If
# the host itself is lost, the task ends with its recorder.
PATIENCE_AT_HOME_SECONDS = 5 * 86400


def main() -> None:
    spec = json.loads(sys.stdin.readline())

    def connect(name: str) -> End:
        route = Route(**spec[name] | {"ssh": spec[name]["ssh"] and SshAccess(**spec[name]["ssh"])})
        return reach(route, spec["swif_home"], spec["stall_seconds"])

    try:
        home = connect("home")
        home.file_seconds = PATIENCE_AT_HOME_SECONDS
        records = Records(home, spec["directory"], spec["stall_seconds"])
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
        copier = Copier(home, connect("site"), spec["inbound"], records, watch)
        copier.move_all([Move(**move) for move in spec["moves"]])
    except SiteFault as fault:
        records.fault(str(fault))
    except Exception as error:
        # Without a report, the task would be started again and again, and nobody could see why.
        records.fault(f"the sftp task failed: {type(error).__name__}: {error}")
    records.beat()


if __name__ == "__main__":
    main()
