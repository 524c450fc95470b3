"""The answer that code builds from the board, at no cost, and what it adds to a model's answer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from planner.board import Intent
from planner.board_text import entry_of, files_of
from workers.runtime.records import Note
from workers.runtime.stopping import IntentStop

DESCRIPTION_CHARS = 100
_LINES_AT_ONCE = 1000
STORED_CHARS = 2_000_000
ABRIDGED = "\n\nThe rest is left out of this copy. The table `intents` has every result."


@dataclass(frozen=True, slots=True)
class Answer:
    """The planner's answer, and what may be missing from it."""

    text: str
    cut_off: bool = False
    shortened: int = 0  # entries of the board that the model saw only in part
    omitted: int = 0


def undone(intents: Sequence[Intent]) -> list[Intent]:
    """Intents that did not finish, less those whose work another one has taken over and those of an earlier task."""
    continued = {intent.continues for intent in intents}
    own = (intent for intent in intents if intent.stop_reason != IntentStop.EARLIER_TASK)
    return [intent for intent in own if intent.status != "done" and intent.number not in continued]


def undone_line(intents: Sequence[Intent]) -> str:
    left = undone(intents)
    counts = ", ".join(f"{count} {status}" for status, count in Counter(intent.status for intent in left).items())
    return f"Left undone: {len(left)} of {len(intents)} intents ({counts})." if left else ""


def board_answer(intents: Sequence[Intent], notes: Sequence[Note]) -> str:
    """Everything that the workers wrote back, whole."""
    sections = {
        "Findings": (entry_of(note).text() for note in notes if note.kind == "finding"),
        "Facts": (entry_of(note).text() for note in notes if note.kind == "fact"),
        "Artifacts": (f"- {note.title}:\n{note.text}" for note in notes if note.kind == "artifact"),
        "Results": (_result_line(intent) for intent in intents if intent.result and not _is_folded(intent, intents)),
    }
    text = ""  # grown in place: for a large table, a list of its lines would take twice its size
    for heading, lines in sections.items():
        opening = f"\n\n{heading}:" if text else f"{heading}:"
        for first in lines:  # in a `while`, Python 3.11 would copy it each time
            text += "\n".join([opening, first, *islice(lines, _LINES_AT_ONCE)])
            opening = ""
    text = text or "No worker wrote anything back."
    if left := undone_line(intents):
        text += f"\n\n{left}"
    return text


def abridged(answer: str) -> str:
    """What is stored of a board's answer. The board has its own rows, and storing a text takes ten times its size."""
    return answer if len(answer) <= STORED_CHARS else answer[: STORED_CHARS // 20].rpartition("\n")[0] + ABRIDGED


def sole_answer(intent: Intent) -> str:
    """The answer of a task that is one run of an outside agent: what it said, with no headings around it."""
    texts = [intent.learned, *(note.text for note in intent.notes if intent.status != "done")]
    return "\n\n".join(filter(None, texts)) or ("" if intent.status == "done" else "The agent wrote nothing back.")


def with_caveats(answer: Answer, intents: Sequence[Intent], notes: Sequence[Note]) -> str:
    blocks = [answer.text.strip()]
    if answer.shortened or answer.omitted:
        blocks.append(
            f"This answer did not see everything: to fit, {answer.omitted} entries of the board were left out and "
            f"{answer.shortened} shortened. `orchestrate show` has them all."
        )
    if answer.cut_off:
        blocks += ["The answer was cut off at its output cap. This is the whole board:", board_answer(intents, notes)]
    return "\n\n".join(filter(None, blocks))


def _result_line(intent: Intent) -> str:
    item, about = intent.item, " ".join(intent.description[:400].split())
    if isinstance(item, str):
        about = item
    elif isinstance(item, dict) and len(about) > DESCRIPTION_CHARS:  # the rows' descriptions all start alike
        about = " ".join(", ".join(str(cell) for cell in item.values() if cell not in ("", None))[:400].split())
    about = about if len(about) <= DESCRIPTION_CHARS else about[: DESCRIPTION_CHARS - 3] + "..."
    status = "" if intent.status == "done" else f" [{intent.status}]"
    return f"- {intent.label}{status} ({about}{files_of(intent)}): {intent.result}"


def _is_folded(intent: Intent, intents: Sequence[Intent]) -> bool:
    """Whether it is a part of a summary that is done, and so has nothing to add."""
    return intent.part_of is not None and intent.status == intents[intent.part_of - 1].status == "done"
