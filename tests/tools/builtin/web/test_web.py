"""`http_fetch` and `web_search` against a server of the test's own. No other address can be dialled."""

import gzip
import json
import shutil
import socket
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from urllib.parse import parse_qs, urlsplit

import certifi
import httpx2
import pytest

from goalgraph.errors import InputError
from goalgraph.tools.builtin.web.fetch import is_public
from goalgraph.tools.builtin.web.html_text import html_to_text
from goalgraph.tools.builtin.web.http import ssl_context
from tests.support.needs import need
from tests.support.tool_run import tool_run

pytestmark = pytest.mark.anyio

OWN = "127.0.0.1"


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__((OWN, 0), Handler)
        self.pages, self.requests, self.lookups, self.stopped = {}, [], [], []
        self.names = {"site.test": [OWN], "other.test": [OWN], "inner.test": ["10.1.2.3"], OWN: [OWN]}
        self.release = threading.Event()

    def url(self, path="/", host="site.test"):
        return f"http://{host}:{self.server_port}{path}"

    def page(self, body, path="/", status=200, **headers):
        self.pages[path] = status, body.encode() if isinstance(body, str) else body, headers

    def handle_error(self, *_):
        pass  # a client that has read enough hangs up


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self)
        status, body, headers = self.server.pages.get(urlsplit(self.path).path, (404, b"no such page", {}))
        if body is None:
            self.server.release.wait()
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def site(monkeypatch):
    """Names resolve from a table, and a request for any address but the site's is stopped at two levels."""
    site = Site()
    send, connect = httpx2.AsyncHTTPTransport.handle_async_request, socket.socket.connect

    def only_the_site(address):
        if tuple(address[:2]) != (OWN, site.server_port):
            site.stopped.append(address)
            raise AssertionError(f"the test stopped a connection to {address}")

    def resolve(host, port, *_, **__):
        site.lookups.append(host)
        if host not in site.names:
            raise socket.gaierror("no such name")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (found, port or 0)) for found in site.names[host]]

    def guarded_send(transport, request):
        only_the_site((request.url.host, request.url.port))
        return send(transport, request)

    def guarded_connect(sock, address):
        only_the_site(address)
        return connect(sock, address)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setattr(socket.socket, "connect", guarded_connect)
    monkeypatch.setattr(httpx2.AsyncHTTPTransport, "handle_async_request", guarded_send)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv("SEARXNG_URL", raising=False)
    threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
    yield site
    site.release.set()
    site.shutdown()
    site.server_close()
    assert site.stopped == []


async def fetched(url, retries=0, **settings):
    builtins = {"http_fetch": {"private": ["site.test"], "timeout": 60, **settings}}
    async with tool_run(tools=["http_fetch"], builtins=builtins, limits={"retries": retries}) as run:
        return await run.call("http_fetch", url=url)


async def test_a_page_is_read_as_text_from_the_address_that_was_checked(site):
    site.page("", "/old", 302, Location="/a/page")
    html = '<meta charset="windows-1251"><h1>Привет</h1><script>x()</script><a href="b">next</a>'
    site.page(
        gzip.compress(html.encode("cp1251")), "/a/page", Content_Type="text/html", Content_Encoding="gzip"
    )
    assert (await fetched(site.url("/old"))).value == {
        "url": site.url("/a/page"),
        "content_type": "text/html",
        "content": f"# Привет\n\n[next]({site.url('/a/b')})",
        "truncated": False,
    }
    assert site.lookups == ["site.test"] * 2  # once a hop, so a second answer can't differ from the first
    assert site.requests[0].headers["Host"] == f"site.test:{site.server_port}"


async def test_json_is_data_a_picture_is_an_image_and_other_bytes_are_refused(site):
    site.page('{"a": [1]}', Content_Type="application/json; charset=utf-8")
    assert (await fetched(site.url())).value["content"] == {"a": [1]}
    site.page(b"\x89PNG\r\n\x1a\n\0\0\0\r" + bytes(range(256)), Content_Type="image/png")
    assert (await fetched(site.url())).value["content"].startswith("data:image/png;base64,")
    site.page(b"PK\x03\x04\0\0" + bytes(range(256)), Content_Type="application/zip")
    assert "application/zip, not text" in (await fetched(site.url())).error


@pytest.mark.parametrize("packed", [False, True])
async def test_a_body_is_cut_at_one_mebibyte(site, packed):
    body = b"x" * 5 * 2**20
    site.page(gzip.compress(body) if packed else body, Content_Encoding="gzip" if packed else "identity")
    value = (await fetched(site.url())).value
    assert (len(value["content"]), value["truncated"]) == (2**20, True)


@pytest.mark.parametrize("host", ["other.test", "inner.test", OWN, "2130706433", "[::ffff:127.0.0.1]"])
async def test_a_private_address_is_refused_also_after_a_redirect(site, host):
    site.names |= {"2130706433": [OWN], "::ffff:127.0.0.1": ["::ffff:127.0.0.1"]}
    site.page("", status=302, Location=site.url("/inside", host))
    for url in (site.url("/inside", host), site.url()):
        assert "private or link-local" in (await fetched(url)).error
    assert [request.path for request in site.requests] == ["/"]


async def test_of_several_addresses_only_a_listed_one_is_dialled(site):
    site.names["mixed.test"] = ["10.1.2.3", OWN]
    site.page("hello")
    assert (await fetched(site.url(host="mixed.test"), private=["127.0.0.0/8"])).value["content"] == "hello"


async def test_the_host_list(site):
    site.page("", status=307, Location=site.url(host="other.test"))
    site.page("hello", "/here")
    assert (
        "other.test is not among the allowed hosts" in (await fetched(site.url(), hosts=["site.test"])).error
    )
    assert "private" in (await fetched(site.url(), hosts=["*.test"], private=[])).error
    assert (await fetched(site.url("/here", OWN), hosts=[OWN], private=[])).value["content"] == "hello"
    with pytest.raises(InputError, match="leave out scheme"):
        await fetched(site.url(), hosts=["http://site.test"])


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.2", "10.0.0.1", "172.16.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1", "0.0.0.0"),
        *("224.0.0.1", "192.0.0.100", "::1", "::", "fe80::1", "fd00::1", "fec0::1", "ff02::1"),
        *("::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::10.0.0.1", "2002:a00:1::"),
    ],
)
def test_addresses_that_are_not_public(address):
    assert not is_public(ip_address(address))


def test_addresses_that_are_public():
    assert all(
        is_public(ip_address(text)) for text in ("93.184.215.14", "2606:2800::1", "64:ff9b::5db8:d70e")
    )


async def test_failures_name_their_cause(site):
    site.page("", "/loop", 302, Location="/loop")
    site.page("", "/local", 302, Location="file:///notes.txt")
    site.page(None, "/slow")
    for url, reason in {
        site.url("/missing"): "404 Not Found: no such page",
        site.url("/loop"): "redirects more than 10 times",
        site.url("/local"): "not an http",
        "site.test/page": "not an http",
        site.url(host="me:pw@site.test"): "password",
        site.url(host="unknown.test"): "can't find the host",
    }.items():
        assert reason in (await fetched(url)).error
    assert (await fetched(site.url("/slow"), timeout=0.1)).outcome == "timeout"


async def test_a_busy_server_is_asked_again(site):
    site.page("busy", status=503, Retry_After="0")
    assert "503" in (await fetched(site.url(), retries=1)).error
    assert len(site.requests) == 2


@pytest.fixture
def default_certificates(monkeypatch):
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    ssl_context.cache_clear()
    yield
    ssl_context.cache_clear()


def test_certifi_is_trusted_by_default(default_certificates):
    assert ssl_context().get_ca_certs() == ssl.create_default_context(cafile=certifi.where()).get_ca_certs()


async def test_a_certificate_must_be_trusted_and_name_the_host(
    site, tmp_path, monkeypatch, default_certificates
):
    need(shutil.which("openssl") is not None, "openssl is not installed")
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=site.test"
    subprocess.run([*make.split(), "-addext", "subjectAltName=DNS:site.test"], cwd=tmp_path, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    site.socket = tls.wrap_socket(site.socket, server_side=True)
    site.page("hello")
    own, other = (site.url(host=host).replace("http:", "https:") for host in ("site.test", "other.test"))

    untrusted = (await fetched(own, retries=1)).error
    assert "CERTIFICATE_VERIFY_FAILED" in untrusted
    assert site.lookups == ["site.test"]  # it was not tried again

    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    ssl_context.cache_clear()
    assert (await fetched(own)).value["content"] == "hello"
    assert "mismatch" in (await fetched(other, private=["other.test"])).error


async def test_search_uses_the_environments_proxy_and_fetch_does_not(site, monkeypatch):
    """The site is the proxy too. A request to a proxy has the whole URL as its path."""
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", site.url("", OWN))
    site.page('{"results": []}', "/search")
    settings = {"provider": "searxng", "url": site.url("/search", OWN)}
    async with tool_run(tools=["web_search"], builtins={"web_search": settings}) as run:
        assert (await run.call("web_search", query="x")).value == []
    await fetched(site.url("/search"))
    assert [request.path.partition("?")[0] for request in site.requests] == [settings["url"], "/search"]


def test_html_keeps_its_structure():
    page = """<title>T</title><style>p{}</style><!-- no --><p>a <b>b</b>&amp;
        c<br>d</p><ul><li>one<li>two</ul><table><tr><th>x<th>y<tr><td>1</td><td>2</td></tr></table>
        <pre>if a:\n    b</pre><p hidden>no</p>"""
    assert html_to_text(page) == "T\n\na b& c\nd\n\n- one\n- two\n\n| x | y\n| 1 | 2\n\nif a:\n    b"
    assert html_to_text("<div>" * 3000 + "deep") == "deep"


HIT = {"title": "Fish &amp; chips", "url": "https://example.org/a"}


@pytest.mark.parametrize(
    ("provider", "reply", "header"),
    [
        (
            "brave",
            {"web": {"results": [HIT | {"description": "<strong>good</strong>"}] * 3}},
            "X-Subscription-Token",
        ),
        ("tavily", {"results": [HIT | {"content": "good"}] * 3}, "Authorization"),
        ("searxng", {"results": [HIT | {"content": "good"}] * 3}, "Authorization"),
    ],
)
async def test_search_providers(site, monkeypatch, provider, reply, header):
    monkeypatch.setenv("SEARCH_PASS", "made-up-key-123")
    site.page(json.dumps(reply), "/search")
    settings = {"provider": provider, "url": site.url("/search", OWN), "key_env": "SEARCH_PASS"}
    async with tool_run(tools=["web_search"], builtins={"web_search": settings}) as run:
        results = (await run.call("web_search", query="a & b=é", max_results=2)).value
        site.page("made-up-key-123 is not valid", "/search", 401)
        refused = (await run.call("web_search", query="x")).error
        site.page("<html>", "/search")
        assert "not a list of search results" in (await run.call("web_search", query="x")).error
    assert results == [{"title": "Fish & chips", "url": "https://example.org/a", "snippet": "good"}] * 2
    request = site.requests[0]
    sent = (
        json.loads(request.body)["query"] if request.body else parse_qs(urlsplit(request.path).query)["q"][0]
    )
    assert sent == "a & b=é" and request.headers[header].endswith("made-up-key-123")
    assert "401" in refused and "made-up-key" not in refused


@pytest.mark.parametrize(
    ("settings", "advice"), [({}, "SEARXNG_URL"), ({"provider": "tavily"}, "TAVILY_API_KEY")]
)
async def test_search_says_what_to_set(settings, advice):
    with pytest.raises(InputError, match=advice):
        async with tool_run(tools=["web_search"], builtins={"web_search": settings}):
            pass


def test_the_slow_imports_of_a_first_request_happen_off_the_loop():
    code = "import sys, goalgraph.tools.builtin.web.http as h; h.ssl_context()"
    code += "; assert 'httpcore2' in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
