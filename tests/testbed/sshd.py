"""A private, real sshd for the testbed's users, which a test may stop and start."""

import base64
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.hotp import HOTP

from sites.shells.routes import SshAccess


def until(condition):
    give_up = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < give_up
        time.sleep(0.02)
    return found


def make_key(path, kind="ed25519"):
    size = ["-b", "2048"] if kind == "rsa" else []
    subprocess.run(["ssh-keygen", "-q", "-t", kind, *size, "-N", "", "-C", "", "-f", path], check=True)
    return Path(path)


def public(key):
    return Path(f"{key}.pub").read_text().strip()


def certify(authority, key, *options):
    """Writes KEY-cert.pub, and returns its text."""
    subprocess.run(["ssh-keygen", "-q", "-s", authority, "-I", "test", *options, f"{key}.pub"], check=True)
    return Path(f"{key}-cert.pub").read_text()


class Sshd:
    """`with Sshd() as sshd:` runs one on a free port of loopback. It takes the keys that the testbed's own does.

    With `user_ca` it also takes certificates from `sshd.authority`, and with `forwarding` it can be a jump host to
    loopback. `settings` are more lines of sshd_config, which override the usual ones.

    `methods` are its AuthenticationMethods. For any but a key, PAM demands `sshd.code()`, a real TOTP code that works
    once, after the lines of `pam`. With `echo` the code may be shown. PAM reads its settings only from /etc/pam.d, so
    this sshd has a file there.
    """

    host = "127.0.0.1"

    def __init__(
        self, *, user_ca=False, banner="", forwarding=False, settings=(), methods="publickey", pam=(), echo=False
    ):
        # sshd reads authorized keys as the user, who cannot enter pytest's directories.
        self.directory = Path(tempfile.mkdtemp(prefix="sshd-", dir=os.environ["TESTBED_DIR"]))
        self.directory.chmod(0o755)
        self.log = self.directory / "log"
        self.host_key = make_key(self.directory / "host_key")
        self.authority = make_key(self.directory / "authority") if user_ca else None
        (self.directory / "banner").write_text(banner)
        for user, key in self._keys().items():
            self.authorize(user, public(key))
        self.demands_codes = methods != "publickey"
        self.program, self._pam_file = Path("/usr/sbin/sshd"), None
        self.settings = [
            *settings,
            *(self._demand_codes(pam, echo) if self.demands_codes else []),
            f"HostKey {self.host_key}",
            f"AuthorizedKeysFile {self.directory}/%u.keys",
            f"AllowUsers {' '.join(self._keys())}",
            f"SetEnv SLURM_CONF={os.environ['SLURM_CONF']}",
            f"Banner {self.directory / 'banner' if banner else 'none'}",
            f"TrustedUserCAKeys {f'{self.authority}.pub' if user_ca else 'none'}",
            "PermitOpen 127.0.0.1:*" if forwarding else "DisableForwarding yes",
            f"AuthenticationMethods {methods}",
            "LogLevel VERBOSE",
            "PidFile none",
            "StrictModes no",
            "UsePAM no",
            *([] if any(line.startswith("Subsystem") for line in settings) else ["Subsystem sftp internal-sftp"]),
            # From 9.8 on, sshd shuts out an address from which sign-ins have failed.
            *(["PerSourcePenalties no"] if b"persourcepenalties" in Path("/usr/sbin/sshd").read_bytes() else []),
        ]
        # While this is bound, no other test is given the port, even when sshd is stopped.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind((self.host, 0))
        self.port = self._reservation.getsockname()[1]
        self.known_hosts = self.directory / "known_hosts"
        self.known_hosts.write_text(f"[{self.host}]:{self.port} {public(self.host_key)}\n")
        self.process = None

    def _demand_codes(self, pam, echo):
        self._secret, self._last_step = os.urandom(20), 0
        options = '" TOTP_AUTH\n" DISALLOW_REUSE\n" WINDOW_SIZE 41\n'
        (secret := self.directory / "totp").write_text(f"{base64.b32encode(self._secret).decode()}\n{options}")
        secret.chmod(0o600)
        self._pam_file = Path("/etc/pam.d", name := self.directory.name.lower())
        totp = f"auth required pam_google_authenticator.so secret={secret} user=root" + " echo_verification_code" * echo
        self._pam_file.write_text(
            "\n".join([*pam, totp, "account required pam_permit.so", "session required pam_permit.so", ""])
        )
        if b"pamservicename" in self.program.read_bytes():
            return ["UsePAM yes", f"PAMServiceName {name}"]
        # Before 9.8, the PAM service is the name by which sshd is run.
        (link := self.directory / name).symlink_to(self.program)
        self.program = link
        return ["UsePAM yes"]

    def code(self):
        """One that has not been used. It goes by the real clock, which a test may have left."""
        self._last_step = max(self._last_step + 1, int(subprocess.check_output(["date", "+%s"])) // 30)
        return HOTP(self._secret, 6, SHA1()).generate(self._last_step).decode()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._reservation.close()
        shutil.rmtree(self.directory)
        if self._pam_file:
            self._pam_file.unlink()

    def start(self):
        config = self.directory / "config"
        config.write_text("\n".join([f"ListenAddress {self.host}:{self.port}", *self.settings, ""]))
        with self.log.open("a") as log:
            starts = self.count("Server listening")
            command = [self.program, "-D", "-e", "-f", config]
            self.process = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env={})
        give_up = time.monotonic() + 30
        while self.count("Server listening") == starts:
            assert self.process.poll() is None, self.log.read_text()
            assert time.monotonic() < give_up, self.log.read_text()
            time.sleep(0.005)

    def stop(self):
        """With its connections. As in a real outage, the commands that they started are left to end by themselves."""
        if self.process:
            self.process.suspend()
            self.drop_connections()
            self.process.kill()
            self.process.wait()
            self.process = None

    def drop_connections(self):
        for process in self.connections():
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def freeze_connections(self):
        """They stay open and say nothing, as when a firewall forgets them. New ones work."""
        frozen = set()
        # Just after a sign-in, sshd starts another process for it.
        while more := set(self.connections()) - frozen:
            frozen |= more
            for process in more:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()

    def connections(self):
        """The processes that serve them."""
        found = []
        for process in self.process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                found += [process] if process.name().startswith("sshd") else []
        return found

    def count(self, words):
        """In its log: "Accepted publickey" counts sign-ins, and "Starting session" channels."""
        return self.log.read_text().count(words)

    def directory_of(self, user):
        """A new one that only that user can enter. It goes when this sshd does."""
        shutil.chown(path := tempfile.mkdtemp(dir=self.directory), user)
        return Path(path)

    def authorize(self, user, public_key):
        with (path := self.directory / f"{user}.keys").open("a") as file:
            print(public_key, file=file)
        path.chmod(0o644)

    def access(self, user=None, **changes):
        """As the testbed's first user, or the one named."""
        user = user or os.environ["TESTBED_SSH_USER"]
        usual = {"key": Path(self._keys()[user]).read_text(), "host_keys": self.known_hosts.read_text()}
        return SshAccess(**{"host": self.host, "port": self.port, "user": user, **usual, **changes})

    @staticmethod
    def _keys():
        return {os.environ[f"TESTBED_{who}_USER"]: os.environ[f"TESTBED_{who}_KEY"] for who in ("SSH", "OTHER")}
