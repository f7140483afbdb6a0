"""Certificates over real TLS. One server and one nginx serve all of these tests."""

import json
import os
import pty
import shutil
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from urllib.parse import parse_qs, urlsplit

import pytest
import requests

from swifsite.client import Client, ClientError
from tests import testbed
from tests.e2e.proxy import NGINX, SECRET, certify, free_port, nginx, openssl
from tests.e2e.server import BIN, Server
from tests.standins.cas import Cas

pytestmark = [pytest.mark.once, pytest.mark.xdist_group("tls")]

ALICE = "/C=US/O=Exämple Lab, Inc./CN=alice"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    if not (NGINX and shutil.which("openssl")):
        pytest.skip("needs nginx and openssl")
    directory, port, cas = tmp_path_factory.mktemp("lab"), free_port(), Cas()
    for name in ("users-ca", "other-ca"):
        certify(directory, name, f"/CN={name}")
    certify(directory, "server", "/CN=server", "users-ca", "-addext", "subjectAltName=IP:127.0.0.1")
    certify(directory, "alice", ALICE, "users-ca")
    certify(directory, "impostor", ALICE, "other-ca")
    certify(directory, "unlisted", "/CN=unlisted", "users-ca")
    openssl(directory, "pkey", "-in", "alice.key", "-aes128", "-passout", "pass:a phrase", "-out", "locked.key")
    printed = openssl(directory, "x509", "-noout", "-subject", "-nameopt", "RFC2253", "-in", "alice.pem")

    with testbed.new_database() if os.environ.get("SWIF_TEST_DATABASE") == "mariadb" else nullcontext("") as url:
        server = Server(directory, url)
        server.url, server.subject = f"https://127.0.0.1:{port}", printed.strip().removeprefix("subject=")
        server.env |= {"SWIF_PUBLIC_URL": server.url, "SWIF_CAS_URL": cas.url.rstrip("/"), "SWIF_WEB_WORKERS": "1"}
        server.env |= {"SWIF_TRUSTED_PROXIES": "127.0.0.0/8, ::1", "SWIF_PROXY_SECRET": SECRET}
        server.copy_tables()
        try:
            server.start("serve", "--no-workers", health=503)
            added = server.run("swifsite", "add-user alice --single-sign-on --certificate", server.subject)
            assert added.returncode == 0, added
            server.plain_port = free_port()
            with nginx(directory, port, server.address, server.plain_port):
                yield server
        finally:
            server.stop()
            cas.stop()
    assert "Traceback" not in server.log.read_text(), server.log.read_text()


@pytest.fixture
def laptop(lab, tmp_path):
    """Another host, which has the certificates and none of the server's state."""
    host = Server(lab.directory)
    host.env["SWIF_HOME"] = str(tmp_path / "new" / "home")
    return host


def browser(lab, name=None):
    session = requests.Session()
    session.trust_env, session.verify = False, str(lab.directory / "users-ca.pem")
    session.cert = name and (lab.directory / f"{name}.pem", lab.directory / f"{name}.key")
    return session


@pytest.mark.slow
def test_the_client_presents_a_certificate(lab, laptop):
    assert "as alice (user)" in laptop.swif2(f"login {lab.url} -cert alice.pem -key alice.key -ca users-ca.pem")
    laptop.load([{"command": "true " + "x" * 2000}] * 600)
    assert len(laptop.jobs()) == 600
    assert len(json.loads(laptop.swif2("export w"))["jobs"]) == 600
    page = browser(lab, "alice").get(f"{lab.url}/api/v1/jobs/?workflow=1").json()
    assert page["next"].startswith(f"{lab.url}/api/v1/jobs/?")
    laptop.swif2("logout")

    both = lab.directory / "both.pem"
    both.write_text((lab.directory / "alice.pem").read_text() + (lab.directory / "alice.key").read_text())
    laptop.env |= {"SWIF_URL": lab.url, "SWIF_CERT": "both.pem", "SWIF_CA_BUNDLE": "users-ca.pem"}
    assert json.loads(laptop.swif2("whoami -display json"))["name"] == "alice"


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        ("-cert impostor.pem -key impostor.key", "does not accept the certificate"),
        ("-cert unlisted.pem -key unlisted.key", "no account has the certificate CN=unlisted"),
        ("-token swif_wrong", "the token is not valid"),
        ("-cert alice.pem -key alice.key -ca other-ca.pem", "is not trusted"),
        ("-cert alice.pem -key alice.key -ca alice.key", "alice.key holds no certificate"),
        ("-cert nothing.pem", "nothing.pem cannot be read: No such file"),
        ("-cert alice.pem", "alice.pem holds no private key"),
        ("-cert alice.pem -key unlisted.key", "unlisted.key is not the key of"),
        ("-key alice.key", "needs its certificate"),
    ],
)
def test_what_is_wrong_is_said_in_one_line(lab, laptop, flags, why):
    result = laptop.run("swif2", f"login {lab.url} -ca users-ca.pem {flags}")
    assert (result.returncode, result.stderr.count("\n"), why in result.stderr) == (1, 1, True), result


def test_a_proxy_that_refuses_in_the_handshake_is_not_asked_again(lab):
    def refuse():
        with context.wrap_socket(listener.accept()[0], server_side=True, do_handshake_on_connect=False) as connection:
            with pytest.raises(ssl.SSLError):
                connection.do_handshake()
            # Closing with the request unread would reset the connection, and lose the alert.
            while socket.socket.recv(connection, 65536):
                pass

    cert, key, ca = (str(lab.directory / name) for name in ("impostor.pem", "impostor.key", "users-ca.pem"))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=ca)
    context.load_cert_chain(lab.directory / "server.pem", lab.directory / "server.key")
    context.verify_mode = ssl.CERT_REQUIRED
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(20)
        refusing = pool.submit(refuse)
        with pytest.raises(ClientError, match=r"refused our certificate: unknown ca$"):
            Client(f"https://127.0.0.1:{listener.getsockname()[1]}", cert=cert, key=key, ca=ca).create("w")
        refusing.result()


@pytest.mark.parametrize(("typed", "said"), [("a phrase", "as alice"), ("another", "is not the passphrase")])
def test_a_passphrase_is_asked_for_without_echo(lab, laptop, typed, said):
    command = [BIN / "swif2", "login", lab.url, "-cert", "alice.pem", "-key", "locked.key", "-ca", "users-ca.pem"]
    ours, theirs = pty.openpty()
    ends = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    with subprocess.Popen(command, env=laptop.env, cwd=lab.directory, start_new_session=True, **ends) as process:
        assert b"Passphrase for" in os.read(ours, 1000)
        os.write(ours, f"{typed}\n".encode())
        process.wait(30)
    shown = os.read(ours, 1000).decode()
    os.close(ours)
    os.close(theirs)
    assert (said in shown, typed in shown) == (True, False), shown


@pytest.mark.parametrize("mark", ["-", "_"])
def test_forged_headers_are_ignored_through_the_proxy_and_beside_it(lab, mark):
    forged = {"X-Client-Subject": lab.subject, "X-Client-Verify": "SUCCESS", "X-Forwarded-Proto": "https"}
    forged = {name.replace("-", mark): value for name, value in forged.items()}
    direct = f"http://{lab.address}"
    for url in (lab.url, direct):
        assert browser(lab).get(f"{url}/api/v1/me/", headers=forged).status_code == 401
        page = browser(lab).get(f"{url}/profile/", headers=forged)
        assert (urlsplit(page.url).path, "Secure" in page.headers["Set-Cookie"]) == ("/sign-in/", url == lab.url)
    assert "CN=unlisted;" in browser(lab, "unlisted").get(f"{lab.url}/api/v1/me/", headers=forged).json()["detail"]
    # Only the secret was missing.
    reply = browser(lab).get(f"{direct}/api/v1/me/", headers=forged | {"X-Proxy-Secret": SECRET})
    assert reply.status_code == (200 if mark == "-" else 401)


def test_pages_know_the_certificate_and_forms_check_their_origin(lab):
    session = browser(lab, "alice")
    assert "<h1>alice</h1>" in session.get(f"{lab.url}/profile/").text
    form = {"csrfmiddlewaretoken": session.cookies["csrftoken"]}
    for origin, status in [("https://example.org", 403), (lab.url.replace("https", "http"), 403), (lab.url, 200)]:
        assert session.post(f"{lab.url}/sign-out/", form, headers={"Origin": origin}).status_code == status
    assert "Use the certificate of alice" in session.get(f"{lab.url}/profile/").text
    assert {cookie.name: cookie.secure for cookie in session.cookies} == {"csrftoken": True, "sessionid": True}


def test_the_proxy_keeps_browsers_on_https_and_the_metrics_to_itself(lab):
    moved = browser(lab).get(f"http://127.0.0.1:{lab.plain_port}/a?b", allow_redirects=False)
    assert (moved.status_code, moved.headers["Location"]) == (308, "https://127.0.0.1/a?b")
    assert "max-age" in browser(lab).get(lab.url).headers["Strict-Transport-Security"]
    assert (browser(lab).get(f"{lab.url}/metrics").status_code, lab.get("/metrics")[0]) == (403, 200)


def test_cas_behind_the_proxy(lab):
    page = browser(lab).get(f"{lab.url}/sign-in/cas/?next=/profile/")
    assert (page.url, "<h1>alice</h1>" in page.text) == (f"{lab.url}/profile/", True)
    assert parse_qs(urlsplit(page.history[1].url).query)["service"][0].startswith(f"{lab.url}/sign-in/cas/?")
