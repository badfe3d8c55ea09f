"""The server behind a TLS proxy, under another host name. All of it is on loopback."""

import http.client
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import httpx
import pytest
import trustme
from browsers import LAB
from studies import recorded

TOKEN = "open-sesame"


@pytest.fixture
def proxy(monkeypatch, tmp_path):
    """Starts a proxy for a server, and returns its URL. This process trusts and finds it."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(LAB).configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    monkeypatch.setenv("no_proxy", "*")
    resolve = socket.getaddrinfo
    monkeypatch.setattr(
        socket,
        "getaddrinfo",
        lambda host, *a, **k: resolve("127.0.0.1" if host == LAB else host, *a, **k),
    )

    class Forward(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            behind = http.client.HTTPConnection(self.server.behind, timeout=30)
            behind.request(self.command, self.path, body, {**self.headers, **self.server.added})
            response = behind.getresponse()
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.read())
            behind.close()

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()

        def start(url, **added):
            server.behind, server.added = urlsplit(url).netloc, added
            return f"https://{LAB}:{server.server_port}"

        yield start
        server.shutdown()


@pytest.mark.slow
def test_publish_and_pull_go_through_it_and_a_wrong_token_is_called_wrong(cli, serve, proxy):
    run = cli.train(env="CartPole-v1")
    url = proxy(serve("shared", TOKEN))
    assert "--allow-host" in cli.refusal("publish", "last", "--to", url, "--token", TOKEN)
    behind = serve("shared", TOKEN, (LAB,))
    proxy(behind)
    assert "needs the server's token" in cli.refusal("publish", "last", "--to", url)
    for target in (url, serve("shared", TOKEN)):
        wrong = ["--to", target, "--token", "open-barley"]
        assert "token is wrong" in cli.refusal("publish", "last", *wrong)
    assert len(cli.json("publish", "last", "--to", url, "--token", TOKEN)["imported"]) == 2
    cli.json("pull", run["id"], "--from", url, "--token", TOKEN, "--store", "there")
    assert cli.portrait(run["id"], "there") == cli.portrait(run["id"])

    proxy(behind, **{"X-Forwarded-Proto": "https"})
    with httpx.Client(auth=("", TOKEN), verify=ssl.create_default_context()) as client:
        (saved, *_) = client.get(f"{url}/api/v1/runs/{run['id']}/").json()["checkpoints"]
        assert saved["url"].startswith(url) and client.get(saved["url"]).status_code == 200
        assert "token is wrong" in client.get(url, auth=("", "open-barley")).text


@pytest.mark.process
def test_the_pager_and_the_charts_work_though_the_proxy_says_nothing(store, serve, proxy, browser):
    first, *_ = [recorded(store, [1, 2]) for _ in range(51)]
    url = proxy(serve(token=TOKEN, names=(LAB,)))
    browser.get(f"{url}/runs".replace("://", f"://me:{TOKEN}@"))
    browser.follow(browser.find("a[rel=next]")[0])
    assert browser.execute_script("return location.origin + location.search") == f"{url}?page=2"
    assert browser.texts("td a.id") == [first[:8]]
    browser.follow(browser.find("td a.id")[0])
    assert browser.lines("figure")[0]["y"] == [1, 2]
