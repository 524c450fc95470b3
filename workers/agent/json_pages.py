"""Gives a very small model the pages of read_file as JSON, led by the line that is nearest to its intent."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from workers.messages import Json
from workers.tools.base import Tool
from workers.tools.reading import LINE_NUMBER

STEM_CHARS = 5  # words that begin alike for this long count as the same
LONGEST_REPEATED_LINE = 500


def with_json_pages(tool: Tool, intent: str) -> Tool:
    """Shown plain text, such a model tends to copy it out or to lose the question. Other tools are left as they are."""

    async def run(arguments: Json) -> str:
        lines, path = LINE_NUMBER.sub("", await tool.run(arguments)).splitlines(), arguments["path"]
        nearest = nearest_line(lines, intent.replace(path, ""))
        lead = {"most_relevant_line": nearest} if nearest else {}  # first, as the model answers from a page's top
        return json.dumps({"path": path, **lead, "lines": lines}, ensure_ascii=False)

    return replace(tool, run=run) if tool.name == "read_file" else tool


def nearest_line(lines: Sequence[str], text: str) -> str | None:
    """The line that shares the most with `text`, where rare and long words count for more. None if none stands out."""
    wanted = _stems(text)
    shared = [_stems(line) & wanted for line in lines]
    counts = Counter(stem for stems in shared for stem in stems)
    scores = [math.fsum(len(stem) * math.log(1 + len(lines) / counts[stem]) for stem in stems) for stems in shared]
    if len(set(scores)) < 2:
        return None
    line = lines[scores.index(max(scores))]
    return line if len(line) <= LONGEST_REPEATED_LINE else None


def _stems(text: str) -> set[str]:
    return {word[:STEM_CHARS] for word in re.findall(r"\w+", text.casefold())}
