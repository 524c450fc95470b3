"""The digests by which `--reuse` knows that an intent asks for the same as an earlier one."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from copy import copy
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from planner.board import Intent
from workers.documents.extraction import MAX_DOCUMENT_BYTES
from workers.models.messages import Json
from workers.models.settings import ModelSettings
from workers.tools.excerpts import FileExcerpt

# Settings that decide what an answer costs or how it is fetched, and not what it says. Any other counts.
_MODEL_PLUMBING = {
    *("base_url", "api_key_env", "headers", "price", "tier"),
    *("timeout", "patience", "rate_limit", "fallback", "image_tokens"),
}
_WORKER_PLUMBING = {"concurrency", "max_turns", "context", "budget", "description", "tree"}


class ReuseKey(NamedTuple):
    """An intent's two digests. `intents.reuse_key` has them with a dot between."""

    request: str  # of the model, the prompt, the schema and the input
    item: str  # of the row or the files alone. Empty for an intent that has none

    def __str__(self) -> str:
        return f"{self.request}.{self.item}"

    @classmethod
    def parse(cls, text: str) -> ReuseKey:
        return cls(*text.split("."))


class KeyMaker:
    """Makes the keys of one task's intents.

    It works from the task as it is stored, so it also serves for a task that was stored without keys. Our own words
    in a prompt are no part of a key: they change between releases, and the user's request does not.
    """

    def __init__(self, spec: Json, workspace: Path | None) -> None:
        """With no `workspace`, the files are taken to have changed."""
        self._spec, self._file, self._workspace = spec, spec["task"]["file"], workspace
        self._entry = cache(self._describe_entry)
        self._content = cache(self._digest_file)

    def keys(self, intents: Sequence[Intent], among: Sequence[Intent] = ()) -> Iterator[ReuseKey]:
        """Yield a key for each of the intents that the task file seeded. If they are only some, `among` has all."""

        @cache
        def needed(numbers: tuple[int, ...]) -> ReuseKey:
            # Those that it waits for need only their own keys here, since a result is reused only if theirs are too.
            own = (self._own_key((among or intents)[number - 1]) for number in numbers)
            return ReuseKey(*map(_digest, zip(*own, strict=True)))

        for intent in intents:
            key = self._own_key(intent)
            yield _joined(key, needed(intent.depends_on)) if intent.depends_on else key

    def key_now(self, intent: Intent, among: Sequence[Intent]) -> ReuseKey:
        """One intent's key, from its files as they are at this moment."""
        fresh = copy(self)
        fresh._content = cache(self._digest_file)
        return next(fresh.keys([intent], among))

    def _own_key(self, intent: Intent) -> ReuseKey:
        assert intent.seed is not None
        setup, place, has_items = self._entry(intent.seed, intent.role)
        files = [(path, self._content(path), self._file.get("encoding")) for path in intent.files]
        request = _digest([setup, intent.description, files])
        if not has_items:
            return ReuseKey(request, "")
        # A line of JSON Lines may be a bare text too, and then there is no such file.
        content = self._content(intent.item) if isinstance(intent.item, str) else None
        return ReuseKey(request, _digest([place, intent.item, content, files]))

    def _describe_entry(self, seed: int, role: str) -> tuple[str, object, bool]:
        """Return the digest of all that an entry's intents share, what tells it from other entries, and its kind."""
        file, settings = self._file, self._settings(role)
        entry = file["intents"][seed]
        model = ModelSettings.model_validate(settings.pop("model", None) or file.get("model") or self._default_model)
        setup = [
            model.model_dump(mode="json", exclude=_MODEL_PLUMBING, exclude_defaults=True),
            settings,
            [file["goal"], file.get("prompt_share"), entry.get("output_schema")],
            [
                [part.get(key) for key in ("text", "fallback", "priority", "pinned")]
                for part in self._spec["task"]["context"]
                if part["to"] is None or not {"workers", role}.isdisjoint(part["to"])
            ],
            [sorted(file.get("tools", {})), sorted(file.get("mcpServers", {})), self._spec["from_python"]],
        ]
        setup += filter(None, [entry.get("check")])
        steps = {other.get("name"): other for other in file["intents"] if other.get("each_result_of")}
        for name in entry.get("depends_on", ()):  # which rows a summary is shown of a later step
            while step := steps.get(name):
                setup.append([name, step.get("where"), name := step["each_result_of"]])
        if entry.get("each_result_of"):
            return _digest(setup), [entry["each_result_of"], entry.get("name") or seed], True
        with_items = [n for n, other in enumerate(file["intents"]) if other.get("for_each") or other.get("split")]
        if seed not in with_items:
            return _digest(setup), None, False
        # Two entries may go over one table, and the results of one must never stand for the other's.
        place = None if len(with_items) == 1 else entry.get("name") or [with_items.index(seed), len(with_items)]
        return _digest(setup), place, True

    @property
    def _default_model(self) -> str:
        return str(self._spec["default_model"] or "local")

    def _settings(self, role: str) -> Json:
        own = {key: value for key, value in self._file.get("roles", {}).get(role, {}).items() if value is not None}
        settings = self._file.get("workers", {}) | own
        return {
            key: value for key, value in settings.items() if key not in _WORKER_PLUMBING and value not in (None, "")
        }

    def _digest_file(self, path: str) -> str | None:
        if self._workspace is None:
            return None
        try:
            file = self._workspace / FileExcerpt.of(path, self._workspace).path
            if not file.is_file():
                return None
            if (status := file.stat()).st_size > MAX_DOCUMENT_BYTES:  # too large to be shown, or to be worth reading
                return f"{status.st_size} {status.st_mtime_ns}"
            with file.open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest()
        except (OSError, ValueError):
            return None


def _joined(own: ReuseKey, needed: ReuseKey) -> ReuseKey:
    return ReuseKey(_digest([own.request, needed.request]), own.item and _digest([own.item, needed.item]))


def _digest(value: Any) -> str:
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=12).hexdigest()
