"""Takes keys out of text before it is stored, printed or sent to a model."""

from __future__ import annotations

from collections.abc import Iterable

SHORTEST_SECRET = 8  # local servers take keys such as "none", and that word must survive in text


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        if len(secret) >= SHORTEST_SECRET:
            text = text.replace(secret, "[redacted]")
    return text
