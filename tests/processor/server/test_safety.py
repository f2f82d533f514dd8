"""Tokens, TLS, and the guards against pages in the user's browser."""

import base64
import functools
import http.server
import json
import socket
import ssl
import threading
import urllib.request

import grpc
import pytest
import trustme

from support.needs import program
from support.otlp import request, span
from support.serving import Serving, taskcost
from support.wire import JSON, PROTOBUF, ask, export, grpc_address, grpc_export

TOKEN, WRITE_TOKEN = "reads-and-writes-9f2c", "only-writes-41d7"
READS = ("/", "/metrics", "/api/report", "/api/tasks/T-1", "/api/unknown")


def outcome(task):
    return json.dumps([{"task_id": task, "outcome": "accepted"}]).encode()


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    tokens = {"TASKCOST_TOKEN": f"{TOKEN}\n", "TASKCOST_WRITE_TOKEN": WRITE_TOKEN}
    serving = Serving(tmp_path_factory.mktemp("guarded") / "ledger.duckdb", env=tokens)
    yield serving
    serving.kill()


@pytest.mark.parametrize("offered", ["", "Bearer", "Bearer wrong", f"Bearer {TOKEN}x", TOKEN, "Basic !", "Bearer \xe9"])
def test_without_the_token_only_healthz_answers(guarded, offered):
    assert {ask(guarded, "GET", path, Authorization=offered).status for path in READS} == {401}
    assert export(guarded, request([span()]), Authorization=offered).status == 401
    assert ask(guarded, "POST", "/api/outcomes", outcome("T-0"), JSON, Authorization=offered).status == 401
    assert ask(guarded, "GET", "/healthz").status == 200


def test_the_write_token_only_writes(guarded):
    writer, reader = {"Authorization": f"Bearer {WRITE_TOKEN}"}, {"Authorization": f"bearer {TOKEN}"}
    assert export(guarded, request([span(task="T-1", usd=0.25, input=1)]), **writer).status == 200
    assert ask(guarded, "POST", "/api/outcomes", outcome("T-1"), JSON, **writer).status == 200
    assert {ask(guarded, "GET", path, **writer).status for path in READS[:-1]} == {403}
    for path in ("/api/reprice", "/api/outcomes/import"):
        assert ask(guarded, "POST", path, b"", JSON, **writer).status == 403
    for path in ("/v1/traces/", "/api/outcomes/../reprice"):
        assert ask(guarded, "POST", path, b"", JSON, **writer).status == 404
    assert ask(guarded, "GET", "/api/tasks/T-1", Host="costs.example.com", **reader).json["status"] == "accepted"


def test_grpc_needs_a_token(guarded):
    with pytest.raises(grpc.RpcError) as refusal:
        grpc_export(guarded, request([span()]))
    assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED
    assert grpc_export(guarded, request([span()]), metadata=[("authorization", f"Bearer {WRITE_TOKEN}")]) == b""


def test_a_person_gives_the_token_as_a_password_which_other_pages_cannot_use(guarded):
    assert ask(guarded, "GET", "/").headers["WWW-Authenticate"].startswith("Basic ")
    remembered = {"Authorization": "Basic " + base64.b64encode(f"anyone:{TOKEN}".encode()).decode()}
    assert ask(guarded, "GET", "/", **remembered).status == 200
    elsewhere = {"Origin": "https://example.com"}
    assert ask(guarded, "POST", "/api/outcomes", outcome("T-0"), JSON, **remembered, **elsewhere).status == 403


def test_no_token_is_logged_even_from_a_malformed_request(guarded):
    with socket.create_connection(("127.0.0.1", guarded.port)) as sender:
        sender.sendall(f"GET / HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\0\r\n\r\n".encode())
        assert b" 400 " in sender.recv(4096)
    ask(guarded, "GET", f"/?token={TOKEN}")
    assert len(guarded.log.splitlines()) == 1


def test_commands_send_the_token_past_any_proxy(guarded):
    asking = ("report", "--json", "--endpoint", guarded.url)
    assert "TASKCOST_TOKEN" in taskcost(*asking).stderr
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        env = {"TASKCOST_TOKEN": TOKEN, "http_proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}", "no_proxy": ""}
        assert "total" in json.loads(taskcost(*asking, env=env).stdout)


@pytest.mark.parametrize(
    ("content_type", "headers"),
    [
        (JSON, {"Origin": "https://example.com"}),
        (JSON, {"Origin": "null"}),
        (JSON, {"Origin": "http://127.0.0.1:3000"}),
        (JSON, {"Sec_Fetch_Site": "same-site"}),
        (JSON, {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "document"}),
        (JSON, {"Host": "rebound.example.com", "Origin": "http://rebound.example.com"}),
        (JSON, {"Host": "localhost.example.com"}),
        ("text/plain", {}),
    ],
)
def test_what_a_page_could_send_is_refused(running, content_type, headers):
    assert ask(running, "POST", "/api/outcomes", outcome("forged"), content_type, **headers).status in (403, 415)
    assert export(running, b"{}", content_type, **headers).status in (403, 415)
    assert ask(running, "GET", "/api/tasks/forged").status == 404


def test_curl_links_and_every_name_of_this_machine_work(running):
    assert ask(running, "POST", "/api/outcomes", outcome("by curl"), "application/x-www-form-urlencoded").status == 200
    assert ask(running, "GET", "/", Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document").status == 200
    for host in ("localhost:4418", "LOCALHOST", "127.0.0.1:9", "[::1]:4418"):
        assert ask(running, "GET", "/api/report", Host=host).status == 200
    assert ask(running, "GET", "/api/report", Host="rebound.example.com:4418").status == 403


def test_a_page_in_a_real_browser_can_neither_post_nor_read(running, tmp_path):
    from playwright.sync_api import sync_playwright

    (tmp_path / "index.html").write_text("<title>another site</title>")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    attempts = """async ([url, body]) => {
        const tried = (path, options) => fetch(url + path, options).then(reply => reply.text(), () => "");
        await tried("/api/outcomes", {method: "POST", mode: "no-cors", body});
        await tried("/api/outcomes", {method: "POST", mode: "no-cors", body: new Blob([body])});
        await tried("/api/outcomes", {method: "POST", body, headers: {"Content-Type": "application/json"}});
        return await tried("/api/report", {});
    }"""
    quiet = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP rebound.test 127.0.0.1"]
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site, sync_playwright() as playwright:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        page = playwright.chromium.launch(executable_path=program("chromium"), args=quiet).new_page()
        page.goto(f"http://127.0.0.1:{site.server_port}/")
        assert page.evaluate(attempts, [running.url, outcome("from a page").decode()]) == ""
        assert page.goto(f"http://rebound.test:{running.port}/api/report").status == 403
        assert page.goto(f"{running.url}/api/tasks/from a page").status == 404
        site.shutdown()


def test_tls_on_both_listeners(serve, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    serving = serve("--tls-cert", tmp_path / "server.pem", "--tls-key", tmp_path / "server.pem")
    assert serving.url.startswith("https://")
    body = request([span(task="T-1", usd=0.25, input=1)])
    sent = urllib.request.Request(f"{serving.url}/v1/traces", body, {"Content-Type": PROTOBUF})
    urllib.request.urlopen(sent, context=ssl.create_default_context(cafile=tmp_path / "ca.pem")).close()
    trust = grpc.ssl_channel_credentials(authority.cert_pem.bytes())
    with grpc.secure_channel(grpc_address(serving), trust) as channel:
        method = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
        channel.unary_unary(method)(request([span(task="T-1", usd=0.5, input=1)]), timeout=60)
    asking = ("show", "T-1", "--json", "--endpoint", serving.url)
    assert "SSL_CERT_FILE" in taskcost(*asking).stderr
    assert json.loads(taskcost(*asking, env={"SSL_CERT_FILE": str(tmp_path / "ca.pem")}).stdout)["usd"] == 0.75
    serving.stop()
    assert (serving.process.returncode, len(serving.log.splitlines())) == (0, 1)
