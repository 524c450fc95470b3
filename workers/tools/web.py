"""The http_get tool."""

from __future__ import annotations

import codecs
import zlib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from urllib.parse import unquote

import httpx2
import trio

from budgets.errors import ConfigError
from workers.documents.decoding import Unreadable, decode
from workers.documents.extraction import COMPOUND_FILE, document_text, is_document
from workers.models.http.certificates import ssl_context
from workers.models.messages import Json
from workers.tools.base import Effect, Tool, ToolError, ToolRefused, tool_spec
from workers.tools.public_web import public_addresses, refuse_proxy
from workers.tools.scope import ToolScope
from workers.tools.settings import PUBLIC_WEB

_MOST_BYTES = 2_000_000  # as sent, and again as decompressed
_MOST_DOCUMENT_BYTES = 30_000_000  # a part of a document cannot be read
_OFFICE_SIGNATURES = (b"PK\x03\x04", COMPOUND_FILE, b"{\\rtf")
_CONNECT_SECONDS = 10.0  # for each of a public host's addresses
_MOST_REDIRECTS = 10
_ERROR_CHARS = 1000
_PORTS = {"http": 80, "https": 443}
_HEADERS = {"User-Agent": "orchestrate", "Accept-Encoding": "gzip"}


def http_get(scope: ToolScope) -> Tool:
    if not scope.http.hosts:
        raise ConfigError("http_get needs the hosts that it may reach, such as `http: {hosts: [example.com]}`.")
    names = scope.http.hosts
    if PUBLIC_WEB in names:
        refuse_proxy(scope.env)
    ssl_context()  # so that certificates that cannot be read are refused before any spend
    hosts = ", ".join("the public web" if name == PUBLIC_WEB else name for name in names)

    async def run(arguments: Json) -> str:
        try:
            return await _get(httpx2.URL(arguments["url"]), scope)
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError, zlib.error) as error:
            raise ToolError(f"The request failed: {str(error) or type(error).__name__}") from None

    spec = tool_spec("http_get", f"Fetch a page or document as text. Hosts: {hosts}", {"url": "string"})
    return Tool(spec, run, frozenset({Effect.NETWORK}), repeatable=True, preconditions=(f"reaches only {hosts}",))


def is_listed(url: httpx2.URL, hosts: Sequence[str]) -> bool:
    if not _is_web_address(url):
        return False
    host = url.raw_host.decode("ascii").lower().removesuffix(".")
    port = _PORTS[url.scheme] if url.port is None else url.port
    names = {f"[{host}]"} if ":" in host else {host, url.host}
    spellings = {*names, *(f"{name}:{port}" for name in names)}
    return any(
        spelling.endswith(entry[1:]) if entry.startswith("*.") else spelling == entry
        for entry in hosts
        for spelling in spellings
    )


def _is_web_address(url: httpx2.URL) -> bool:
    return url.scheme in _PORTS and bool(url.host) and 0 <= (url.port or 0) < 65536


def http_client(url: httpx2.URL, headers: dict[str, str]) -> httpx2.AsyncClient:
    """Make a client with no deadline of its own, which uses the environment's proxy for all but this machine."""
    remote = url.host not in ("localhost", "127.0.0.1", "::1")
    return httpx2.AsyncClient(headers=headers, timeout=None, verify=ssl_context(), trust_env=remote)


async def _get(url: httpx2.URL, scope: ToolScope) -> str:
    for redirects in range(_MOST_REDIRECTS + 1):
        listed = is_listed(url, scope.http.hosts)
        if not listed and not (PUBLIC_WEB in scope.http.hosts and _is_web_address(url)):
            what = f"It redirects to {url}, which" if redirects else str(url)
            raise ToolRefused(f"{what} is not allowed. Use http(s):// and one of: {', '.join(scope.http.hosts)}")
        if scope.redact(plain := unquote(str(url))) != plain:
            raise ToolRefused("The URL contains an API key.")
        async with _open_listed(url) if listed else _open_public(url) as response:
            if response.has_redirect_location:
                url = url.join(response.headers["location"])
                continue
            body, cut = await _download(response)
        text = await trio.to_thread.run_sync(_readable, body, response, url, abandon_on_cancel=True)
        if not response.is_success:
            raise ToolError(f"HTTP {response.status_code} from {url}\n{text[:_ERROR_CHARS]}".strip())
        moved = f"[Redirected to {url}]\n" if redirects else ""
        end = f"\n[Only the first {_MOST_BYTES:,} bytes were read.]" if cut else ""
        return moved + (text or "[The page has no text.]") + end
    raise ToolError(f"More than {_MOST_REDIRECTS} redirects.")


@asynccontextmanager
async def _open_listed(url: httpx2.URL) -> AsyncIterator[httpx2.Response]:
    async with http_client(url, _HEADERS) as client, client.stream("GET", url) as response:
        yield response


@asynccontextmanager
async def _open_public(url: httpx2.URL) -> AsyncIterator[httpx2.Response]:
    """Connect to an address that has been checked. A second look-up of the name could give another."""
    host = url.raw_host.decode("ascii")
    addresses = await public_addresses(host)
    headers = _HEADERS | {"Host": url.netloc.decode("ascii")}
    timeout = httpx2.Timeout(None, connect=_CONNECT_SECONDS)
    async with httpx2.AsyncClient(headers=headers, timeout=timeout, verify=ssl_context(), trust_env=False) as client:
        for address in addresses:
            # The certificate is still checked against the name.
            request = client.build_request("GET", url.copy_with(host=address), extensions={"sni_hostname": host})
            try:
                response = await client.send(request, stream=True)
            except (httpx2.ConnectError, httpx2.ConnectTimeout):
                if address == addresses[-1]:
                    raise
            else:
                yield response  # which closes with the client
                return


async def _download(response: httpx2.Response) -> tuple[bytes, bool]:
    """Return the body and whether it was cut. It is inflated here, so that the bytes as sent are limited too."""
    coding = response.headers.get("content-encoding", "").lower()
    if coding not in ("", "identity", "gzip", "x-gzip", "deflate"):
        raise ToolError(f"The server sent the page in {coding}, which was not asked for and cannot be read.")
    inflater = None if coding in ("", "identity") else zlib.decompressobj(zlib.MAX_WBITS | 32)
    body, received = bytearray(), 0
    async for chunk in response.aiter_raw():
        received += len(chunk)
        body += inflater.decompress(chunk, _MOST_DOCUMENT_BYTES + 1 - len(body)) if inflater else chunk
        if not _reader(body, response) and max(received, len(body)) > _MOST_BYTES:
            return bytes(body[:_MOST_BYTES]), True
        if max(received, len(body)) > _MOST_DOCUMENT_BYTES:
            raise ToolError(f"The file is larger than the limit of {_MOST_DOCUMENT_BYTES // 10**6} MB.")
    return bytes(body), False


def _reader(body: bytes | bytearray, response: httpx2.Response) -> str | None:
    """The module that reads a document, if the body is one. Addresses and stated types often do not say."""
    if is_document("", bytes(body[:8])):
        return "pdf"
    if body.startswith(_OFFICE_SIGNATURES):
        return "office"
    is_mail = response.headers.get("content-type", "").startswith("message/") or response.url.path.endswith(".eml")
    return "mail" if is_mail and response.is_success and not body.startswith(b"<") else None


def _readable(body: bytes, response: httpx2.Response, url: httpx2.URL) -> str:
    from workers.documents.web_page import declared_encoding, html_to_text

    kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    try:
        if reader := _reader(body, response):
            return document_text(body, "The PDF" if reader == "pdf" else "The file", reader)
        text = decode(body, f"The body ({kind})" if kind else "The body")
    except Unreadable as error:
        return f"[{error}.]"
    is_page = "html" in kind or (not kind and body.lstrip()[:14].lower().startswith((b"<!doctype html", b"<html")))
    if charset := response.charset_encoding or (is_page and declared_encoding(body)):
        with suppress(LookupError, ValueError):
            text = body.removeprefix(codecs.BOM_UTF8).decode(charset, "replace")
    return html_to_text(text, str(url)) if is_page and text else text
