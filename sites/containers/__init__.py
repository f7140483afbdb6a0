"""Runs a script in a container image.

names.py      parses images' names
runtimes.py   Apptainer, podman-hpc and Shifter; shared_images.sh decides when a shared image may be run
pulls.py      gets an image to a site, with pulls.sh; workflows/loops/image.py decides when
digests.sh    finds which image a name stands for
"""

import shlex

from sites.containers import pulls
from sites.containers.names import parse
from sites.containers.runtimes import runtime_of
from sites.models import Login, Site
from sites.shells import library

ON_THE_HOST = [
    "echo 'swif: this site has no container runtime, so the script runs on the host' >&2",
    'cd -- "$workdir" && exec bash "$script"',
]


def check_image(name: str) -> None:
    """Raise ValueError, with a message for the user, if the name is not valid."""
    parse(name)


def command(login: Login, image: str, directory: str, script: str, workdir: str, gpu: bool = False) -> str:
    """Return bash that runs the file `script` in the image, or "" if there is no image or no runtime.

    `script` and `workdir` are absolute paths in `directory`. The container's temporary files go to $TMPDIR, which must
    be the attempt's own, and which the caller removes. Raises ValueError for an image that the runtime cannot take.
    """
    if not (image and login.site.has_containers):
        return ""
    return "\n".join(
        [
            "#!/bin/bash",
            f"directory={shlex.quote(directory)}",
            f"workdir={shlex.quote(workdir)}",
            f"script={shlex.quote(script)}",
            "export TMPDIR=${TMPDIR:-$directory/tmp}",
            '[[ -d $TMPDIR ]] || mkdir -p -- "$TMPDIR"',
            *runtime_of(login).lines(parse(image), gpu),
            "",
        ]
    )


def program(login: Login, image: str) -> str:
    """Return the text of swif-container, which takes a directory and a script. With no runtime it uses the host."""
    lines = runtime_of(login).lines(parse(image), gpu=False) if login.site.has_containers else ON_THE_HOST
    if pull := pulls.node_script(login, image):
        lines = [f"(\n{pull}) || exit 255", *lines]
    return "\n".join([library(__name__, "program.sh"), *lines, ""])


def no_runtime(site: Site, image: str) -> str:
    """Return why a job with that image cannot run at the site, or "" if it can."""
    return f"{site} has no container runtime for its image {image}" if image and not site.has_containers else ""
