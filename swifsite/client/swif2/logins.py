"""Commands for logins: how Swif acts as you at a site."""

import os
import sys
import time
from collections.abc import Iterable

from swifsite.client import Client, ClientError, NotFound, Record, UsageError
from swifsite.client.arguments import Command, Flag
from swifsite.client.cli import display
from swifsite.client.cli.terminal import ask_line, ask_secret
from swifsite.client.swif2 import shapes
from swifsite.client.swif2.common import DISPLAY, FOR, SITE, Options, printed_as_data, renamed, required
from swifsite.client.text_files import read_text

LONGEST_KEY = 64 * 1024
# Every unencrypted OpenSSH private key begins with this.
UNENCRYPTED = "b3BlbnNzaC1rZXktdjEAAAAABG5vbmU"


def list_logins(server: Client, options: Options) -> None:
    rows = list(server.logins(**renamed(options, user="for", site="site")))
    if not printed_as_data(options, "logins", rows):
        _print(rows)


def add_login(server: Client, options: Options) -> None:
    required(options, SITE)
    options = _with_ssh_config(options)
    login = server.add_login(options["site"], **renamed(options, name="name", user="for"), **_changes(server, options))
    _print_changed(options, login, new_pair=bool(login["public_key"]) and "key" not in options)


def modify_login(server: Client, options: Options) -> None:
    old, options = _find(server, options), _with_ssh_config(options)
    login = server.modify_login(old["id"], **_changes(server, options))
    _print_changed(options, login, new_pair=login["public_key"] not in ("", old["public_key"]) and "key" not in options)


def remove_login(server: Client, options: Options) -> None:
    login = _find(server, options)
    server.remove_login(login["id"])
    advice = f"; take its key out of ~/.ssh/authorized_keys on {login['host']}" if login["public_key"] else ""
    display.print_line(f"Removed the login {login['name']} at {login['site']}{advice}")


def test_login(server: Client, options: Options) -> int:
    login = _find(server, options)
    tested = server.test_login(login["id"])
    if printed_as_data(options, "test", tested):
        return int(not tested["works"])
    if not tested["works"]:
        raise ClientError(f"the login {login['name']} at {login['site']} does not work: {tested['detail']}")
    display.print_line(f"The login {login['name']} at {login['site']} works: {tested['detail']}")
    return 0


def connect(server: Client, options: Options) -> None:
    login = _find(server, options)
    step = server.connect_login(login["id"], _answer)
    outlook = "Swif keeps the connection for as long as the site lets it"
    if not step["kept"]:
        outlook = "The key was enough, so Swif connects by itself"
    display.print_line(f"The login {login['name']} at {login['site']} is {step['detail']}. {outlook}.")


def _answer(step: Record) -> list[str]:
    """Ask the step's prompts. Each line names its host, so that no host can pass for another or for swif2."""

    def marked(text: str) -> list[str]:
        return [display.one_line(f"({step['asker']}) {line}") for line in text.split("\n")]

    for line in marked(step["text"]) if step["text"] else ():
        print(line, file=sys.stderr)
    answers = []
    for prompt in step["prompts"]:
        if (answer := ask_line("\n".join(marked(prompt["text"])), echo=prompt["echo"])) is None:
            raise ClientError(f"the input has ended, and {step['asker']} still waits for an answer")
        answers.append(answer)
    return answers


def disconnect(server: Client, options: Options) -> None:
    login = _find(server, options)
    server.disconnect_login(login["id"])
    outcome = "is held until you connect again" if login["connected_since"] else "has no connection to close"
    display.print_line(f"The login {login['name']} at {login['site']} {outcome}")


def _find(server: Client, options: Options) -> Record:
    """Return the named login, or else the default or only one."""
    required(options, SITE)
    there = list(server.logins(**renamed(options, user="for", site="site")))
    for login in there:
        if login["name"] == options.get("name", "default") or (len(there) == 1 and "name" not in options):
            return login
    known = ", ".join(login["name"] for login in there) or "none"
    raise NotFound(f"there is no login named {options.get('name', 'default')} at {options['site']}; there are: {known}")


def _changes(server: Client, options: Options) -> Record:
    changes = renamed(options, unix_name="user", generate_key="generate_key", method="method")
    changes |= renamed(options, key_file="server_key_file", agent="server_agent")
    changes |= renamed(options, no_key="no_key", host="host", jump_hosts="jump_hosts")
    if "key" in options:
        server.require_privacy("a private key", "; use -generate-key")
        changes["key"] = key = _read(options["key"])
        if "ENCRYPTED" in key or ("BEGIN OPENSSH PRIVATE KEY" in key and UNENCRYPTED not in "".join(key.split())):
            changes["passphrase"] = ask_secret(f"Passphrase of {options['key']}: ")
        # Like ssh, use the certificate beside the key.
        if "certificate" not in options and os.path.exists(beside := f"{options['key']}-cert.pub"):
            changes["certificate"] = _read(beside)
    if "certificate" in options:
        changes["certificate"] = options["certificate"] and _read(options["certificate"])
    return changes


def _with_ssh_config(options: Options) -> Options:
    """Fill in the missing options from the user's ssh config."""
    if "ssh_config" in options and not options.get("ssh_host"):
        raise UsageError("-ssh-config goes with -ssh-host")
    if "ssh_host" not in options:
        return options
    if not (alias := options["ssh_host"]):
        return {"host": "", "jump_hosts": ""} | options
    from swifsite.client.swif2 import ssh_config

    host = ssh_config.read_host(alias, config := options.get("ssh_config", ""))
    taken = {"user": host.user, "host": host.address}
    if "jump_hosts" not in options:
        taken["jump_hosts"] = ssh_config.read_jump_hosts(alias, config)
    if host.key_file and not options.keys() & {"key", "generate_key", "no_key", "server_key_file", "server_agent"}:
        taken |= {"key": host.key_file} | ({"certificate": host.certificate_file} if host.certificate_file else {})
    return taken | options


def _read(path: str) -> str:
    if not (text := read_text(path, LONGEST_KEY)).strip():
        raise ClientError(f"{path} is empty")
    return text


def _print_changed(options: Options, login: Record, *, new_pair: bool) -> None:
    if not printed_as_data(options, "login", login):
        _print([login])
        if options.get("ssh_host") and "key" in options:
            display.print_pairs([("key_taken_from", options["key"])], display.ADD_JOB_COLUMN)
        display.print_pairs([("advice", shapes.key_advice(login))] * new_pair, display.ADD_JOB_COLUMN)


def _print(logins: Iterable[Record]) -> None:
    display.print_records((_shown(login).items() for login in logins), display.ADD_JOB_COLUMN)


def _shown(login: Record) -> Record:
    expires, held_since = shapes.milliseconds(login["expires_at"]), shapes.milliseconds(login["held_since"])
    connected_since = shapes.milliseconds(login["connected_since"])
    certificate = "never expires" if login["has_certificate"] else ""
    if expires:
        certificate = f"{'expired' if expires <= time.time() * 1000 else 'expires'} {shapes.clock_time(expires)[:-2]}"
    return shapes.present(
        {
            **{key: login[key] for key in ("site", "name", "method", "unix_name", "host", "jump_hosts")},
            "status": f"held: {login['hold_reason']}" if login["hold_reason"] else "not held",
            "held_since": held_since and shapes.clock_time(held_since)[:-2],
            "connected_since": connected_since and shapes.clock_time(connected_since)[:-2],
            "certificate": certificate,
            "server_key_file": login["key_file"],
            "server_agent": 1 if login["agent"] else None,
            **{key: login[key] for key in ("fingerprint", "public_key")},
        }
    )


NAME = Flag("name", "NAME", "the login's name, for create -site-login; default: default")
WHICH = [SITE, NAME, FOR]
SETTINGS = [
    Flag("user", "UNIX_NAME", "who you are at the site"),
    Flag("key", "FILE", "a private key, to be stored on the server; FILE-cert.pub is taken too"),
    Flag("generate-key", "", "have the server make a key pair, and show the public half"),
    Flag("no-key", "", "have none: you sign in with a password or a code, by swif2 connect"),
    Flag("ssh-host", "HOST", "take its host, user, key and jump hosts from your ssh config; '' for the site's"),
    Flag("ssh-config", "FILE", "that config; default: ~/.ssh/config"),
    Flag("jump-hosts", "LIST", "as for ssh -J; '' for the site's"),
    Flag("certificate", "FILE", "an ssh certificate for the key; '' for none"),
    Flag("method", "METHOD", "ssh; for administrators, sudo; for the server's owner, server", str.lower),
    Flag("server-key-file", "PATH", "for the server's owner: a private key that is on the server"),
    Flag("server-agent", "", "for the server's owner: use the server's ssh-agent"),
]

COMMANDS = [
    Command("logins", "", "List your logins at sites, and their health.", list_logins, [SITE, FOR, DISPLAY], ""),
    Command(
        "add-login",
        "",
        "Let Swif act as you at a site, by ssh.\n"
        "Without -key, the server makes a key pair. A key's passphrase is asked for, and not kept.",
        add_login,
        [*WHICH, *SETTINGS, DISPLAY],
        "-site nersc/perlmutter -user alice -generate-key",
        "-site nersc/perlmutter -name production -user gxproj -key ~/.ssh/nersc",
        "-site slac/s3df -ssh-host s3df",
        "-site olcf/frontier -user alice -no-key",
    ),
    Command(
        "modify-login",
        "",
        "Change a login's key, certificate, Unix name or hosts. Work that was held goes on.",
        modify_login,
        [*WHICH, *SETTINGS, DISPLAY],
        "-site nersc/perlmutter -certificate ~/.ssh/nersc-cert.pub",
    ),
    Command("remove-login", "", "Remove a login, and erase its key.", remove_login, WHICH, "-site nersc/perlmutter"),
    Command(
        "test-login",
        "",
        "Connect with a login, and say as whom, or why not.",
        test_login,
        [*WHICH, DISPLAY],
        "-site nersc/perlmutter",
    ),
    Command(
        "connect",
        "",
        "Sign in to a site that asks for a password or a one-time code.\n"
        "Answer at the terminal, or from a pipe, a line for each prompt. Swif keeps only the connection.",
        connect,
        [SITE, NAME],
        "-site olcf/frontier",
    ),
    Command("disconnect", "", "Close the connection that connect made.", disconnect, WHICH, "-site olcf/frontier"),
]
