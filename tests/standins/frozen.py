"""A directory in which programs hang, as on a file server that is down. bash's own tests of a file still answer."""

import os
import shutil
from pathlib import Path

PROGRAMS = ["cp", "dd", "stat", "mkdir", "rm", "mv"]


class Frozen:
    def __init__(self, directory):
        (directory := Path(directory).absolute()).mkdir()
        self.directory, programs = directory, directory.with_name("frozen-programs")
        self._flag = programs / "frozen"
        programs.mkdir()
        for name in PROGRAMS:
            wait = f'[[ "$*" != *{directory}/* ]] || while [[ -e {self._flag} ]]; do sleep 0.1; done'
            (programs / name).write_text(f'#!/bin/bash\n{wait}\nexec {shutil.which(name)} "$@"\n')
            (programs / name).chmod(0o755)
        self.env = {"PATH": f"{programs}:{os.defpath}"}

    def freeze(self):
        self._flag.touch()

    def thaw(self):
        self._flag.unlink(missing_ok=True)
