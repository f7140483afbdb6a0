"""A batch system that answers at once. It runs nothing, and leaves a job's outputs and its wrapper's records."""

import os
import re
import time
from pathlib import Path

from sites.batch import COMPLETED, PENDING, Accepted, BatchSystem, Report


class Instant(BatchSystem):
    id_variable = "INSTANT_ID"
    rate_limited = False

    def submit(self, requests):
        answers, now = {}, int(time.time())
        for request in requests:
            records, batch_id = f"{request.directory}/.swif", request.directory.rpartition("/")[2]
            script = Path(request.script).read_text()
            news, outputs = (re.search(rf"(?m)^{name}=\(?([^)\n]*)", script)[1] for name in ("news", "outputs"))
            made = outputs.split()[1::2]
            rows = [f"file {index} ./{name}" for index, name in enumerate(made)] + [f"size 5 ./{name}" for name in made]
            for path, text in {
                **{f"{request.directory}/{name}": "made\n" for name in made},
                f"{records}/start": f"batch_id={batch_id}\nhost=nowhere\ntime={now}\n",
                f"{records}/manifest": "".join(f"{row}\0" for row in rows),
                f"{records}/end": f"batch_id={batch_id}\nexit_code=0\ntime={now}\ntimes=\n0m0.0s 0m0.0s\n",
                f"{news}.start": "",
                f"{news}.end": "",
            }.items():
                os.write(file := os.open(path, os.O_WRONLY | os.O_CREAT, 0o644), text.encode())
                os.close(file)
            answers[request.name] = Accepted(batch_id)
        return answers

    def poll(self, handles):
        return [Report(handle.name, handle.batch_id, COMPLETED, exit_code=0) for handle in handles if handle.batch_id]

    def cancel(self, handles):
        """They have all ended."""


class Queueing(BatchSystem):
    """One whose jobs never get a node."""

    id_variable = "QUEUEING_ID"

    def submit(self, requests):
        return {request.name: Accepted(request.directory.rpartition("/")[2]) for request in requests}

    def poll(self, handles):
        return [Report(handle.name, handle.batch_id, PENDING) for handle in handles if handle.batch_id]

    def cancel(self, handles):
        """Nothing cancels them."""


def install(directory):
    """Returns a PYTHONPATH with which a server has the batch systems `instant` and `queueing`."""
    (metadata := Path(directory) / "instant-1.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: instant\nVersion: 1\n")
    systems = f"instant = {__name__}:Instant\nqueueing = {__name__}:Queueing\n"
    (metadata / "entry_points.txt").write_text(f"[swif.batch_systems]\n{systems}")
    return f"{directory}:{Path(__file__).parents[2]}"
