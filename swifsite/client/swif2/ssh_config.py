"""Reading the user's ssh config. `ssh -G` parses it, so Include, Match and patterns all work."""

import getpass
import os
import re
import subprocess
from dataclasses import dataclass

from swifsite.client import ClientError

SECONDS = 30
MOST_HOPS = 10


@dataclass(frozen=True)
class Host:
    user: str
    # HOST[:PORT]
    address: str
    # The first existing file that the config names, or "".
    key_file: str
    certificate_file: str


def read_host(alias: str, config: str = "") -> Host:
    found = _settings(alias, config)
    keys = found.get("identityfile", [])
    # ssh lists its default keys if the config names none. They work elsewhere too, so we upload none.
    if keys == _settings(alias, os.devnull).get("identityfile"):
        keys = []
    key, certificate = (_first_file(paths, found, alias) for paths in (keys, found.get("certificatefile", [])))
    return Host(found["user"][0], _address(found), key, certificate if key else "")


def read_jump_hosts(alias: str, config: str = "") -> str:
    """Return the jump hosts as for ssh -J, with each alias resolved."""
    return ",".join(_hops_before(_settings(alias, config), config, MOST_HOPS))


def _hops_before(found: dict[str, list[str]], config: str, depth: int) -> list[str]:
    if "proxycommand" in found:
        raise ClientError(
            f"{found['hostname'][0]} is reached by a ProxyCommand, which the server does not run;"
            " give -jump-hosts, or -jump-hosts '' for the site's"
        )
    if not depth:
        raise ClientError("the ProxyJump lines of the ssh config go round in a circle")
    hops: list[str] = []
    for text in found["proxyjump"][0].split(",") if "proxyjump" in found else ():
        if not (parts := re.fullmatch(r"(?:ssh://)?(?:(.+)@)?(\[.+\]|[^:]+)(?::(\d+))?", text)):
            raise ClientError(f"the ProxyJump {text} is not of the form [USER@]HOST[:PORT]")
        flags = [*(["-l", parts[1]] if parts[1] else []), *(["-p", parts[3]] if parts[3] else [])]
        jump = _settings(parts[2].strip("[]"), config, *flags)
        # As in ssh, only the first jump host can have jump hosts of its own.
        hops = [*(hops or _hops_before(jump, config, depth - 1)), f"{jump['user'][0]}@{_address(jump)}"]
    return hops


def _settings(alias: str, config: str, *flags: str) -> dict[str, list[str]]:
    command = ["ssh", "-G", *(["-F", config] if config else []), *flags, "--", alias]
    try:
        ssh = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=SECONDS, check=False)
    except OSError as error:
        raise ClientError(f"ssh, which reads the ssh config, cannot be run: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise ClientError(f"ssh did not read its config within {SECONDS} s") from None
    found: dict[str, list[str]] = {}
    for line in os.fsdecode(ssh.stdout).splitlines():
        key, _, value = line.partition(" ")
        found.setdefault(key, []).append(value)
    if ssh.returncode or not {"hostname", "port", "user"} <= found.keys():
        said = " ".join(ssh.stderr.decode(errors="replace").split())[:500]
        raise ClientError(f"ssh cannot read its config for {alias}: {said or 'it gave no host'}")
    return found


def _address(found: dict[str, list[str]]) -> str:
    host, port = found["hostname"][0], found["port"][0]
    return (f"[{host}]" if ":" in host else host) + ("" if port == "22" else f":{port}")


def _first_file(paths: list[str], found: dict[str, list[str]], alias: str) -> str:
    """Return the first path that exists, after expanding the tokens that `ssh -G` leaves."""
    tokens = {"%": "%", "d": os.path.expanduser("~"), "u": getpass.getuser(), "n": alias}
    tokens |= {"h": found["hostname"][0], "p": found["port"][0], "r": found["user"][0]}
    paths = [path for path in paths if path.lower() != "none"]
    for path in paths:
        whole = re.sub("%(.)", lambda token: tokens.get(token[1], token[0]), os.path.expanduser(path))
        whole = os.path.expandvars(whole)
        if os.path.isfile(whole):
            return whole
    return ""
