"""The http_get tool."""

from __future__ import annotations

import codecs
import ssl
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from urllib.parse import unquote

import httpx2
import trio

from budgets.errors import ConfigError
from workers.decoding import Unreadable
from workers.file_text import file_text
from workers.messages import Json
from workers.tools.base import Effect, Tool, ToolError, ToolRefused, tool_spec
from workers.tools.scope import ToolScope

_MOST_BYTES = 2_000_000  # as sent, and again as decompressed
_MOST_REDIRECTS = 10
_ERROR_CHARS = 1000
_PORTS = {"http": 80, "https": 443}
_HEADERS = {"User-Agent": "orchestrate", "Accept-Encoding": "gzip"}


def http_get(scope: ToolScope) -> Tool:
    if not scope.http.hosts:
        raise ConfigError("http_get needs the hosts that it may reach, such as `http: {hosts: [example.com]}`.")
    hosts = ", ".join(scope.http.hosts)

    async def run(arguments: Json) -> str:
        try:
            return await _get(httpx2.URL(arguments["url"]), scope)
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError, zlib.error) as error:
            raise ToolError(f"The request failed: {str(error) or type(error).__name__}") from None

    spec = tool_spec("http_get", f"Fetch a URL as text. Hosts: {hosts}", {"url": "string"})
    return Tool(spec, run, frozenset({Effect.NETWORK}), repeatable=True, preconditions=(f"reaches only {hosts}",))


def is_listed(url: httpx2.URL, hosts: Sequence[str]) -> bool:
    if url.scheme not in _PORTS:
        return False
    host = url.raw_host.decode("ascii").lower().removesuffix(".")
    port = _PORTS[url.scheme] if url.port is None else url.port
    names = {f"[{host}]"} if ":" in host else {host, url.host}
    spellings = {*names, *(f"{name}:{port}" for name in names)}
    return port < 65536 and any(
        spelling.endswith(entry[1:]) if entry.startswith("*.") else spelling == entry
        for entry in hosts
        for spelling in spellings
    )


def http_client(url: httpx2.URL, headers: dict[str, str]) -> httpx2.AsyncClient:
    """Make a client with no deadline of its own, which uses the environment's proxy for all but this machine."""
    remote = url.host not in ("localhost", "127.0.0.1", "::1")
    return httpx2.AsyncClient(headers=headers, timeout=None, verify=_certificates(), trust_env=remote)


@cache
def _certificates() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


async def _get(url: httpx2.URL, scope: ToolScope) -> str:
    for redirects in range(_MOST_REDIRECTS + 1):
        if not is_listed(url, scope.http.hosts):
            what = f"It redirects to {url}, which" if redirects else str(url)
            raise ToolRefused(f"{what} is not allowed. Use http(s):// and one of: {', '.join(scope.http.hosts)}")
        if scope.redact(plain := unquote(str(url))) != plain:
            raise ToolRefused("The URL contains an API key.")
        async with http_client(url, _HEADERS) as client, client.stream("GET", url) as response:
            if response.next_request:
                url = response.next_request.url
                continue
            body, cut = await _download(response)
        text = await trio.to_thread.run_sync(_readable, body, response, abandon_on_cancel=True)
        if not response.is_success:
            raise ToolError(f"HTTP {response.status_code} from {url}\n{text[:_ERROR_CHARS]}".strip())
        moved = f"[Redirected to {url}]\n" if redirects else ""
        end = f"\n[Only the first {_MOST_BYTES:,} bytes were read.]" if cut else ""
        return moved + (text or "[The page has no text.]") + end
    raise ToolError(f"More than {_MOST_REDIRECTS} redirects.")


async def _download(response: httpx2.Response) -> tuple[bytes, bool]:
    """Return the body and whether it was cut. It is inflated here, since the client would do so without a limit."""
    coding = response.headers.get("content-encoding", "").lower()
    if coding not in ("", "identity", "gzip", "x-gzip", "deflate"):
        raise ToolError(f"The server sent the page in {coding}, which was not asked for and cannot be read.")
    inflater = None if coding in ("", "identity") else zlib.decompressobj(zlib.MAX_WBITS | 32)
    body, received = bytearray(), 0
    async for chunk in response.aiter_raw():
        received += len(chunk)
        body += inflater.decompress(chunk, _MOST_BYTES + 1 - len(body)) if inflater else chunk
        if max(received, len(body)) > _MOST_BYTES:
            return bytes(body[:_MOST_BYTES]), True
    return bytes(body), False


def _readable(body: bytes, response: httpx2.Response) -> str:
    from workers.tools.html_text import declared_encoding, html_to_text

    kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    try:
        text = file_text(body, "The body")
    except Unreadable as error:
        return f"[{error}. Its type is {kind or 'not given'}.]"
    is_page = "html" in kind or (not kind and body.lstrip()[:14].lower().startswith((b"<!doctype html", b"<html")))
    if charset := response.charset_encoding or (is_page and declared_encoding(body)):
        with suppress(LookupError, ValueError):
            text = body.removeprefix(codecs.BOM_UTF8).decode(charset, "replace")
    return html_to_text(text, str(response.url)) if is_page and text else text
