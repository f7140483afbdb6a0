"""Builds the command line for each container runtime."""

import os
import shlex
from abc import ABC, abstractmethod

from sites.containers.names import Image
from sites.models import DEFAULT, Login, Site
from sites.shells import call, detached, library

IMAGE_IS_THERE = '[[ -e $image ]] || { echo "swif: the image $image is not there, so nothing was run" >&2; exit 255; }'
# Unlike --bind and --volume, --mount takes any path: its fields are CSV.
BIND = r'bind() { flags+=(--mount "type=bind,\"source=${1//\"/\"\"}\",\"destination=${1//\"/\"\"}\"${2-}"); }'


class Runtime(ABC):
    # Whether a job can pull its own image. If not, the login host must have the runtime.
    pulls_on_nodes = True

    def __init__(self, login: Login) -> None:
        self.login = login

    @abstractmethod
    def location(self, image: Image) -> str:
        """Return where the runtime finds the image. Raises ValueError if it cannot run that kind of image."""

    def source(self, image: Image) -> str:
        """Return the name by which the runtime pulls the image."""
        return image.uri

    @abstractmethod
    def lines(self, image: Image, gpu: bool) -> list[str]:
        """Return bash that runs $script in $workdir, given $directory and $TMPDIR.

        It ends in `exec`, so that signals and the exit code need no passing on.
        """


class Apptainer(Runtime):
    def location(self, image: Image) -> str:
        return f"{self.login.images}/{image.file_name}" if image.uri else image.path

    def lines(self, image: Image, gpu: bool) -> list[str]:
        site = self.login.site
        flags = [*(["--nv"] if gpu else []), *site.container_flags]
        devices = (
            "[[ ! -v CUDA_VISIBLE_DEVICES ]] ||"
            ' export {APPTAINER,SINGULARITY}ENV_CUDA_VISIBLE_DEVICES="$CUDA_VISIBLE_DEVICES"'
        )
        return [
            f"image={shlex.quote(self.location(image))}",
            # An archive is one user's file, which others may have no right to read.
            *([sharing(site), 'choose_image "$image"'] if site.images and not image.path else []),
            f"flags=({shlex.join(flags)})",
            IMAGE_IS_THERE,
            detached.without_comments(library(__package__, "apptainer.sh")).rstrip(),
            call("prepare_apptainer", *apptainer_variables(site)),
            *([devices] if gpu else []),
            "# Older versions of Singularity lack some flags.",
            'known=" --mount --no-eval --unsquash "',
            "[[ $apptainer != singularity ]] || known=$(singularity exec --help)",
            '[[ $known != *" --no-eval "* ]] || flags+=(--no-eval)',
            "# To mount an image it needs FUSE, or else its setuid part.",
            '[[ $known != *" --unsquash "* || -w /dev/fuse || $("$apptainer" buildcfg) == *SUID_INSTALL=1* ]] ||',
            "    flags+=(--unsquash)",
            BIND,
            '[[ $known == *" --mount "* ]] || bind() { flags+=(--bind "$1:$1${2:+:ro}"); }',
            *(f"bind {shlex.quote(path)} ,ro" for path in site.references),
            'bind "$directory"',
            'exec "$apptainer" --silent exec --containall --no-mount hostfs,cwd "${flags[@]}" \\',
            '    --workdir "$TMPDIR" --env TMPDIR=/tmp --pwd "$workdir" "$image" bash "$script"',
        ]


class PodmanHpc(Runtime):
    """Each image has a store of its own, since podman-hpc changes a store with no lock, and adds no tag to one."""

    def location(self, image: Image) -> str:
        _from_docker("podman-hpc", image)
        return f"{self.login.images}/{image.file_name.removesuffix('.sif')}.store"

    def source(self, image: Image) -> str:
        """Name the registry in full, since podman would look for a short name in whichever ones the host lists."""
        name = image.uri.removeprefix("docker://")
        host, slash, _ = name.partition("/")
        if slash and (host == "localhost" or "." in host or ":" in host):
            return name
        return f"docker.io/{name}" if slash else f"docker.io/library/{name}"

    def lines(self, image: Image, gpu: bool) -> list[str]:
        site = self.login.site
        flags = [*(["--gpu", "--env=CUDA_VISIBLE_DEVICES"] if gpu else []), *site.container_flags]
        return [
            f"image={shlex.quote(self.location(image))}",
            f"flags=({shlex.join(flags)})",
            IMAGE_IS_THERE,
            BIND,
            *(f"bind {shlex.quote(path)} ,ro" for path in site.references),
            'bind "$directory"',
            "# Its root is the user, who needs the groups, and must not be able to write to read-only inputs.",
            "flags+=(--user=0:0 --group-add=keep-groups --cap-drop=dac_override)",
            "# As process 1, bash would ignore SIGTERM. Podman's own log would copy all output to the node's /tmp.",
            "flags+=(--pid=host --network=host --log-driver=none)",
            'exec podman-hpc --squash-dir "$image" run --rm --interactive --pull=never --entrypoint= "${flags[@]}" \\',
            '    --volume "$TMPDIR:/tmp" --env=TMPDIR=/tmp --env=HOME=/tmp --workdir "$workdir" \\',
            f'    {shlex.quote(self.source(image))} bash "$script"',
        ]


class Shifter(Runtime):
    """Shifter stores images itself, and mounts the file systems that its administrator lists, at their own paths."""

    pulls_on_nodes = False

    def location(self, image: Image) -> str:
        _from_docker("Shifter", image)
        return image.uri.replace("//", "", 1)

    def lines(self, image: Image, gpu: bool) -> list[str]:
        devices = ' ${CUDA_VISIBLE_DEVICES+"CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES"}' if gpu else ""
        shifter = shlex.join(["shifter", f"--image={self.location(image)}", *self.login.site.container_flags])
        return [
            'cd -- "$workdir" || exit 255',
            f'exec env -i "PATH=$PATH" "TMPDIR=$TMPDIR" "HOME=$TMPDIR"{devices} \\',
            f'    {shifter} bash "$script"',
        ]


RUNTIMES: dict[str, type[Runtime]] = {
    Site.Containers.APPTAINER: Apptainer,
    Site.Containers.PODMAN_HPC: PodmanHpc,
    Site.Containers.SHIFTER: Shifter,
}


def _from_docker(runtime: str, image: Image) -> None:
    if not image.uri.startswith("docker://"):
        raise ValueError(f"{runtime} runs only images from Docker registries, and not {image.uri or image.path}")


def sharing(site: Site) -> str:
    """Return the text of shared_images.sh, with its variables."""
    owners = Login.objects.filter(site_id=site.id, user__owns_server=True, name=DEFAULT)
    publisher = ""
    if site.images and (login := owners.only("method", "unix_name").first()):
        publisher = str(os.getuid()) if login.method == Login.Method.SERVER else login.unix_name
    variables = f"shared={shlex.quote(site.images.rstrip('/'))} publisher={shlex.quote(publisher)}"
    return f"{variables}\n{detached.without_comments(library(__package__, 'shared_images.sh'))}"


def apptainer_variables(site: Site) -> list[str]:
    return [name for name in site.env if name.startswith(("APPTAINER_", "SINGULARITY_"))]


def runtime_of(login: Login) -> Runtime:
    return RUNTIMES[login.site.containers](login)
