"""Images' names, and the scripts that run them. tests/e2e/test_apptainer.py has the real tool."""

import os
import subprocess

import pytest

from sites import containers, trial
from sites.containers.names import parse
from tests.harness import change
from tests.standins.containers import Runtimes

pytestmark = pytest.mark.once

DIGEST = "sha256:" + "ab" * 32


@pytest.mark.parametrize(
    ("name", "uri", "path"),
    [
        ("ubuntu", "docker://ubuntu:latest", ""),
        (" ubuntu:22.04\r\n", "docker://ubuntu:22.04", ""),
        ("docker://index.docker.io/library/ubuntu:22.04", "docker://ubuntu:22.04", ""),
        ("docker:20.10", "docker://docker:20.10", ""),
        ("library/a/b", "docker://library/a/b:latest", ""),
        (f"repo/x:1@{DIGEST}", f"docker://repo/x@{DIGEST}", ""),
        ("quay.io/biocontainers/bwa:0.7.17--h5bf99c6_8", "docker://quay.io/biocontainers/bwa:0.7.17--h5bf99c6_8", ""),
        ("oras://Registry.example.org:5000/a/b.sif", "oras://Registry.example.org:5000/a/b.sif:latest", ""),
        ("library://library/alpine:3", "library://library/alpine:3", ""),
        ("docker-archive:///a//b c.tar:x:1", "docker-archive:/a/b c.tar:x:1", "/a/b c.tar"),
        ("oci-archive:/a.tar", "oci-archive:/a.tar", "/a.tar"),
        ("file:///images/a b.sif", "", "/images/a b.sif"),
        ("/images/box/", "", "/images/box"),
    ],
)
def test_a_name_is_read(name, uri, path):
    image = parse(name)
    assert (image.uri, image.path, "/" in image.file_name) == (uri, path, False)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        *((name, "must be [HOST/]NAME") for name in ("", "--help", "Ubuntu", "a b", "a;b", "a/../b", "a@sha256:12")),
        *((name, "must be [HOST/]NAME") for name in ("docker://-x", "a:$(id)", "a" * 999 + "!", "ubuntu:٢")),
        *((name, "absolute path") for name in ("x.sif", "./box", "~/x", "/", "/a/../b", "file://x", "oci-archive:x")),
        ("https://example.org/x.sif", "unknown kind"),
        ("docker-archive:/a:b c.tar", "without a colon"),
        ("/a\nb", "control characters"),
        ("a" * 1001, "at most 1000"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_name_is_refused_in_one_line(name, words):
    with pytest.raises(ValueError, match=r"\A.*\Z") as error:
        containers.check_image(name)
    assert words in str(error.value)


def login_at(site, **settings):
    change(site, **settings)
    return site.logins.get()


def test_with_no_runtime_there_is_no_script_and_no_fingerprint(site):
    login = login_at(site)
    assert containers.command(login, "ubuntu", "/d", "/d/script", "/d") == ""
    assert containers.fingerprint(login, ["ubuntu", "/x.sif"]) == {"ubuntu": "", "/x.sif": ""}


def test_a_fingerprint_changes_with_its_image(site, tmp_path):
    login = login_at(site, containers="apptainer")
    (deep := tmp_path / "box/usr/tool").parent.mkdir(parents=True)
    names = [f"{tmp_path}/x.sif", f"docker-archive:{tmp_path}/x.sif", f"{tmp_path}/box", "ubuntu"]
    seen = []
    for content, time in [("one", 1), ("one", 1), ("two", 2), ("three", 2)]:
        for file in (tmp_path / "x.sif", deep):
            file.write_text(content)
            os.utime(file, (time, time))
        seen.append(containers.fingerprint(login, names))
    assert [len({each[name] for each in seen}) for name in names] == [3, 3, 3, 1]


def test_shifter_gets_the_script_and_nothing_of_the_environment(site, tmp_path):
    tools = Runtimes(tmp_path / "tools")
    (tools.directory / "images").write_text("docker:tool:1\n")
    login = login_at(site, containers="shifter", container_flags=["--module=none"])
    (work := tmp_path / "it's $here/work").mkdir(parents=True)
    (script := work.parent / "script").write_text('echo "$SHIFTER_IMAGEREQUEST|$PWD|$SECRET|$(cat)"; exit 7')
    text = containers.command(login, "tool:1", str(work.parent), str(script), str(work))
    env = tools.env | {"SECRET": "x"}
    ran = subprocess.run(["bash", "-c", text], env=env, input="in", capture_output=True, text=True, check=False)
    assert (ran.returncode, ran.stdout, ran.stderr) == (7, f"docker:tool:1|{work}||in\n", "")
    with pytest.raises(ValueError, match="Shifter runs only images from Docker registries"):
        containers.command(login, "/x.sif", "/d", "/d/script", "/d")


@pytest.mark.parametrize(
    ("keys", "name", "words"),
    [
        ({"references": ["/usr", "/no/such"]}, "read the reference directories", "/no/such: No such file"),
        ({}, "submit a job", " ran"),
        ({"containers": "shifter"}, "submit a job", " ran"),
        ({"env": {"PATH": os.defpath}, "containers": "shifter"}, "find the container runtime", "not found: shifter"),
        ({"images": "/no/such"}, "keep images", "/no/such: No such file"),
    ],
)
@pytest.mark.sampled
def test_testing_a_site_covers_its_runtime_and_references(site, tmp_path, keys, name, words):
    login = login_at(site, **{"containers": "apptainer", "env": Runtimes(tmp_path / "tools").env} | keys)
    *_, last = trial.Trial(site, login).run()
    assert (last.name, words in last.detail) == (name, True), last
