"""What an intent is shown of the rows that it depends on: a line for each, and counts that code has made."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from os.path import commonprefix

from orchestrator.task.result_fields import choices_of, values_at
from orchestrator.text.terminal import one_line
from orchestrator.text.wording import counted
from planner.board import Intent
from planner.board_text import files_of
from planner.dispatch import knowledge
from workers.models.messages import Json

ABOUT_CHARS = 120


def shared_start(rows: Sequence[Intent]) -> int:
    """The length of the whole words that all their descriptions start with."""
    common = commonprefix([row.description for row in rows])  # noqa: RUF071  # these are texts, not paths
    return common.rfind(" ") + 1 if len(rows) > 1 else 0


def line_of(intent: Intent, start: int) -> str:
    """An intent's notes and result, under its name and its description from `start` on.

    Nothing is taken from the row itself, since a column that the description leaves out may be meant for no model.
    """
    status = "" if intent.status == "done" else f" [{intent.status}]"
    about = one_line(intent.description[start : start + 4 * ABOUT_CHARS], ABOUT_CHARS) + files_of(intent)
    about = "" if intent.part_of else f" ({about})"
    return f"{intent.name or intent.label}{status}{about}: " + "\n".join(knowledge(intent))


def outcomes(rows: Sequence[Intent], skipped: Mapping[str, int]) -> str:
    """How a group's rows ended, such as "30 rows: 29 done, 1 failed"."""
    statuses = Counter({"done": 0, "failed": 0}) + Counter(row.status for row in rows)
    counts = [f"{statuses[status]:,} {status}" for status in dict.fromkeys(("done", "failed", *statuses))]
    counts += (f"{count:,} skipped ({reason})" for reason, count in skipped.items())
    return f"{counted(len(rows) + sum(skipped.values()), 'row')}: {', '.join(counts)}"


def tallies(rows: Sequence[Intent], schema: Json | None) -> Iterator[str]:
    """For each enum or boolean field, how many of the rows that are done have each value."""
    counts = {path: Counter(dict.fromkeys(map(_shown, values), 0)) for path, values in choices_of(schema).items()}
    for row in rows if counts else ():
        if row.status == "done":
            result = json.loads(row.result)
            for path, count in counts.items():
                count.update({_shown(value) for value in values_at(result, path)})
    for path, count in counts.items():
        yield f"{'.'.join(path) or 'result'}: " + ", ".join(f"{value} {n}" for value, n in count.most_common())


def _shown(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
