import base64
import csv
import http.client
import io
import json
import signal
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from helpers import contents, folder_of, strict_json
from studies import group_of

from agentctl.exchange.formats import bundle
from agentctl.store.records.hashes import agentos_hash
from agentctl.store.types import RunFacts
from agentctl.store.write.edits import create_group

TOKEN = "open-sesame"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
BASIC = {"Authorization": "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode()}


def ask(url, body=None, **headers):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=30)
    connection.request("POST" if body else "GET", url.partition(parts.netloc)[2], body, headers)
    response = connection.getresponse()
    return response.status, response.read()


def get(url):
    status, content = ask(url)
    assert status == 200, content
    return strict_json(content)


def test_components_are_paged_and_their_links_resolve(cli, store, serve):
    for index in range(55):
        create_group(store, RunFacts(type="group", name=f"g{index}"))
    run = cli.train("--outer", "g0")
    api = f"{serve()}/api/v1"
    first = get(f"{api}/components/")
    second = get(first["next"])
    assert (first["count"], first["previous"], second["next"]) == (57, None, None)
    assert get(second["previous"]) == first
    records = first["results"] + second["results"]
    assert [each["identifier"] for each in records] == [
        each["record_id"] for each in cli.json("runs", "list")
    ]
    for each in records[:2]:
        assert get(each["identifier_link"]) == each
        assert agentos_hash(each["body"]) == each["identifier"]
        for reference in filter(None, [each["body"]["outer_run"], each["body"]["model_input_run"]]):
            assert agentos_hash(get(f"{api}/components/{reference[5:]}/")["body"]) == reference[5:]
    assert records[1]["body"] == cli.json("runs", "show", run["id"], "--record")["body"]
    Path("pages.json").write_text(json.dumps([first, second]))
    cli.json("import", "pages.json", "--store", "there")
    assert len(cli.json("runs", "tree", "--store", "there")) == 55
    for path, status in {"?page=3": 404, "?page=0": 422, "?page=x": 422, "nope/": 404}.items():
        assert ask(f"{api}/components/{path}")[0] == status


def test_runs_series_and_files_are_what_the_commands_give(cli, serve):
    run = cli.train("--name", "=1+1", "--tag", "a=b")
    cli.json("eval", "--baseline", "random", "--env", "toy_envs:Toy", "--env-arg", "pay=nan")
    url = serve()
    api, own = f"{url}/api/v1", f"{url}/api/v1/runs/{run['id']}"
    assert get(f"{api}/runs/")["results"] == cli.json("runs", "list")
    assert get(f"{api}/runs/?tag=a%3Db&where=mean_reward%3E5&env=")["count"] == 1
    assert get(f"{api}/leaderboard/") == cli.json("leaderboard")
    assert get(f"{own}/series/") == cli.series(run)
    assert list(get(f"{own}/series/?key=train/loss")) == ["train/loss"]
    assert get(f"{own}/episodes/") == cli.episodes(run)
    table = ask(f"{api}/runs.csv?type=learn")[1].decode()
    assert [row["name"] for row in csv.DictReader(io.StringIO(table))] == ["'=1+1"]
    (saved,) = get(f"{own}/")["checkpoints"]
    assert ask(saved["url"])[1] == (folder_of(run) / "model.zip").read_bytes()
    for name in ("..%2F..%2F..%2F..%2Fagentctl.db", "..", "%00", "nothing"):
        assert ask(saved["url"].replace("model.zip", name))[0] == 404
    cli.json("export", run["id"], "-o", "x.zip")
    assert ask(f"{own}/bundle/")[1] == Path("x.zip").read_bytes()
    assert "/api/v1/components/{identifier}/" in get(f"{url}/openapi.json")["paths"]
    status, refusal = ask(f"{api}/runs/nope/")
    assert (status, str(Path.cwd()) in json.loads(refusal)["error"]) == (404, False)
    assert ask(f"{api}/runs/?where=nonsense")[0] == 400


@pytest.mark.slow
def test_publish_and_pull_send_only_what_is_lacking(cli, serve, monkeypatch):
    packed, pack = [], bundle.pack

    def noting(parcels, stream):
        pack((packed.append(each.run.id) or each for each in parcels), stream)

    def moved(*command):
        packed.clear()
        return cli.json(*command), set(packed)

    monkeypatch.setattr(bundle, "pack", noting)
    parent = cli.train("--name", "a/b ?é", env="CartPole-v1")
    child = cli.json("train", "sb3", "--from", "last", "--steps", 32)
    old, new = ({run["id"], run["evaluation"]["id"]} for run in (parent, child))
    url = serve("shared", TOKEN)
    to, here = ("--to", url, "--token", TOKEN), ("--from", url, "--store", "mine")
    assert moved("publish", parent["id"], *to, "--no-weights")[1] == old
    receipt, sent = moved("publish", child["id"], *to)
    assert sent == {parent["id"], *new}
    assert (set(receipt["imported"]), set(receipt["skipped"])) == (new, old)
    assert receipt["updated"] == [parent["id"]]
    assert moved("publish", child["id"], *to)[1] == set()

    assert moved("pull", "a/b ?é", *here)[1] == old
    assert moved("pull", child["record_id"], *here)[1] == new
    assert moved("pull", child["id"][:8], *here)[1] == set()
    for run in (parent, child):
        assert cli.portrait(run["id"], "mine") == cli.portrait(run["id"])
    assert "No run in the store matches" in cli.refusal("pull", "nope", *here)


def test_writes_need_the_token_and_fit_the_limit(cli, serve):
    cli.train(env="CartPole-v1")
    cli.json("export", "last", "-o", "x.zip", "--no-weights")
    upload = Path("x.zip").read_bytes()
    closed, url = serve("shared"), serve("shared", TOKEN, max_upload=50_000)
    assert "read-only" in cli.refusal("publish", "last", "--to", closed, "--token", TOKEN)
    assert "need the server's token" in cli.refusal("publish", "last", "--to", url)
    assert "token" in cli.refusal("publish", "last", "--to", url, "--token", "wrong-token")
    assert "limit is 50,000" in cli.refusal("publish", "last", "--to", url, "--token", TOKEN)
    bundles = f"{url}/api/v1/bundles/"
    assert ask(f"{closed}/api/v1/bundles/", upload, **BEARER)[0] == 403
    assert ask(bundles, upload)[0] == ask(bundles, upload, **BASIC)[0] == 401
    assert ask(bundles, b"x", **BEARER, **{"Content-Length": "50001"})[0] == 413
    assert ask(bundles, b"0\r\n\r\n", **BEARER, **{"Transfer-Encoding": "chunked"})[0] == 411
    assert ask(bundles, upload[:-30], **BEARER)[0] == 400
    with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as cut:
        head = f"Host: localhost\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {len(upload)}"
        cut.sendall(f"POST /api/v1/bundles/ HTTP/1.1\r\n{head}\r\n\r\n".encode() + upload[:500])
    assert get(f"{url}/api/v1/runs/")["count"] == 0
    assert contents("shared") is None
    assert ask(bundles, upload, **BEARER)[0] == 200
    assert get(f"{closed}/api/v1/runs/")["count"] == 2


def test_the_host_header_is_checked_and_other_machines_need_the_token_to_read(cli, serve):
    private, public = serve(), serve(token=TOKEN, names=("lab.example",))
    for host, status in {
        "localhost:1": 200,
        "[::1]": 200,
        "evil.example": 400,
        "127.0.0.1.evil.example": 400,
        "evil.example@localhost": 400,
        "": 400,
    }.items():
        assert ask(f"{private}/runs", Host=host)[0] == status, host
    for path in ("/", "/docs", "/openapi.json", "/style.css", "/api/v1/components/"):
        assert ask(public + path)[0] == 401
        assert ask(public + path, Host="lab.example", **BASIC)[0] == 200
        assert ask(public + path, **BEARER)[0] == 200
        assert ask(public + path, Authorization="Basic é")[0] == 401
    assert "needs a token" in cli.refusal("serve", "--host", "0.0.0.0")
    assert "at least 8" in cli.refusal("serve", "--token", "x")
    assert "already in use" in cli.refusal("serve", "--port", urlsplit(private).port)


@pytest.mark.parametrize(
    ("fault", "expected"),
    [("cut", "was cut"), ("redirect", "redirects to"), ("page", "does not answer as")],
)
@pytest.mark.slow
def test_a_server_that_misbehaves_leaves_the_store_as_it_was(cli, serve, fault, expected):
    cli.json("runs", "new", "theirs")
    cli.json("runs", "new", "mine", "--store", "mine")
    real, before, asked = serve(), contents("mine"), []

    class Faulty(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            content = ask(real + self.path, sent, **{"Content-Type": "application/json"})[1]
            content = b"<html>" if fault == "page" else content
            self.send_response(302 if fault == "redirect" else 200)
            self.send_header("Location", "/elsewhere")
            self.send_header("Content-Length", len(content))
            self.end_headers()
            self.wfile.write(content[: len(content) // 2] if sent else content)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Faulty) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            assert expected in cli.refusal("pull", "theirs", "--from", url, "--store", "mine")
        finally:
            server.shutdown()
    assert "/elsewhere" not in asked
    assert "refused" in cli.refusal("pull", "theirs", "--from", url, "--store", "mine")
    assert "http://HOST:PORT" in cli.refusal("pull", "theirs", "--from", "file:///x")
    assert contents("mine") == before


@pytest.mark.process
def test_the_command_serves_without_torch_until_a_signal(cli):
    cli.train()
    process = cli.start_cold("serve", "--port", 0, "--json")
    url = json.loads(process.stdout.readline())["url"]
    assert [ask(url + page)[0] for page in ("/", "/runs", "/runs/last")] == [200] * 3
    assert "libtorch" not in Path(f"/proc/{process.pid}/maps").read_text()
    process.send_signal(signal.SIGINT)
    out, err = process.communicate(timeout=30)
    assert (process.returncode, out, "Traceback" in err) == (130, "", False)


@pytest.mark.slow
def test_comparisons_and_curves_are_what_the_commands_give(cli, serve):
    group_of(cli, "a", range(2), "--tag", "k=v")
    group_of(cli, "b", range(2), algo="a2c")
    api = f"{serve()}/api/v1"
    for route, command in {
        "compare/?run=a&run=b&threshold=9": "compare a b --threshold 9",
        "curves/?run=a&run=b&smooth=0.5&x=time": "runs plot a b --smooth 0.5 --x time",
        "curves/?run=a&metric=_loss&each_seed=1": "runs plot a --metric _loss --each-seed",
    }.items():
        assert get(f"{api}/{route}") == cli.json(*command.split())
    for route, command in {
        "compare.csv?run=a&run=b": "compare a b --csv",
        "compare.tex?run=a&run=b": "compare a b --latex",
        "curves.csv?run=a&statistic=iqm": "runs plot a --statistic iqm --csv",
        "runs.csv?outer=a&columns=gamma,k": "runs list --outer a --columns gamma,k --csv",
    }.items():
        assert ask(f"{api}/{route}")[1].decode() == cli.text(*command.split())
    for route, status in {"compare/": 400, "compare/?run=z": 404, "curves/?run=a&x=y": 400}.items():
        assert ask(f"{api}/{route}")[0] == status


def test_a_typo_keeps_the_page_and_a_column_may_be_empty_on_one_page(cli, store, serve):
    cli.train(env="CartPole-v1")
    for index in range(50):
        create_group(store, RunFacts(type="group", name=f"g{index}"))
    url = serve()
    assert b"@final" in ask(f"{url}/?env=CartPole-v1+")[1]
    status, page = ask(f"{url}/?metric=sucess")
    assert status == 400 and b"No evaluation has" in page and b"<form" in page
    pages = [get(f"{url}/api/v1/runs/?columns=gamma&page={page}") for page in (1, 2)]
    assert [page["results"][0]["columns"] for page in pages] == [{"gamma": None}, {"gamma": 0.99}]


def test_a_page_without_plotly_names_an_install_that_needs_no_checkout(cli, serve, monkeypatch):
    run, url = cli.train(), serve()
    assert b"pip install" not in ask(f"{url}/runs/{run['id']}")[1]
    monkeypatch.setitem(sys.modules, "plotly", None)
    assert b"agentctl-rl[serve]" in ask(f"{url}/runs/{run['id']}")[1]
