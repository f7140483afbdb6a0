"""How many mounts and bytes it takes to run jobs that come in no useful order."""

import random
import threading
import time
from collections import OrderedDict
from pathlib import Path

from tests.disk import bytes_under
from tests.standins.tape import Library

TAPES, FILES, JOBS_PER_FILE = 100, 1000, 5
MOST_MOUNTS, MOST_BYTES = 110, 1.05


def first_come_first_served(order, sizes, volumes, room):
    """The mounts and bytes if jobs start as they were added, by a replay that is kind to that order.

    The least recently used copy makes way. As many files as there is room for are read at once, a mount to a tape.
    """
    staged, batch, mounts, moved = OrderedDict(), [], 0, 0
    for path in order:
        if path not in staged:
            if sum(sizes[each] for each in [*batch, path]) > room:
                mounts, batch = mounts + len({volumes[each] for each in batch}), []
            batch.append(path)
            moved += sizes[path]
        staged[path] = sizes[path]
        staged.move_to_end(path)
        while sum(staged.values()) > room:
            staged.popitem(last=False)
    return mounts + len({volumes[each] for each in batch}), moved


def run(server):
    chance, library, root = random.Random(0), Library(server.directory / "library"), server.directory / "farm"
    sizes = {f"/mss/raw/{n}": chance.randrange(50_000, 150_000) for n in range(FILES)}
    volumes = {path: f"V{place % TAPES}" for place, path in enumerate(chance.sample(list(sizes), FILES))}
    for position, (path, volume) in enumerate(volumes.items()):
        library.add(path, chance.randbytes(sizes[path]), volume, position)
    distinct = sum(sizes.values())
    room = distinct // 10
    server.configure(
        name="farm", batch="local", root=str(root), default=True, quota=room, spool_quota=room, **library.settings
    )
    order = chance.sample(list(sizes) * JOBS_PER_FILE, FILES * JOBS_PER_FILE)
    # Each job notes which copy it was given, so the bytes are not the server's own count.
    seen = server.directory / "seen"
    command = f'stat -Lc "$SWIF_JOB_NAME %s %.9Z" in >> {seen}'
    server.load(
        [{"name": path, "command": command, "inputs": [{"local": "in", "remote": path}]} for path in order], "tape"
    )

    peaks, over = {"input": 0, "spool": 0}, threading.Event()

    def watch():
        while not over.wait(0.25):
            peaks.update({name: max(peak, bytes_under(root / name)) for name, peak in peaks.items()})

    threading.Thread(target=watch, daemon=True).start()
    started = time.perf_counter()
    server.swif2("run tape")
    server.swif2("wait tape")
    over.set()
    lines = Path(seen).read_text().splitlines()
    assert len(lines) == len(order)
    read, staged = sum(sizes[path] for path in library.reads), sum(int(line.split()[1]) for line in set(lines))
    mounts, ratio = len(library.mounts), max(read, staged) / distinct
    plain_mounts, plain_bytes = first_come_first_served(order, sizes, volumes, room)
    print(f"  {len(order)} shuffled jobs on {FILES} files on {TAPES} tapes, with room for a tenth of the data:")
    print(f"    {mounts} mounts; {read / distinct:.3f} times the distinct bytes read, {staged / distinct:.3f} staged")
    verdict = "met" if mounts <= MOST_MOUNTS and ratio <= MOST_BYTES else "MISSED"
    print(f"    target {MOST_MOUNTS} mounts and {MOST_BYTES} times: {verdict}")
    print(f"    first come, first served, by replay: {plain_mounts} mounts; {plain_bytes / distinct:.3f} times")
    print(f"    most room in use: {peaks['input'] / room:.0%} at the site, {peaks['spool'] / room:.0%} in the spool")
    print(f"    it took {time.perf_counter() - started:.0f} s", flush=True)
