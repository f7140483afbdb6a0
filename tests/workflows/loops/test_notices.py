"""E-mail through a real SMTP server, and webhooks through a real HTTP server, both on loopback."""

import email.policy
import hashlib
import hmac
import json
import socket
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from aiosmtpd.controller import Controller
from cryptography.hazmat.primitives import serialization
from django.utils import timezone

from sites.models import Login, Message, Site
from sites.shells.ssh import keys
from transfers.models import GlobusAccount
from workflows.models import Webhook
from workflows.reports import notices


class Inbox(list):
    refusing = False

    async def handle_DATA(self, server, session, envelope):
        if self.refusing:
            return "451 try later"
        self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    @property
    def subjects(self):
        return [message["Subject"].removeprefix("[Swif] ") for message in self]


@pytest.fixture
def inbox(settings):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        settings.EMAIL_HOST, settings.EMAIL_PORT = free.getsockname()
    settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
    server = Controller(Inbox(), settings.EMAIL_HOST, settings.EMAIL_PORT, server_hostname="localhost")
    server.start()
    yield server.handler
    server.stop()


@pytest.fixture
def listener():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.statuses.pop(0) if server.statuses else 204)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.statuses, server.url = [], [], f"http://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.once
def test_done_is_told_once_however_often_it_was_asked_for(swif, inbox, settings):
    settings.SWIF_PUBLIC_URL = "https://swif.example.org"
    swif("create w")
    for _ in range(2):
        swif("notify w -when done,stalled -email me@example.org")
    swif.run()
    assert inbox == []
    swif.add("a")
    swif.settle(45)
    swif("notify w -when done -email me@example.org")
    swif.run()
    assert (inbox.subjects, inbox[0]["To"]) == (["w is done"], "me@example.org")
    assert "Jobs: 1, succeeded: 1, abandoned: 0" in inbox[0].get_content()
    assert "https://swif.example.org/" in inbox[0].get_content()
    swif.add("b")
    swif.settle(5)
    assert inbox.subjects == ["w is done"] * 2


@pytest.mark.once
def test_stalled_waits_for_the_rules_and_is_not_told_of_a_pause(swif, inbox):
    swif.add("a", command="false")
    swif("notify w -when stalled -email me@example.org")
    swif("add-rule w -problems -backoff 20 -max-attempts 2")
    swif.settle(5)
    swif.run()
    swif.settle(10)
    assert inbox == []
    swif.settle(60)
    assert inbox.subjects == ["w is stalled"]
    assert "has reached its limit of 2 attempts" in inbox[0].get_content()
    swif("retry-jobs w")
    swif.settle(5)
    assert inbox.subjects == ["w is stalled"] * 2


def test_each_new_cause_is_told_once_unless_a_rule_takes_it(swif, inbox):
    for n in range(3):
        swif.add(f"é{n}", command=f"echo 'cannot open run {n}'; false")
    swif.add("ruled", command="exit 7")
    swif("add-rule w -problems -exit-code 7 -then abandon")
    swif("notify w -when problem -email me@example.org")
    swif.run()
    swif("retry-jobs w")
    swif.settle(5)
    assert inbox.subjects == ["w has a problem with a new cause: SLURM_FAILED, cannot open run 0"]
    assert "cannot open run 0" in inbox[0].get_content()
    assert ", é0." in inbox[0].get_content()
    swif.add("unstaged", "-input in nothing")
    swif.settle(5)
    assert ["SWIF_INPUT_FAIL" in subject for subject in inbox.subjects] == [False, True]


def test_many_causes_are_not_as_many_messages(swif, inbox, monkeypatch):
    monkeypatch.setattr(notices, "MOST_PER_DAY", 2)
    for n in range(1, 5):
        swif.add(f"j{n}", command=f"exit {n}")
    swif("notify w -when problem -email me@example.org")
    swif.run()
    assert len(inbox) == 2


@pytest.mark.once
def test_a_held_login_is_told_once(swif, inbox, cluster):
    cluster.auto_run, cluster.down = False, True
    swif.add("a")
    swif("notify w -when held -email me@example.org")
    swif.run()
    swif.settle(120)
    assert inbox.subjects == ["w is held at farm"]
    assert "the controller is down" in inbox[0].get_content()


def test_a_message_outlasts_a_mail_server_that_refuses_it(swif, inbox, settings):
    settings.SWIF_MAIL_DOMAIN, inbox.refusing = "example.org", True
    swif.add("a")
    assert swif("notify w -when done").out == "owner@example.org is notified when: done\n"
    swif.run()
    swif.settle(5)
    inbox.refusing = False
    swif.settle(60)
    assert [message["To"] for message in inbox] == ["owner@example.org"]


def test_notifications_can_be_ended_and_bad_ones_are_refused(swif, inbox):
    swif.add("a")
    swif("notify w -when all -email a@example.org,b@example.org")
    assert "is not an e-mail address" in swif.refusal("notify w -email", "a@example.org\nBcc: c@example.org")
    assert "'soon' is not done, stalled" in swif.refusal("notify w -when soon")
    swif("notify w -off -email a@example.org")
    swif.run()
    swif.settle(5)
    assert [message["To"] for message in inbox] == ["b@example.org"]


def test_a_webhook_is_signed_and_repeated_until_it_is_taken(swif, listener):
    Webhook.objects.create(name="chat", url=listener.url, secret="s3", occasions=["done"])
    listener.statuses = [500, 302]
    swif.add("a")
    swif.run()
    swif.settle(90)
    assert (len(listener.posts), len({body for _, body in listener.posts})) == (3, 1)
    headers, body = listener.posts[0]
    assert headers["X-Swif-Signature"] == f"sha256={hmac.new(b's3', body, hashlib.sha256).hexdigest()}"
    assert (json.loads(body)["occasion"], json.loads(body)["workflow"]["name"]) == ("done", "w")


def certificate(pair, lifetime):
    """A key's certificate, and when it expires. The key signs it itself."""
    key, now = serialization.load_ssh_private_key(pair.private.encode(), None), timezone.now().replace(microsecond=0)
    builder = serialization.SSHCertificateBuilder().public_key(key.public_key()).valid_for_all_principals()
    builder = builder.type(serialization.SSHCertificateType.USER).valid_after(int(now.timestamp()))
    return builder.valid_before(int((now + lifetime).timestamp())).sign(key).public_bytes().decode(), now + lifetime


@pytest.fixture
def far(swif, settings):
    settings.SWIF_MAIL_DOMAIN = "example.org"
    swif("create w")
    return Site.objects.create(name="far", batch="slurm", root="/far", host="far.invalid")


def told_after(swif, inbox, **time):
    swif.clock.shift(timedelta(**time))
    swif.step("notify")
    return len(inbox)


@pytest.mark.parametrize(("life", "notice"), [(24, 6), (365 * 24, 14 * 24)])
def test_a_certificate_s_end_is_told_once_and_in_good_time(swif, inbox, far, life, notice):
    text, end = certificate(keys.new_pair(""), timedelta(hours=life))
    Login.objects.create(user=swif.user, site=far, method="ssh", certificate=text, expires_at=end)
    assert [told_after(swif, inbox, hours=hours) for hours in (life - notice - 1, 2, life)] == [0, 1, 1]
    gist = f"the ssh certificate of owner at far expires at {end:%Y-%m-%d %H:%M} UTC"
    assert (inbox.subjects, inbox[0]["To"]) == ([gist], "owner@example.org")
    assert list(Message.objects.values_list("text", "times")) == [(gist, 1)]


def test_a_certificate_beside_a_key_file_is_followed(swif, inbox, far, tmp_path):
    pair, path = keys.new_pair(""), tmp_path / "key-cert.pub"
    (tmp_path / "key").write_text(pair.private)
    Login.objects.create(user=swif.user, site=far, method="ssh", key_file=str(tmp_path / "key"))
    for days in (1, 2):
        text, end = certificate(pair, timedelta(days=1))
        path.write_text(text)
        assert [told_after(swif, inbox, hours=10) for _ in range(2)] == [days - 1, days]
    assert str(path) in inbox[1].get_content()
    path.write_text(text[:50])
    assert (told_after(swif, inbox), far.logins.get().expires_at) == (2, end)
    path.unlink()
    assert (told_after(swif, inbox), far.logins.get().expires_at) == (2, None)


def test_a_globus_link_that_needs_a_sign_in_is_told_once(swif, inbox, far):
    GlobusAccount.objects.create(user=swif.user, linked_at=timezone.now())
    assert told_after(swif, inbox) == 0
    for times in (1, 2):
        GlobusAccount.objects.update(trouble="consent has lapsed", linked_at=timezone.now())
        assert [told_after(swif, inbox, hours=2) for _ in range(2)] == [times, times]
    assert "consent has lapsed" in inbox[0].get_content()
