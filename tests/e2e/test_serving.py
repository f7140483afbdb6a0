import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from swifsite.client import Client
from tests.e2e.server import eventually


def alive(processes):
    return [each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 0), (signal.SIGKILL, -9)])
@pytest.mark.once
@pytest.mark.slow
def test_the_server_goes_whole_and_its_jobs_stay(server, tmp_path, number, code):
    server.start()
    command = f"touch {tmp_path}/began; until [ -e {tmp_path}/go ]; do sleep 0.1; done; echo $SERVER_SECRET > out"
    server.swif2("add-job w -create -name a -output out out", command)
    server.swif2("run w")
    eventually((tmp_path / "began").exists)
    family = server.family()
    server.process.send_signal(number)
    assert server.process.wait(20) == code
    eventually(lambda: not alive(family), 10)
    (tmp_path / "go").touch()
    server.start().swif2("wait w -timeout 60")
    assert (server.jobs()["a"]["num_attempts"], (tmp_path / "out").read_text()) == (1, "\n")


@pytest.mark.once
@pytest.mark.slow
def test_the_watchdog_replaces_a_hung_cluster(server):
    server.start()
    cluster = [each for each in server.family() if "qcluster" in each.cmdline() and each.name() != "bash"]
    # One of the idle workers holds the lock of django-q2's queue. The pusher was started last, after the monitor.
    for worker in sorted((each for each in cluster if not each.children()), key=lambda each: each.pid)[:-2]:
        worker.kill()
    server.swif2("add-job w -create true")
    server.swif2("run w")
    server.swif2("wait w -timeout 90")
    assert "is hung; restarting it" in server.log.read_text()


@pytest.mark.slow
def test_web_and_workers_apart(server, tmp_path):
    server.configure(name="other", batch="local", root=str(tmp_path / "other"))
    server.start("serve", "--no-workers", health=503)
    for site in ("local", "other"):
        server.swif2(f"add-job w -create -name {site} -site {site} true")
    server.swif2("run w")
    server.swif2("wait w -timeout 1", code=2)
    server.spawn("work", "--sites", "other")
    eventually(lambda: server.states() == {"local": "attempting", "other": "done"})
    assert server.jobs()["local"]["job_attempt_status"] == "ready"
    server.spawn("work")
    server.swif2("wait w -timeout 60")
    assert server.get("/healthz")[0] == 200
    assert 'swif_jobs{progress="done"} 2.0' in server.get("/metrics")[1]
    assert {server.get(path)[0] for path in ("/api/docs/", "/static/swif/base.css", "/static/admin/css/base.css")} == {
        200
    }
    assert {Path(tmp_path, "home", name).stat().st_mode & 0o77 for name in (".", "secret-key", "client.json")} == {0}

    for line, cause in [
        (f"serve --bind {server.address}", "Address already in use"),
        ("serve --bind 8000", "HOST:PORT"),
        ("work --sites moon", "unknown site moon"),
        ("configure nothing.toml", "No such file"),
    ]:
        result = server.run("swifsite", line)
        assert (result.returncode, result.stderr.count("\n"), cause in result.stderr) == (1, 1, True), result


@pytest.mark.once
@pytest.mark.slow
def test_the_manual_s_python_example_runs(server):
    example = (Path(__file__).parents[2] / "docs/python.md").read_text().split("```")[1].removeprefix("python")
    result = server.start().run("python", "-c", example)
    assert (result.stdout, result.stderr) == ("finished\nn0 0\nn1 1\nn2 4\n", "")


@pytest.mark.slow
def test_a_reply_that_is_cut_off_adds_no_second_job(server):
    def relay():
        for cut_off in (True, False):
            with proxy.accept()[0] as client, socket.create_connection(server.address.split(":")) as upstream:
                while not (request := client.recv(65536, socket.MSG_PEEK)).endswith(b"}"):
                    pass
                upstream.sendall(client.recv(len(request)))
                reply = upstream.makefile("rb").read()
                client.sendall(reply[:-9] if cut_off else reply)

    server.start().swif2("create w")
    with socket.create_server(("127.0.0.1", 0)) as proxy, ThreadPoolExecutor() as pool:
        proxy.settimeout(20)
        relaying = pool.submit(relay)
        token = json.loads(Path(server.env["SWIF_HOME"], "client.json").read_text())["token"]
        job_id = Client(f"http://127.0.0.1:{proxy.getsockname()[1]}", token).add_job("w", "true")
        relaying.result()
    assert [job["job_id"] for job in server.jobs().values()] == [job_id]
