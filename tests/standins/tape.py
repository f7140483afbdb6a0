"""A tape library in a directory: stubs, a cache, and jget and jput programs that count mounts."""

import shlex
import sys
from pathlib import Path

from tests.standins import tape_program

# Other Unix users may be unable to reach the tests' own Python.
PYTHON = next(path for path in ("/usr/bin/python3", sys.executable) if Path(path).exists())


def install_programs(directory):
    """Returns a site's settings for them."""
    programs = [directory / "bin" / name for name in ("jget", "jput")]
    for program in programs:
        program.write_text(f"#!{PYTHON} -IS\n{Path(tape_program.__file__).read_text()}")
        program.chmod(0o755)
    return {program.name: f"{shlex.quote(str(program))} -m {{pairs}}" for program in programs}


class Library:
    """Paths are as users write them, such as /mss/x/y. Any Unix user who can reach `directory` can use it."""

    def __init__(self, directory):
        self.directory = Path(directory)
        for name in ("bin", "mss", "cache", "tapes", "logs", "flags"):
            (self.directory / name).mkdir(parents=True)
            (self.directory / name).chmod(0o777)
        self.directory.chmod(0o755)
        for name in ("calls", "mounts", "reads", "writes", "stored"):
            (self.directory / "logs" / name).touch()
            (self.directory / "logs" / name).chmod(0o666)
        self.settings = {"tape_stubs": str(self.directory / "mss"), "tape_cache": str(self.directory / "cache")}
        self.settings |= install_programs(self.directory)

    def add(self, path, content, volume, position, cached=False):
        tape_program.store(self.directory, _name(path), content, volume, position)
        for above in Path(_name(path)[1:]).parents:
            (self.directory / "mss" / above).chmod(0o777)
        self.in_cache(path).unlink(missing_ok=True)
        if cached:
            self.in_cache(path).parent.mkdir(parents=True, exist_ok=True)
            self.in_cache(path).write_bytes(content)

    def read(self, path):
        return (self.directory / "tapes" / tape_program.key(_name(path))).read_bytes()

    def stub(self, path):
        return Path(f"{self.directory}/mss{_name(path)}")

    def in_cache(self, path):
        return Path(f"{self.directory}/cache{_name(path)}")

    @property
    def calls(self):
        """The name of the program for each run, from the moment that it starts."""
        return self._log("calls")

    @property
    def mounts(self):
        """The volumes mounted for reading. A drive is unloaded between two calls."""
        return self._log("mounts")

    @property
    def reads(self):
        return self._log("reads")

    @property
    def writes(self):
        return self._log("writes")

    def take_down(self):
        self._flag("down").touch()

    def bring_up(self):
        self._flag("down").unlink()

    def hold(self):
        """Commands start, and then wait for `release`."""
        self._flag("held").touch()

    def release(self):
        self._flag("held").unlink(missing_ok=True)

    def make_unreadable(self, path):
        """Reading or writing it fails with an error that names it."""
        self._flag("unreadable", path).touch()

    def corrupt(self, path):
        """Reading or writing it changes its bytes, and the command notices nothing."""
        self._flag("corrupt", path).touch()

    def request_write(self, path):
        """A request to write it is under way, so that no other is taken."""
        self._flag("requested", path).touch()

    def close_directory(self, path):
        """Nobody may write in it, not even root."""
        self.stub(path).mkdir(parents=True, exist_ok=True)
        self._flag("closed", path).touch()

    def repair(self, path):
        for flag in ("unreadable", "corrupt", "requested"):
            self._flag(flag, path).unlink(missing_ok=True)

    def _flag(self, flag, path=None):
        return self.directory / "flags" / (f"{flag}-{tape_program.key(_name(path))}" if path else flag)

    def _log(self, name):
        return (self.directory / "logs" / name).read_text().split("\n")[:-1]


def _name(path):
    assert path.startswith("/mss/"), path
    return path.removeprefix("/mss")
