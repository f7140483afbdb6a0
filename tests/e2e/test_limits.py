"""The limits on requests, at a real server with several web processes."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest

pytestmark = pytest.mark.slow


def post(server, path, body, **headers):
    with closing(HTTPConnection(server.address, timeout=60)) as connection:
        connection.request("POST", f"/api/v1/{path}", body, {"Content-Type": "application/json", **headers})
        reply = connection.getresponse()
        return reply.status, reply.read()


def test_requests_are_limited_in_size_and_guesses_in_number(server, tmp_path):
    server.start("serve", "--no-workers", health=503)
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(40 * 10**9 + 1)
    assert "the request is larger than 40 GB" in server.run("swif2", "import -file huge.json").stderr

    # http.client sends what has no length in chunks.
    token = {"Authorization": f"Token {server.client().token}"}
    status, content = post(server, "workflows/", iter([b'{"name": ', b'"chunks"}']), **token)
    assert (status, json.loads(content)["name"]) == (201, "chunks")
    assert post(server, "tokens/", iter([b" " * 100_001]))[0] == 413
    assert post(server, "workflows/", b"zz\r\n{}\r\n0\r\n\r\n", **token, **{"Transfer-Encoding": "chunked"})[0] == 400

    guess = json.dumps({"user": "alice", "password": "wrong", "name": "n"})
    with ThreadPoolExecutor(4) as pool:
        statuses = [status for status, _ in pool.map(lambda _: post(server, "tokens/", guess), range(16))]
    statuses += [post(server, "tokens/", guess)[0] for _ in range(4)]
    assert sorted(statuses) == [403] * 10 + [429] * 10
