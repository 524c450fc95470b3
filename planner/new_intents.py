"""Turns what the planner asks for into intents, or refuses the whole request."""

from __future__ import annotations

import graphlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from budgets.amounts import Budget
from budgets.ledger import DEFAULT_ROLE
from planner.board import Board, Intent
from planner.roles import Role
from workers.agent.attachments import MOST_FILES, split_files
from workers.models.messages import Json
from workers.tools.base import ToolError

MOST_INTENTS = 100_000
MOST_DEPENDENCIES = 1_000_000
MOST_LABELS = 20


@dataclass(frozen=True, slots=True)
class Additions:
    """The outcome of a request for intents."""

    new: list[Intent] = field(default_factory=list)  # numbered on from the board's last
    copied: list[Intent] = field(default_factory=list)  # those on the board that were asked for again

    def summary(self) -> str:
        skipped = f" Skipped, since the same work is there already: {_labels(self.copied)}." if self.copied else ""
        return f"Added: {_labels(self.new) or 'nothing'}.{skipped}"


def _labels(intents: Sequence[Intent]) -> str:
    if len(intents) > MOST_LABELS:
        return f"{len(intents)} intents, {intents[0].label} to {intents[-1].label}"
    return ", ".join(intent.label for intent in intents)


def new_intents(board: Board, roles: Mapping[str, Role], requests: Sequence[Json]) -> Additions:
    """Check and expand the requests, whose `files` are paths by now. Copies of unfinished work are left out."""
    asked = {request["name"]: index for index, request in enumerate(requests) if request.get("name")}
    if len(asked) < sum(bool(request.get("name")) for request in requests):
        raise _refusal("two of these intents have the same name")
    earlier = _Earlier(board)
    references = [[str(name).strip() for name in request.get("depends_on") or ()] for request in requests]
    sorter = {index: [asked[name] for name in names if name in asked] for index, names in enumerate(references)}
    try:
        order = list(graphlib.TopologicalSorter(sorter).static_order())
    except graphlib.CycleError:
        raise _refusal("these intents depend on each other in a circle") from None

    serving: dict[int, list[Intent]] = {}  # for each request, the intents that do its work, new or not
    needs: dict[Intent, list[Intent]] = {}  # for each new intent, those that it depends on
    for index in order:
        needed = [
            intent
            for name in dict.fromkeys(references[index])
            for intent in (serving[asked[name]] if name in asked else earlier.find(name))
        ]
        wanted = _expand(requests[index], roles, earlier)
        if (
            len(board.intents) + len(needs) + len(wanted) > MOST_INTENTS
            or len(needed) * len(wanted) > MOST_DEPENDENCIES
        ):
            raise _refusal(f"a task can have at most {MOST_INTENTS} intents and {MOST_DEPENDENCIES} dependencies")
        serving[index] = earlier.unless_copies(wanted, needed)
        needs |= {intent: needed for intent, kept in zip(wanted, serving[index], strict=True) if intent is kept}

    in_order = list(dict.fromkeys(intent for index in sorted(serving) for intent in serving[index]))
    new = [intent for intent in in_order if intent in needs]
    for number, intent in enumerate(new, len(board.intents) + 1):
        intent.number, intent.id = number, board.intent_id(number)
    for intent in new:
        intent.depends_on = tuple(dict.fromkeys(other.number for other in needs[intent]))
    return Additions(new, list(earlier.copied))


class _Earlier:
    """Finds the intents that came before a request: by id, by name, and as the originals of a copy."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self.exist = bool(board.intents)
        self._named: dict[str, list[Intent]] = {}
        for intent in board.intents:
            if intent.name:
                self._named[intent.name] = [intent]
                if intent.name.endswith("]"):  # "read" stands for all of read[1], read[2] and so on
                    self._named.setdefault(intent.name.rpartition("[")[0], []).append(intent)
        self._alike = {_work(intent): intent for intent in board.intents if intent.status != "failed"}
        self._needs: dict[Intent, Sequence[Intent]] = {}
        self.copied: dict[Intent, None] = {}

    def find(self, reference: str) -> list[Intent]:
        digits = reference.removeprefix(f"{self._board.journal.task_id}-").removeprefix("i")
        if reference in self._named:
            return self._named[reference]
        if digits.isdecimal() and len(digits) < 10 and 0 < int(digits) <= len(self._board.intents):
            return [self._board.intents[int(digits) - 1]]
        raise _refusal(f"{reference[:80]!r} is neither an existing intent's id nor a name given here")

    def is_users_check(self, intent: Intent) -> bool:
        """Whether it continues work that the task file gave a check, which the planner may not replace."""
        while intent.continues:
            intent = self._board.intents[intent.continues - 1]
        return intent.seed is not None and bool(intent.check)

    def unless_copies(self, wanted: list[Intent], needed: Sequence[Intent]) -> list[Intent]:
        """Put its original in place of each copy. A split that is still under way is not begun again in any part."""
        originals = [self._original(intent, needed) for intent in wanted]
        if any(original and original.status in ("queued", "running") for original in originals):
            wanted = [original or intent for intent, original in zip(wanted, originals, strict=True)]
            self.copied |= dict.fromkeys(filter(None, originals))
        for intent in wanted:
            if not intent.number:
                self._alike[_work(intent)] = intent
                self._needs.setdefault(intent, needed)
        return wanted

    def _original(self, intent: Intent, needed: Sequence[Intent]) -> Intent | None:
        """The same words are other work if they are to be applied to other results."""
        if (original := self._alike.get(_work(intent))) is None:
            return None
        shown = self._needs.get(original) or [self._board.intents[number - 1] for number in original.depends_on]
        return original if set(needed) <= set(shown) else None


def _work(intent: Intent) -> object:
    return intent.description.strip(), intent.role, frozenset(intent.files), intent.continues


def _expand(request: Json, roles: Mapping[str, Role], earlier: _Earlier) -> list[Intent]:
    """The request's intents, not yet numbered: one, or one for each group of its files."""
    if not request["description"].strip():
        raise _refusal("an intent has an empty description")
    intent = Intent(0, "", request["description"], DEFAULT_ROLE, request.get("name") or None)
    if request.get("continues") and earlier.exist:  # some models fill it in even when there is nothing to continue
        *others, before = earlier.find(str(request["continues"]).strip())
        if others or before.status in ("queued", "running"):
            raise _refusal("`continues` must name one intent that has ended")
        intent.continues, intent.output_schema = before.number, before.output_schema
        intent.role, intent.files, intent.check = before.role, before.files, before.check
    intent.role = request.get("role") or intent.role
    if len(alike := [role for role in roles if role.casefold() == intent.role.casefold()]) == 1:
        intent.role = alike[0]
    if intent.role not in roles:
        raise _refusal(f"there is no role {intent.role[:80]!r}. Use {', '.join(roles)}")
    if check := (request.get("check") or "").strip():
        if "shell" not in roles[intent.role].tools:
            raise _refusal(f"the role {intent.role} has no shell, so it cannot be given a check")
        if not earlier.is_users_check(intent):
            intent.check = check
    intent.priority = max(min(int(request.get("priority") or 0), 10**6), -(10**6))
    intent.budget = _budget(request.get("budget") or {})

    groups = split_files(request.get("files") or intent.files, int(request.get("split") or 0))
    if groups[0] and not roles[intent.role].takes_files:
        raise _refusal(f"the role {intent.role} may not read the workspace, so it cannot be given files")
    if len(groups[0]) > MOST_FILES:
        raise _refusal(f"an intent can have at most {MOST_FILES} files. Give a smaller `split`")
    numbered = intent.name and len(groups) > 1
    return [
        replace(intent, files=files, name=f"{intent.name}[{position}]" if numbered else intent.name)
        for position, files in enumerate(groups, 1)
    ]


def _budget(asked: Json) -> Budget | None:
    tokens, turns, usd = (
        value if 0 < (value := asked.get(name) or 0) < 10**9 else 0 for name in ("tokens", "turns", "usd")
    )
    budget = Budget(int(tokens) or None, int(turns) or None, usd or None)
    return None if budget.unlimited else budget


def _refusal(reason: str) -> ToolError:
    return ToolError(f"Nothing was added: {reason}.")
