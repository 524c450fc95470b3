"""Gives a very small model the pages of read_file as JSON."""

from __future__ import annotations

import json
from dataclasses import replace

from workers.messages import Json
from workers.tools.base import Tool
from workers.tools.reading import LINE_NUMBER


def with_json_pages(tool: Tool) -> Tool:
    """Shown plain text, such a model tends to copy it out or to lose the question. Other tools are left as they are."""

    async def run(arguments: Json) -> str:
        lines = LINE_NUMBER.sub("", await tool.run(arguments)).splitlines()
        return json.dumps({"path": arguments.get("path"), "lines": lines}, ensure_ascii=False)

    return replace(tool, run=run) if tool.name == "read_file" else tool
