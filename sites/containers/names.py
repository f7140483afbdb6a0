"""Parses images' names. A valid name cannot be taken for an option, or escape the directory of images."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from sites.db.fields import digest
from sites.models import slug

MAX_LENGTH = 1000
REGISTRIES = ("docker", "oras", "library")
ARCHIVES = ("docker-archive", "oci-archive")
DOCKER_HUB = r"(?:(?:index\.|registry-1\.)?docker\.io/)?(?:library/(?=[^/]+\Z))?"

_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_HOST = r"[A-Za-z0-9][A-Za-z0-9.-]*(?::[0-9]{1,5})?"
_TAG = r"\w[\w.-]{0,127}"
_REFERENCE = re.compile(
    rf"(?P<repository>(?:{_HOST}/)?{_PART}(?:/{_PART})*)(?P<tag>:{_TAG})?(?P<digest>@sha256:[0-9a-f]{{64}})?", re.ASCII
)


@dataclass(frozen=True)
class Image:
    # What is pulled, in canonical spelling. It is empty for a SIF file or a sandbox, which is used where it lies.
    uri: str = ""
    # The file or directory at the site, if it does not come from a registry.
    path: str = ""

    @property
    def digest(self) -> str:
        """Return the digest in its name, if there is one."""
        return "" if self.path else self.uri.partition("@")[2]

    @property
    def file_name(self) -> str:
        return f"{slug(self.uri.rpartition('/')[2])}-{digest(self.uri)[:32]}.sif"


def parse(name: str) -> Image:
    """Return the image that the name stands for. Raises ValueError."""
    if len(name) > MAX_LENGTH:
        raise ValueError(f"an image's name may have at most {MAX_LENGTH} characters")
    try:
        return _parse(name.strip())
    except ValueError as error:
        raise ValueError(f"the image {name!r} {error}") from None


def _parse(name: str) -> Image:
    if not name.isprintable():
        raise ValueError("has control characters")
    if name.startswith(("/", "file://")):
        return Image(path=_path(name.removeprefix("file://")))
    scheme, _, rest = name.partition(":")
    if scheme in ARCHIVES:
        path, colon, member = rest.partition(":")
        if colon and not _REFERENCE.fullmatch(member):
            raise ValueError("must be an archive's path, without a colon, and then perhaps :NAME")
        return Image(f"{scheme}:{_path(path)}{colon}{member}", _path(path))
    if not rest.startswith("//"):
        if name.endswith((".sif", ".simg")) or name.startswith((".", "~")):
            raise ValueError("must be given by its absolute path at the site")
        return _in_registry("docker", name)
    if scheme not in REGISTRIES:
        raise ValueError("is of an unknown kind; there are docker://, oras://, library://, archives and absolute paths")
    return _in_registry(scheme, rest[2:])


def _path(text: str) -> str:
    path = PurePosixPath("/" + text.lstrip("/"))
    if not text.startswith("/") or not path.name or ".." in path.parts:
        raise ValueError("must have an absolute path other than /, without ..")
    return str(path)


def _in_registry(scheme: str, reference: str) -> Image:
    if not (found := _REFERENCE.fullmatch(reference)):
        raise ValueError("must be [HOST/]NAME[:TAG][@sha256:DIGEST], with NAME in lower case, such as ubuntu:22.04")
    repository = re.sub(f"^{DOCKER_HUB}", "", found["repository"]) if scheme == "docker" else found["repository"]
    # As in Docker, a digest overrules a tag.
    return Image(f"{scheme}://{repository}{found['digest'] or found['tag'] or ':latest'}")
