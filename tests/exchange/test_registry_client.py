"""The guards of the client behind `publish` and `pull`, against scripted servers on loopback."""

import gzip
import json
import os
import subprocess
import sys
import threading
import tracemalloc
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from agentctl.exchange import registry

EMPTY = json.dumps({"runs": {}, "max_upload": 10**9}).encode()
ONE_RUN = json.dumps({"runs": {"a" * 32: [1.0, 0]}, "max_upload": 1}).encode()


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def scripted():
    """Starts a server whose `answer` gives a status, headers and chunks. Also returns its log."""

    def start(answer):
        requests = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                requests.append(self)
                for start in range(0, length := int(self.headers["Content-Length"] or 0), 10**5):
                    self.rfile.read(min(10**5, length - start))
                status, headers, chunks = answer(self)
                with suppress(OSError):
                    self.send_response(status)
                    for name, value in headers.items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.writelines(chunks)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        server = running.enter_context(HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        running.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}", requests

    with ExitStack() as running:
        yield start


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_loopback_never_goes_through_a_proxy(cli, scripted, monkeypatch):
    (url, direct), (proxy, proxied) = (scripted(lambda _: (200, {}, [EMPTY])) for _ in range(2))
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, proxy)
    cli.json("pull", "x", "--from", url, "--token", "open-sesame")
    assert (direct[0].headers["Authorization"], proxied) == ("Bearer open-sesame", [])


def test_another_host_goes_through_the_proxy_unless_it_is_exempt(cli, scripted, monkeypatch):
    (url, direct), (proxy, proxied) = (scripted(lambda _: (200, {}, [EMPTY])) for _ in range(2))
    monkeypatch.setattr(registry, "is_loopback", lambda host: False)
    monkeypatch.setenv("http_proxy", proxy.removeprefix("http://"))
    cli.json("pull", "x", "--from", url)
    assert ([request.path for request in proxied], direct) == (
        [f"{url}/api/v1/inventory/?run=x"],
        [],
    )
    monkeypatch.setenv("http_proxy", proxy.replace("http", "odd"))
    assert "failed or was cut" in cli.refusal("pull", "x", "--from", url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    cli.json("pull", "x", "--from", url)
    assert (len(proxied), len(direct)) == (1, 1)


@pytest.mark.parametrize("headers", [{"Content-Length": 10**12}, {}])
def test_a_download_stops_at_the_limit_whether_or_not_it_states_its_length(cli, scripted, headers):
    def answer(request):
        if "inventory" in request.path:
            return 200, {}, [ONE_RUN]
        return 200, headers, [bytes(10**5)] * (0 if headers else 100)

    url, _ = scripted(answer)
    refusal = cli.refusal("pull", "x", "--from", url, "--max-size", "1MB")
    assert "sends more than 1,000,000 bytes" in refusal


@pytest.mark.parametrize(
    ("status", "expected"), [(200, "does not answer as"), (500, "Is that an agentctl server?")]
)
def test_a_compressed_answer_is_not_asked_for_and_never_unpacked(cli, scripted, status, expected):
    packed = gzip.compress(b'{"error": "unpacked", ' + EMPTY[1:] + b" " * 10**6)
    url, requests = scripted(lambda _: (status, {"Content-Encoding": "gzip"}, [packed]))
    assert expected in cli.refusal("pull", "x", "--from", url)
    assert requests[0].headers["Accept-Encoding"] == "identity"


def test_large_files_are_streamed_both_ways(scripted):
    size = 40 * 10**6
    url, requests = scripted(lambda _: (200, {}, [bytes(10**5)] * (size // 10**5)))
    client = registry.Registry(url, None)
    with Path("up").open("w+b") as upload, Path("down").open("wb") as download:
        upload.truncate(size)
        assert peak_bytes(lambda: client._call("/bundles/", upload, download, size)) < size / 4
    assert int(requests[0].headers["Content-Length"]) == Path("down").stat().st_size == size


def test_a_silent_server_times_out(cli, scripted, monkeypatch):
    monkeypatch.setattr(registry, "CONNECT_SECONDS", 0.05)
    given_up = threading.Event()
    url, _ = scripted(lambda _: given_up.wait(30) and (200, {}, [EMPTY]))
    try:
        assert "timed out" in cli.refusal("pull", "x", "--from", url)
    finally:
        given_up.set()


@pytest.mark.process
def test_the_commands_and_the_server_start_without_httpx():
    code = "import sys, agentctl.cli.main, agentctl.web.server; sys.exit('httpx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
