"""Signing in to a host: first with the login's keys, and then with the user's answers to prompts."""

import io
import socket
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path

import paramiko
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from paramiko.agent import AgentKey, AgentSSH
from paramiko.pkey import PublicBlob

from sites.errors import SiteFault
from sites.shells.ssh import keys
from sites.shells.ssh.prompts import LONGEST_PROMPT, LONGEST_TEXT, MOST_PROMPTS, Prompt, printable
from sites.shells.ssh.refusals import Refused
from sites.shells.ssh.shell import Hop, SshAccess

# The errors with which paramiko reports a lost connection or channel.
BROKEN = (OSError, EOFError, paramiko.SSHException)
KEY, CHALLENGE, PASSWORD = "publickey", "keyboard-interactive", "password"

# Takes USER@HOST, the host's banner and its prompts, and returns the answers. May raise SiteFault.
Ask = Callable[[str, str, list[Prompt]], list[str]]


AGENT_SECONDS = 10


class Identities:
    """The keys that an SshAccess names. No other key is ever offered."""

    def __init__(self, access: SshAccess, agent_socket: str) -> None:
        self.keys: list[paramiko.PKey] = []
        # Why some keys are unusable. These are reported only if the other keys are refused.
        self.troubles: list[str] = []
        self._agent = socket.socket(socket.AF_UNIX)
        if access.key:
            self._add("the login's key", access.key, access.certificate)
        if access.key_file:
            self._add_file(access.key_file, "" if access.key else access.certificate)
        if access.agent:
            self._add_agent(agent_socket)

    def close(self) -> None:
        self._agent.close()

    def _add(self, name: str, text: str, certificate: str) -> None:
        try:
            pair = keys.read_key(text)
        except ValueError as error:
            self.troubles.append(f"{name} cannot be used: {error}")
            return
        try:
            expiry = keys.read_certificate(certificate, pair.public) if certificate else None
        except ValueError as error:
            self.troubles.append(f"the ssh certificate of {name} cannot be used: {error}")
        else:
            if expiry and expiry <= datetime.now(UTC):
                self.troubles.append(f"the ssh certificate expired at {expiry:%Y-%m-%d %H:%M} UTC: renew it")
            elif certificate:
                self.keys.append(certified := _signer(pair))
                certified.public_blob = PublicBlob.from_string(keys.certificate_line(certificate))
        self.keys.append(_signer(pair))

    def _add_file(self, path: str, certificate: str) -> None:
        try:
            text, beside = _read(path), f"{path}-cert.pub"
            self._add(path, text, _read(beside) if Path(beside).exists() else certificate)
        except OSError as error:
            self.troubles.append(f"{error.filename} cannot be read: {error.strerror}")

    def _add_agent(self, path: str) -> None:
        if not path:
            self.troubles.append("the server has no ssh-agent: SSH_AUTH_SOCK is not set")
            return
        try:
            self._agent.settimeout(AGENT_SECONDS)
            self._agent.connect(path)
            agent = AgentSSH()
            # paramiko.Agent would take the address from this process's environment, and wait for ever.
            agent._connect(self._agent)  # type: ignore[attr-defined]
        except (OSError, paramiko.SSHException) as error:
            self.troubles.append(f"the ssh-agent at {path} does not answer: {error}")
            return
        held = sorted(agent.get_keys(), key=lambda key: "-cert-" not in key.name)
        self.keys += [_AgentKey(agent, key.blob) for key in held]
        if not held:
            self.troubles.append("the ssh-agent holds no key")


class Authentication:
    def __init__(self, identities: Identities, flags: str, ask: Ask | None) -> None:
        self.identities, self.flags, self.ask = identities, flags, ask
        # Whether keys were not enough for some host.
        self.interactive = not identities.keys
        # These three describe the current host.
        self._banner = self._last_message = ""
        self._answered = False

    def sign_in(self, transport: paramiko.Transport, hop: Hop) -> None:
        self._banner = self._last_message = ""
        keys, untried = list(self.identities.keys), [CHALLENGE, PASSWORD]
        methods, key_refused = self._methods(transport, hop), False
        while not transport.is_authenticated():
            self._answered = False
            method = next((each for each in untried if each in methods), "")
            if KEY in methods and keys:
                more = self._try(transport, hop, lambda: transport.auth_publickey(hop.user, keys.pop(0)))
                key_refused = more is None
            elif method and self.ask:
                self.interactive = True
                more = self._try(transport, hop, lambda: self._prompt(transport, hop, method))  # noqa: B023
                if more is None:
                    untried.remove(method)
            else:
                raise self._refusal(hop, methods, key_refused=key_refused or (KEY in methods and not method))
            methods = methods if more is None else more

    def _methods(self, transport: paramiko.Transport, hop: Hop) -> Sequence[str]:
        """Return the methods that the host allows. Hosts do not count this query as a failed sign-in."""
        try:
            return transport.auth_none(hop.user)
        except paramiko.BadAuthenticationType as refusal:
            return refusal.allowed_types
        except BROKEN:
            raise SiteFault(f"{hop} closed the connection before {hop.user} could sign in") from None
        finally:
            self._banner = (transport.get_banner() or b"").decode(errors="replace")

    def _try(self, transport: paramiko.Transport, hop: Hop, method: Callable[[], list[str]]) -> list[str] | None:
        """Try one method. Return the methods that must follow, or None if it was refused."""
        try:
            return method()
        except BROKEN:
            said = f" It said: {self._last_message}" if self._last_message else ""
            # No other method is tried after a wrong answer, since sites lock accounts after a few.
            if self._answered and transport.is_active():
                raise SiteFault(
                    f"{hop} did not accept the password or code of {hop.user}. A code works only once, so take a new"
                    f" one for the next try.{said}"
                ) from None
            if self._answered:
                raise SiteFault(f"{hop} closed the connection: the answer was wrong, or came too late.{said}") from None
            if not transport.is_active():
                raise self._refusal(hop, [], key_refused=True) from None
            return None

    def _prompt(self, transport: paramiko.Transport, hop: Hop, method: str) -> list[str]:
        def challenge(title: str, instructions: str, prompts: Sequence[tuple[str, bool]]) -> list[str]:
            if len(prompts) > MOST_PROMPTS:
                raise SiteFault(f"{hop} asked more than {MOST_PROMPTS} things at once")
            shown = [Prompt(printable(text, LONGEST_PROMPT), echo) for text, echo in prompts]
            # sshd ends each exchange with an empty round.
            return self._ask(hop, f"{title}\n{instructions}", shown) if prompts or title or instructions else []

        if method == CHALLENGE:
            return transport.auth_interactive(hop.user, challenge)
        try:
            [password] = self._ask(hop, "", [Prompt("Password: ", echo=False)])
            return transport.auth_password(hop.user, password, fallback=False)
        finally:
            # paramiko would keep the password for as long as the connection lasts.
            if transport.auth_handler:
                transport.auth_handler.password = None

    def _ask(self, hop: Hop, text: str, prompts: list[Prompt]) -> list[str]:
        assert self.ask
        self._last_message = "" if prompts else " ".join(printable(text, LONGEST_PROMPT).split())
        text = "\n".join(filter(None, [self._banner.strip("\r\n"), text.strip("\r\n")]))
        self._banner = ""
        answers = self.ask(f"{hop.user}@{hop.host}", printable(text, LONGEST_TEXT), prompts)
        self._answered |= bool(prompts)
        return answers

    def _refusal(self, hop: Hop, methods: Sequence[str], *, key_refused: bool) -> Refused:
        could_answer = not self.ask and bool({CHALLENGE, PASSWORD} & set(methods))
        connect = f"run swif2 connect {self.flags}".strip()
        if could_answer and not key_refused:
            return Refused(f"{hop} wants a password or a code from {hop.user}: {connect}", wants_answers=True)
        if key_refused:
            advice = "; ".join(self.identities.troubles) or (
                "check the user's name, and that the site has the login's public key and has not let it lapse,"
                f" then run swif2 test-login {self.flags}".strip()
            )
            advice += f". To sign in with a password or a code instead, {connect}" if could_answer else ""
        else:
            advice = self._last_message or f"it takes only {printable(', '.join(methods), 200) or 'other users'}"
        return Refused(f"{hop} did not let {hop.user} sign in: {advice}")


class _AgentKey(AgentKey):
    def asbytes(self) -> bytes:
        """Return the whole blob, since paramiko would offer a certificate's key without the certificate."""
        return self.blob


def _read(path: str) -> str:
    with Path(path).open(encoding="utf-8", errors="replace") as file:
        return file.read(keys.LONGEST_TEXT + 1)


def _signer(pair: keys.KeyPair) -> paramiko.PKey:
    key = load_ssh_private_key(pair.private.encode(), None)
    if isinstance(key, rsa.RSAPrivateKey):
        return paramiko.RSAKey(key=key)
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return paramiko.ECDSAKey(vals=(key, key.public_key()))
    return paramiko.Ed25519Key(file_obj=io.StringIO(pair.private))
