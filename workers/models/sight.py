"""What a model that can see makes of a picture: the most that it bills, and the most that it looks at."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

DETAIL = "high"  # asked for on OpenAI's protocols, where the default can cost twelve times as much
LONGEST_SIDE = 2000  # pixels; Claude refuses more once a request has over 20 pictures
# Of one request: the least that any of the families' servers takes, with room for the text.
MOST_PICTURES = 100
MOST_PICTURE_BYTES = 16_000_000  # in base64


@dataclass(frozen=True, slots=True)
class Sight:
    """One family of models in the `sight` table of config/models.toml."""

    tokens: int  # the most that one picture costs, whatever its size and `detail`
    by_detail: Mapping[str, int] = field(default_factory=dict)  # where a `detail` is known to cost less
    side: int = LONGEST_SIDE
    pixels: int = LONGEST_SIDE**2

    def most_tokens(self, detail: str | None = None) -> int:
        return self.by_detail.get(detail or "auto", self.tokens)
