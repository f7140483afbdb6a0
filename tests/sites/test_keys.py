import subprocess
from datetime import UTC, datetime

import pytest

from sites.shells.ssh import keys


def keygen(*arguments):
    return subprocess.run(["ssh-keygen", "-q", *arguments], check=True, capture_output=True, text=True).stdout


def make(path, *options, passphrase=""):
    keygen("-N", passphrase, "-C", "", "-a", "1", "-f", path, *options)
    return path.read_text(), path.with_suffix(".pub").read_text().strip()


def certify(directory, *options):
    make(directory / "ca", "-t", "ed25519")
    _, public = make(directory / "key", "-t", "ed25519")
    keygen("-s", directory / "ca", "-I", "test", *options, directory / "key.pub")
    return (directory / "key-cert.pub").read_text(), public


def test_openssh_reads_a_new_pair(tmp_path):
    pair = keys.new_pair("swif\nalice")
    (file := tmp_path / "key").write_text(pair.private)
    file.chmod(0o600)
    assert pair.public == keygen("-yf", file).strip() + " swif alice"
    assert keys.fingerprint(pair.public) == keygen("-lf", file).split()[1]
    assert "PRIVATE" not in repr(pair)


@pytest.mark.parametrize("passphrase", ["", "pass wörd"])
@pytest.mark.parametrize("options", ["-t ed25519", "-t ecdsa -m PEM", "-t ecdsa -m PKCS8", "-t rsa -b 2048 -m PEM"])
def test_a_key_is_read_however_it_was_pasted(tmp_path, options, passphrase):
    text, public = make(tmp_path / "key", *options.split(), passphrase=passphrase)
    for pasted in (text, "\ufeff \r\n" + text.replace("\n", " \r\n\t"), text.replace("\n", " ")):
        pair = keys.read_key(pasted, passphrase)
        assert pair.public == public
    assert keys.read_key(pair.private, "not needed").public == public
    for wrong, cause in [("", "none was given"), ("other", "is wrong")] if passphrase else ():
        with pytest.raises(ValueError, match=cause):
            keys.read_key(text, wrong)


def test_what_is_not_a_usable_key_is_named(tmp_path):
    certificate, public = certify(tmp_path)
    private = (tmp_path / "key").read_text()
    lines = private.splitlines()
    for text, cause in [
        (public, "is a public key"),
        (certificate, "is a certificate"),
        (private[:200], "cut short"),
        ("\n".join(lines[:3] + lines[4:]), "damaged"),
        ("PuTTY-User-Key-File-3: ssh-ed25519", "PuTTY"),
        (make(tmp_path / "weak", "-t", "rsa", "-b", "1024")[0], "1024 bits"),
        ("", "not a private key"),
        ("x" * 10**6, "too long"),
    ]:
        with pytest.raises(ValueError, match=cause) as refusal:
            keys.read_key(text)
        assert lines[2] not in str(refusal.value)


@pytest.mark.parametrize(
    ("validity", "expiry"),
    [("always:forever", None), ("always:20310203040506Z", datetime(2031, 2, 3, 4, 5, 6, 0, UTC))],
)
def test_a_certificate_tells_its_expiry(tmp_path, validity, expiry):
    certificate, public = certify(tmp_path, "-V", validity)
    assert keys.read_certificate(f"\ufeff {certificate}\r\n", public) == expiry
    assert keys.read_certificate((tmp_path / "key").read_text() + certificate, public) == expiry
    with pytest.raises(ValueError, match="for another key"):
        keys.read_certificate(certificate, keys.new_pair("").public)
    for text in (public, certificate[:200], ""):
        with pytest.raises(ValueError, match="not an ssh certificate"):
            keys.read_certificate(text, public)


def test_a_hosts_certificate_is_refused(tmp_path):
    with pytest.raises(ValueError, match="a host's certificate"):
        keys.read_certificate(*certify(tmp_path, "-h"))
