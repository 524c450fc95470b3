"""The text of an e-mail: who wrote to whom, what was said, and the names of its attachments."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from email import message_from_bytes, policy
from email.message import EmailMessage
from typing import cast

from workers.documents.decoding import Unreadable, decode_declared
from workers.documents.extraction import COMPOUND_FILE
from workers.documents.web_page import html_to_text

_HEADERS = ("From", "To", "Cc", "Bcc", "Date", "Subject")
_SEALED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")
_ENCODED = re.compile(r"^(?:[A-Za-z0-9+/=]{60,}\n){10,}", re.MULTILINE)  # base64, in a bounce or a broken message
_FORMATTED = re.compile(r"~~[^~\n]+~~|[⁰¹²³⁴-⁹₀-₉]|\^\(|^\|[^\d\n]*\d.*\|$", re.MULTILINE)  # or a row of figures
_SENDER_PROPERTIES = (0x0C1A, 0x5D01)  # its name and its address


def read(data: bytes, name: str) -> Iterator[str]:
    if data.startswith(COMPOUND_FILE):
        return _outlook(data)
    message = message_from_bytes(data.removeprefix(codecs.BOM_UTF8).lstrip(), policy=policy.default)
    if message.get_content_type() in _SEALED:
        raise Unreadable(f"{name} is encrypted or sealed. Open it in a mail program, and save its text")
    return _message(message, name)


def _message(message: EmailMessage, name: str) -> Iterator[str]:
    for header, value in message.raw_items():
        if header.title() in _HEADERS:
            yield _header(header.title(), value)
    yield from _content(message, name)


def _header(name: str, value: object) -> str:
    """Parsed as free text, since real addresses and dates often break the rules."""
    return f"{name}: {' '.join(policy.default.header_factory('Subject', ' '.join(str(value).split())).split())}"


def _content(part: EmailMessage, name: str) -> Iterator[str]:
    kind = part.get_content_type()
    parts = cast(list[EmailMessage], part.get_payload()) if part.is_multipart() else []
    if kind == "multipart/alternative" and parts:
        versions = ["\n".join(_content(each, name)) for each in parts]
        chosen = _best(versions)
        named = (line for version in versions for line in version.split("\n") if line.startswith("[Attachment"))
        yield "\n".join([chosen, *(line for line in named if line not in chosen)])
    elif kind == "message/rfc822" and parts:
        yield "[Attached message]"
        yield from _message(parts[0], name)
    elif parts and part.get_content_maintype() == "multipart":
        for each in parts:
            yield from _content(each, name)
    elif part.get_filename() or part.is_attachment() or not kind.startswith(("text/", "multipart/")):
        yield _attachment(part.get_filename() or kind)
    elif isinstance(content := part.get_payload(decode=True), bytes):
        text = decode_declared(content, name, part.get_content_charset())
        yield (
            "\n"
            + _ENCODED.sub("[Encoded data, not read]\n", html_to_text(text) if kind == "text/html" else text).strip()
        )


def _best(versions: list[str]) -> str:
    """The plain version is the leaner, but it may only point to the other, and it loses formatting."""
    most = max(map(_words, versions), default=0)
    whole = [version for version in versions if 2 * _words(version) >= most]
    return max(whole, key=lambda version: len(_FORMATTED.findall(version)), default="")


def _words(text: str) -> int:
    return sum(word.isalpha() for word in text.split())


def _attachment(name: str) -> str:
    return f"[Attachment, not read: {' '.join(name.split())}]"


def _outlook(data: bytes) -> Iterator[str]:
    from oxmsg import Message

    message = Message.load(data)
    headers = {key.title(): value for key, value in message.message_headers.items()}
    # A message that was never sent over the internet has no such headers.
    own = {
        "From": " ".join(filter(None, map(message.properties.str_prop_value, _SENDER_PROPERTIES))) or message.sender,
        "To": ", ".join(f"{each.name} <{each.email_address}>" for each in message.recipients),
        "Date": message.sent_date,
        "Subject": message.subject,
    }
    yield from (_header(key, value) for key in _HEADERS if (value := headers.get(key) or own.get(key)))
    body = (
        _best([*filter(None, [message.body, html_to_text(message.html_body or "")])])
        or "[The body is in a form that cannot be read.]"
    )
    yield "\n" + body.replace("\r\n", "\n").strip()
    yield from (_attachment(each.file_name or "with no name") for each in message.attachments)
