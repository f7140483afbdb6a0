"""The stand-in jget and jput. tape.py copies this into a library under both names.

They follow Jasmine's manual (scicomp.jlab.org/docs/node/99, 523, 525 and 526), which gives no messages or exit codes.
"""

# Importing pathlib would slow each start.
# ruff: noqa: PTH100, PTH103, PTH104, PTH110, PTH112, PTH118, PTH119, PTH120, PTH123

import fcntl
import hashlib
import os
import sys
import time
import zlib


class Refused(Exception):
    pass


def key(name):
    return hashlib.sha256(os.fsencode(name)).hexdigest()


def append(path, line):
    """Returns where in the file the line ends, which no other caller gets."""
    with open(path, "ab", buffering=0) as log:
        log.write(os.fsencode(line) + b"\n")
        return log.tell()


def store(top, name, content, volume, position):
    """Put a file on tape, and only then make its stub. `name` is what follows /mss."""
    with open(f"{top}/tapes/{key(name)}", "wb") as tape:
        tape.write(content)
    index = append(f"{top}/logs/stored", name)
    fields = {
        "bitfileIndex": index,
        "sourcePath": f"host:/somewhere{name}",
        "size": len(content),
        "crc32": f"{zlib.crc32(content):x}",
        "md5": hashlib.md5(content).hexdigest(),
        "owner": "root",
        "bfid": f"bf{index}",
        "volser": volume,
        "filePosition": index if position is None else position,
        "volumeSet": "production",
        "stubPath": f"/mss{name}",
    }
    with open(draft := f"{top}/tapes/{index}.stub", "w") as stub:
        stub.writelines(f"{field}={value}\n" for field, value in fields.items())
    os.makedirs(os.path.dirname(f"{top}/mss{name}"), exist_ok=True)
    os.rename(draft, f"{top}/mss{name}")


class Request:
    def __init__(self, top):
        self.top, self.mounted = top, None

    def flagged(self, flag):
        return os.path.exists(f"{self.top}/flags/{flag}")

    def name(self, stub):
        if not stub.startswith(f"{self.top}/mss/"):
            raise Refused(f"{stub} is not in the library")
        return stub.removeprefix(f"{self.top}/mss")

    def through_drive(self, name, content):
        if self.flagged(f"unreadable-{key(name)}"):
            raise Refused(f"{self.top}/mss{name}: medium error")
        return bytes(byte ^ 1 for byte in content) if self.flagged(f"corrupt-{key(name)}") else content

    def jget(self, stub, destination):
        name = self.name(stub)
        with open(stub, encoding="utf-8-sig") as lines:
            fields = {field.strip(): value.strip() for field, _, value in (line.partition("=") for line in lines)}
        if fields["volser"] != self.mounted:
            self.mounted = fields["volser"]
            append(f"{self.top}/logs/mounts", self.mounted)
        with open(f"{self.top}/tapes/{key(name)}", "rb") as tape, open(destination, "wb") as file:
            file.write(self.through_drive(name, tape.read()))
        append(f"{self.top}/logs/reads", f"/mss{name}")

    def jput(self, source, stub):
        name = self.name(stub)
        with open(source, "rb") as file, open(f"{self.top}/logs/writes") as drive:
            fcntl.flock(drive, fcntl.LOCK_EX)
            self.check_jput(source, stub)
            umask = os.umask(0)
            try:
                store(self.top, name, self.through_drive(name, file.read()), "W00001", None)
            finally:
                os.umask(umask)
            append(f"{self.top}/logs/writes", f"/mss{name}")

    def check_jget(self, stub, destination):
        # The directory must exist, and the file must not. It is made before the request is, and may be left empty.
        open(destination, "x").close()
        if not os.path.exists(stub):
            raise Refused(f"{stub} does not exist")

    def check_jput(self, source, stub):
        if os.path.lexists(stub):
            raise Refused(f"{stub} already exists")
        if self.flagged(f"requested-{key(self.name(stub))}"):
            raise Refused(f"another request already exists to write {stub}")
        # Whoever may write in the nearest directory may put files below it.
        above = os.path.dirname(stub)
        while not os.path.exists(above):
            above = os.path.dirname(above)
        if not os.access(above, os.W_OK) or self.flagged(f"closed-{key(above.removeprefix(f'{self.top}/mss'))}"):
            raise Refused(f"no permission to write in {above}")

    def run(self, program, pairs):
        append(f"{self.top}/logs/calls", program)
        # One file that is refused fails the whole request.
        for pair in pairs:
            getattr(self, f"check_{program}")(*pair)
        for source, _ in pairs:
            print(f"Pending {source}", flush=True)
        while self.flagged("held"):
            time.sleep(0.01)
        failed = False
        for pair in pairs:
            if self.flagged("down"):
                raise Refused("the tape library does not answer")
            try:
                getattr(self, program)(*pair)
            except (Refused, OSError) as error:
                print(f"{program}: {error}", file=sys.stderr)
                failed = True
        return int(failed)


def parse(program, words):
    """Pairs of a source and the file that it becomes."""

    def into(source, directory):
        return source, os.path.join(directory, os.path.basename(source))

    def to(source, destination):
        is_directory = os.path.isdir(destination) if program == "jget" else destination.endswith("/")
        return into(source, destination) if is_directory else (source, destination)

    if words[:1] == ["-m"] and len(words) % 2:
        # jput -m takes directories.
        return list(map(to if program == "jget" else into, words[1::2], words[2::2]))
    if len(words) < 2 or words[0].startswith("-"):
        raise Refused("usage: SOURCE... DESTINATION, or -m SOURCE DESTINATION...")
    *sources, last = words
    return [to(sources[0], last)] if len(sources) == 1 else [into(source, last) for source in sources]


if __name__ == "__main__":
    directory, called = os.path.split(os.path.abspath(sys.argv[0]))
    try:
        sys.exit(Request(os.path.dirname(directory)).run(called, parse(called, sys.argv[1:])))
    except (Refused, OSError) as refusal:
        sys.exit(f"{called}: {refusal}")
