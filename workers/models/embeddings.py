"""OpenAI's embeddings: the most that a request can cost, and the bill in its reply."""

from __future__ import annotations

from budgets.amounts import Usage
from budgets.bounds import PER_MESSAGE, utf8_size
from workers.models.messages import Json
from workers.models.receipt import Receipt
from workers.models.wire.jsontext import as_object, as_text
from workers.models.wire.protocol import RawReply, ReplyReader, ReportedError

PATH = "/embeddings"
VECTOR_AS_TOKENS = 4096  # the output cap whose limit on a reply's bytes has room for one long vector


def inputs_of(body: Json) -> list[str | list[int]]:
    """The texts to embed, each of which may be given as its tokens. Raises ValueError for anything else."""
    given = body.get("input")
    inputs = [given] if isinstance(given, str) or _is_tokens(given) else given
    if not (isinstance(inputs, list) and inputs and all(isinstance(one, str) or _is_tokens(one) for one in inputs)):
        raise ValueError("`input` must be a text, a list of tokens, or a list of those")
    return inputs


def input_bound(inputs: list[str | list[int]]) -> int:
    return sum(PER_MESSAGE + (utf8_size(one) if isinstance(one, str) else len(one)) for one in inputs)


def _is_tokens(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(type(token) is int for token in value)


class EmbeddingsReader(ReplyReader):
    """Keeps only the usage: the vectors, or a moderation's results, go to whoever asked as they came."""

    _usage: Json | None = None
    _model = ""

    def event(self, event: Json) -> None:
        """Embeddings are never streamed."""

    def whole(self, body: Json) -> None:
        if body.get("error"):
            raise ReportedError(body)
        self._usage, self._model = as_object(body.get("usage")), as_text(body.get("model"))
        self.ended = self.usage_is_final = isinstance(body.get("data", body.get("results")), list)

    def receipt(self) -> Receipt:
        counts = (n for key in ("prompt_tokens", "total_tokens") if type(n := (self._usage or {}).get(key)) is int)
        tokens = max(counts, default=0)
        return Receipt("", Usage(tokens, 0) if tokens > 0 else None, self._usage or None)

    def raw_reply(self) -> RawReply | None:
        _, usage, raw_usage = self.receipt()
        return RawReply("", (), "done", usage, raw_usage, "", self._model) if self.ended else None
