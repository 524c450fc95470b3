"""Asks a model for the log probabilities of its tokens, and reads how likely it found a reply."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from workers.models.base import Model
from workers.models.messages import Json, TokenLogprob
from workers.models.wire.jsontext import as_objects, as_text

_INCLUDED = "message.output_text.logprobs"


def asking_for_logprobs(model: Model) -> Model:
    """The model, set to ask for them where its protocol has them. A server that refuses is then asked without."""
    fields = dict(model.dialect.fields)
    if model.reasoning:  # it has none, or has settled its answer before the tokens that they would weigh
        return model
    if model.wire == "openai-chat":
        fields["logprobs"] = True
    elif model.wire == "openai-responses":
        fields["include"] = [*fields.get("include", ()), _INCLUDED]
    return replace(model, dialect=replace(model.dialect, fields=fields))


def asks_for_logprobs(fields: Mapping[str, Any]) -> bool:
    return bool(fields.get("logprobs")) or _INCLUDED in (fields.get("include") or ())


def without_logprobs(fields: Mapping[str, Any]) -> Json:
    kept = {name: value for name, value in fields.items() if name not in ("logprobs", "top_logprobs", "include")}
    included = [name for name in fields.get("include", ()) if name != _INCLUDED]
    return kept | ({"include": included} if included else {})


def read_logprobs(entries: object) -> list[TokenLogprob]:
    """The tokens of a list in OpenAI's form. One with no usable figure counts as impossible."""
    return [TokenLogprob(as_text(entry.get("token")), _figure(entry.get("logprob"))) for entry in as_objects(entries)]


def probability(tokens: Iterable[TokenLogprob]) -> float:
    """Of all these tokens in a row."""
    return math.exp(sum(token.logprob for token in tokens))


def _figure(value: object) -> float:
    return min(float(value), 0.0) if isinstance(value, int | float) and value > -1e9 else -math.inf
