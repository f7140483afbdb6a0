"""A real nginx with the manual's configuration, and certificates for both ends."""

import os
import pwd
import shutil
import socket
import subprocess
from contextlib import contextmanager

from tests.e2e.server import eventually
from tests.manual import example

NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
SECRET = "only-the-proxy-knows"


def openssl(directory, *words):
    return subprocess.run(["openssl", *words], cwd=directory, check=True, capture_output=True, text=True).stdout


def certify(directory, name, subject, authority=None, *more):
    """Writes NAME.pem and NAME.key. Without an authority, it is one."""
    words = f"req -x509 -utf8 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout {name}.key -out {name}.pem"
    if authority:
        words += f" -CA {authority}.pem -CAkey {authority}.key -addext basicConstraints=CA:FALSE"
    else:
        words += " -addext keyUsage=keyCertSign"
    openssl(directory, *words.split(), "-subj", subject, *more)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def nginx(directory, port, upstream, plain_port=None):
    """`directory` holds the files that the manual keeps in /etc/swif."""
    site = example("production.md", "proxy_pass")
    for theirs, ours in [
        ("127.0.0.1:8000", upstream),
        ("listen 443", f"listen 127.0.0.1:{port}"),
        ("listen 80;", f"listen 127.0.0.1:{plain_port or free_port()};"),
        ("/etc/swif", str(directory)),
        ("THE-SECRET", SECRET),
    ]:
        assert theirs in site
        site = site.replace(theirs, ours)
    scratch = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    # Headers with underscores are let through, as other proxies do, to show that the server is not misled by them.
    (directory / "nginx.conf").write_text(
        f"user {pwd.getpwuid(os.getuid()).pw_name}; daemon off; pid nginx.pid; events {{}}\n"
        f"http {{ access_log off; underscores_in_headers on; {scratch}\n{site}}}\n"
    )
    process = subprocess.Popen([NGINX, "-p", directory, "-c", "nginx.conf", "-e", "stderr"])
    try:
        eventually(lambda: (directory / "nginx.pid").exists() or process.poll() is not None)
        assert process.poll() is None
        yield
    finally:
        process.terminate()
        process.wait(30)
