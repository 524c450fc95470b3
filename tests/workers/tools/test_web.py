import gzip
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest
from pydantic import ValidationError

from tests.support.tools import call
from tests.workers.tools.samples import excel, pdf
from workers.tools.base import ToolError, ToolRefused
from workers.tools.scope import ToolScope
from workers.tools.settings import HttpSettings
from workers.tools.web import is_listed


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.path)
        status, headers, body = self.server.pages.get(self.path, (404, {}, b"no such page"))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def serve():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.pages, server.seen, server.host = {}, [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def site():
    yield from serve()


@pytest.fixture
def unlisted():
    yield from serve()


@pytest.fixture
def get(site, tmp_path):
    scope = ToolScope(tmp_path, http=HttpSettings(hosts=[site.host]), secrets=("sk-made-up-key",))
    return lambda url: call(scope, "http_get", url=f"http://{site.host}{url}" if url.startswith("/") else url)


async def test_a_page_becomes_text_with_links_that_can_be_followed(site, get):
    page = "<meta charset=koi8-r><title>Цены</title><script>x()</script><p>See <a href=b>the_list</a>.<img src=a.png>"
    site.pages["/old"] = (301, {"Location": "/docs/a"}, b"")
    site.pages["/docs/a"] = (200, {"Content-Type": "text/html"}, page.encode("koi8-r"))
    base = f"http://{site.host}/docs"
    assert await get("/old") == f"[Redirected to {base}/a]\n# Цены\n\nSee [the_list]({base}/b)."


async def test_other_bodies_come_as_they_are(site, get):
    site.pages["/json"] = (
        200,
        {"Content-Type": "text/json; charset=odd", "Content-Encoding": "gzip"},
        gzip.compress(b'"<b>"'),
    )
    site.pages["/pdf"] = (200, {"Content-Type": "application/pdf"}, b"%PDF-1.7")
    site.pages["/deep"] = (200, {"Content-Type": "text/html"}, b"<div>" * 2000 + b"bottom")
    assert await get("/json") == '"<b>"'
    assert "is broken" in await get("/pdf")
    assert await get("/deep") == "bottom"


async def test_other_documents_are_known_by_their_content(site, get):
    site.pages["/export"] = (200, {"Content-Type": "application/octet-stream"}, excel(Fees={1: [1200]}))
    site.pages["/mail"] = (200, {"Content-Type": "message/rfc822"}, b"Subject: =?utf-8?q?Zo=C3=AB?=\nX-A: b\n\nHello")
    assert await get("/export") == "[Sheet Fees]\nrow 1: 1200\n"
    assert await get("/mail") == "Subject: Zoë\n\nHello\n"


async def test_a_pdf_is_read_whole_though_a_page_of_its_size_would_be_cut(site, get):
    large = pdf("Renews in May.").replace(b"\n", b"\n%" + b"x" * 3_000_000 + b"\n", 1)
    site.pages["/a"] = (200, {"Content-Type": "application/octet-stream; charset=utf-8"}, large)
    assert await get("/a") == "[Page 1]\nRenews in May.\n"


async def test_an_unlisted_host_is_never_reached(site, unlisted, get):
    site.pages["/a"] = (302, {"Location": "/b"}, b"")
    site.pages["/b"] = (307, {"Location": f"http://{unlisted.host}/"}, b"")
    for url in ("/a", f"http://{unlisted.host}/", f"http://{site.host}@{unlisted.host}/", f"ftp://{site.host}/"):
        with pytest.raises(ToolRefused, match="not allowed"):
            await get(url)
    assert (site.seen, unlisted.seen) == (["/a", "/b"], [])


async def test_a_key_is_not_sent(site, get):
    with pytest.raises(ToolRefused):
        await get("/?q=sk%2Dmade-up-key")
    assert site.seen == []


@pytest.mark.parametrize(
    ("entry", "allowed", "refused"),
    [
        ("a.test", ["https://A.test./x", "http://a.test:81"], ["http://b.a.test", "http://a.test.b.test"]),
        ("*.a.test", ["http://b.a.test", "http://c.b.a.test:81"], ["http://a.test", "http://ba.test"]),
        ("a.test:443", ["https://a.test"], ["http://a.test", "https://a.test:4443"]),
        ("[::1]:81", ["http://[::1]:81"], ["http://[::1]"]),
    ],
)
def test_how_hosts_match(entry, allowed, refused):
    assert [url for url in allowed + refused if is_listed(httpx2.URL(url), [entry])] == allowed


@pytest.mark.parametrize("entry", ["*:80", "https://a.test", "a.test/docs", "*a.test", ""])
def test_a_host_must_be_a_host(entry):
    with pytest.raises(ValidationError, match="not a host"):
        HttpSettings(hosts=[entry])


@pytest.mark.parametrize("coding", ["identity", "gzip"])
async def test_a_download_is_bounded(site, get, coding):
    body = b"x" * 10_000_000
    site.pages["/"] = (200, {"Content-Encoding": coding}, gzip.compress(body) if coding == "gzip" else body)
    assert await get("/") == "x" * 2_000_000 + "\n[Only the first 2,000,000 bytes were read.]"


async def test_failures_are_tool_errors(site, get):
    site.pages["/loop"] = (302, {"Location": "/loop"}, b"")
    site.pages["/broken"] = (200, {"Content-Encoding": "gzip"}, b"not gzip")
    for url, complaint in [("/x", "HTTP 404"), ("/loop", "redirects"), ("/broken", "failed"), ("/\0", "failed")]:
        with pytest.raises(ToolError, match=complaint):
            await get(url)
