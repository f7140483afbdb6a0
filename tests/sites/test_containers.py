"""Images' names, and the scripts that run them. tests/e2e/test_apptainer.py has the real tool."""

import hashlib
import os
import subprocess
from contextlib import suppress

import psutil
import pytest

from sites import containers, selftest
from sites.containers import pulls
from sites.containers.names import parse
from sites.containers.runtimes import PodmanHpc
from sites.shells import detached
from tests.harness import change
from tests.standins.containers import Runtimes
from tests.testbed.sshd import until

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


def test_with_no_runtime_there_is_no_script_and_no_digest(site):
    login = login_at(site)
    assert containers.command(login, "ubuntu", "/d", "/d/script", "/d") == ""
    assert pulls.digests(login, ["ubuntu", "/x.sif", f"ubuntu@{DIGEST}"]) == {}


def test_a_digest_changes_with_its_image(site, tmp_path):
    login = login_at(site, containers="apptainer")
    (deep := tmp_path / "box/usr/tool").parent.mkdir(parents=True)
    names, seen = [f"{tmp_path}/x.sif", f"{tmp_path}/box", f"ubuntu@{DIGEST}", "ubuntu"], []
    for content in ["one", "", "two"]:
        for file in (tmp_path / "x.sif", deep) if content else ():
            file.write_text(content)
            os.utime(file, (1, 1))
        seen.append(pulls.digests(login, names))
    assert [len({each[name] for each in seen}) for name in names[:2]] == [2, 2]
    wanted = [f"sha256:{hashlib.sha256(b'two').hexdigest()}", DIGEST, None]
    assert [seen[-1].get(name) for name in (names[0], *names[2:])] == wanted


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


class Jobs:
    """Jobs that call swif-container, at a site whose nodes are the two hosts."""

    def __init__(self, site, hosts, top, runtime):
        self.tools, self.hosts, self.top = Runtimes(top / "tools"), hosts, top
        (top / "program").write_text(containers.program(login_at(site, containers=runtime), "tool:1"))
        (top / "script").write_text('echo "$IMAGE"')

    def start(self, host, **variables):
        env = self.tools.env | {"SWIF_JOB_WORK_DIR": str(self.top)} | variables
        command = [*host.enter, "bash", self.top / "program", self.top, "script"]
        return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def start_together(self):
        """Returns once one pulls, and all four wait."""
        self.tools.gate.touch()
        jobs = [self.start(host) for host in self.hosts.all * 2]
        until(lambda: self.tools.pulls and all(map(is_waiting, jobs)))
        return jobs


def is_waiting(job):
    """The pull's own sleeps are not below a job, since it is detached."""
    with suppress(psutil.NoSuchProcess):
        if any(each.name() == "sleep" for each in psutil.Process(job.pid).children(recursive=True)):
            job.has_waited = True
    return getattr(job, "has_waited", False)


def ends(jobs):
    return {(job.communicate()[0], job.returncode) for job in jobs}


@pytest.mark.parametrize(
    ("runtime", "source"), [("apptainer", "docker://tool:1"), ("podman-hpc", "docker.io/library/tool:1")]
)
def test_jobs_that_start_together_share_one_pull_and_its_failure(site, hosts, tmp_path, runtime, source):
    jobs = Jobs(site, hosts, tmp_path, runtime)
    jobs.tools.refusal.write_text("no room")
    first = jobs.start_together()
    jobs.tools.gate.unlink()
    [(said, code)] = ends(first)
    assert said.endswith("no room\nswif: the image tool:1 could not be had, so nothing was run\n")
    assert (code, jobs.tools.pulls) == (255, [source])
    jobs.tools.refusal.unlink()
    assert ends([jobs.start(host) for host in hosts.all * 2]) == {(f"{source}\n", 0)}
    assert jobs.tools.pulls == [source] * 2


@pytest.mark.slow
def test_another_job_takes_over_the_pull_of_a_node_that_has_crashed(site, hosts, tmp_path, monkeypatch):
    monkeypatch.setattr(detached, "SILENCE_SECONDS", 1)
    jobs = Jobs(site, hosts, tmp_path, "apptainer")
    jobs.tools.gate.touch()
    first = jobs.start(hosts.current)
    until(lambda: jobs.tools.pulls)
    second = jobs.start(hosts.other)
    hosts.current.crash()
    first.communicate()
    jobs.tools.gate.unlink()
    assert (ends([second]), len(jobs.tools.pulls)) == ({("docker://tool:1\n", 0)}, 2)
    assert not list(tmp_path.rglob("*.part-*"))


def test_a_user_s_own_variables_change_neither_a_pull_nor_a_run(site, hosts, tmp_path):
    job = Jobs(site, hosts, tmp_path, "apptainer").start(
        hosts.current, APPTAINER_PULLDIR="/no", APPTAINER_OVERLAY="/no"
    )
    assert ends([job]) == {("docker://tool:1\n", 0)}


def test_a_job_says_so_if_its_node_has_no_runtime_either(site, hosts, tmp_path):
    [(said, code)] = ends([Jobs(site, hosts, tmp_path, "podman-hpc").start(hosts.current, PATH=os.defpath)])
    assert (code, said.partition(";")[0]) == (255, "podman-hpc is not on PATH on login1")


@pytest.mark.parametrize(
    ("name", "source"),
    [("a/b", "docker.io/a/b:latest"), ("quay.io/a/b:1", "quay.io/a/b:1"), ("host:5000/a:1", "host:5000/a:1")],
)
def test_podman_is_given_a_full_name(name, source):
    assert PodmanHpc(None).source(parse(name)) == source


@pytest.mark.parametrize(
    ("keys", "name", "words"),
    [
        ({"references": ["/usr", "/no/such"]}, "read the reference directories", "/no/such: No such file"),
        ({}, "submit a job", " ran"),
        ({"containers": "shifter"}, "submit a job", " ran"),
        ({"env": {"PATH": os.defpath}, "containers": "shifter"}, "find the container runtime", "not found: shifter"),
        ({"containers": "podman-hpc"}, "submit a job", " ran"),
        ({"images": "/no/such"}, "keep images", "/no/such: No such file"),
    ],
)
@pytest.mark.sampled
def test_testing_a_site_covers_its_runtime_and_references(site, tmp_path, keys, name, words):
    login = login_at(site, **{"containers": "apptainer", "env": Runtimes(tmp_path / "tools").env} | keys)
    *_, last = selftest.SiteTest(site, login).run()
    assert (last.name, words in last.detail) == (name, True), last
