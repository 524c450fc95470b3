"""The first request of each seeded intent: its size, and for one of them its text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from budgets.amounts import Amount, Usage
from budgets.prompt import compile_prompt
from orchestrator.compile.compiled_task import CompiledTask
from orchestrator.compile.prompts import load_texts
from planner.board import Intent
from workers.agent.agent import build_preamble
from workers.agent.attachments import Attachment, read_attachments
from workers.agent.capabilities import instructions_of
from workers.agent.opening import UNKNOWN_WINDOW, check_parts, file_parts, intent_parts
from workers.conversation.entries import Preamble
from workers.conversation.input_bound import picture_size
from workers.documents.marks import pages_to_see
from workers.models.messages import Json
from workers.tools.viewing import UnreadPage, picture_label, why_blind

SHORTEST_CACHED = 1024  # tokens. Providers cache no shorter prefix


class OpeningSize(NamedTuple):
    """The estimated size of one intent's first request."""

    role: str
    least: Amount  # its input, and one turn
    own_tokens: int  # of its description and its files
    own_chars: int


@dataclass(frozen=True)
class Sample:
    """One intent's first request, as its model will see it."""

    intent: Intent
    system: str
    user: str
    schema: Json | None  # what the server is asked to keep to
    tokens: int


class Openings:
    """Writes and measures first requests with the code that workers use."""

    def __init__(self, compiled: CompiledTask, now: datetime) -> None:
        self._compiled, self._now, self._texts = compiled, now, load_texts()
        self._shared: dict[int | None, int] = {}  # tokens, by the entry of the task file
        self._last_read: tuple[Sequence[str], list[Attachment]] = (), []
        self.unreadable: dict[str, None] = {}  # why, for each attached file that has no text
        self.unseen: dict[UnreadPage, None] = {}  # attached to an intent whose model cannot see
        self.too_long: list[Intent] = []  # for the model's window

    async def measure(self, intent: Intent) -> OpeningSize:
        compiled = self._compiled
        model, estimate = compiled.plans[intent.role].model, compiled.estimators[intent.role]
        is_first = intent.seed not in self._shared
        if is_first:
            parts = intent_parts(compiled.plans[intent.role], self._texts, "", intent.output_schema)
            parts += () if intent.files else check_parts(self._texts, intent.check)
            self._shared[intent.seed] = estimate(
                "".join([self._billed(self._preamble(intent), intent), *(part.text for part in parts)])
            )
        shared, room = self._shared[intent.seed], (model.context_window or UNKNOWN_WINDOW) - model.output_floor
        text = await self._message(intent) if intent.files else intent.description
        own = estimate(text)
        pictures = self._pictures_size(intent) if intent.files else 0
        if shared + own + pictures > room and (model.context_window or intent.files):
            self.too_long.append(intent)
        tokens = min(shared + own + pictures, room) if intent.files else shared + own  # files are cut to fit
        cached = shared if shared >= SHORTEST_CACHED and not is_first else 0
        cost = model.price.cost(Usage(tokens, cache_read_tokens=cached), self._now) if model.price else 0
        own_shown = min(max(tokens - shared, 0), own)
        return OpeningSize(intent.role, Amount(tokens, 1, cost), own_shown, len(text) * own_shown // max(own, 1))

    async def sample(self, intent: Intent) -> Sample:
        preamble, user = self._preamble(intent), await self._message(intent, intent.output_schema)
        tokens = self._compiled.estimators[intent.role](self._billed(preamble, intent) + user)
        tokens += self._pictures_size(intent)
        user = "\n".join([user, *(picture_label(path, page) for path, page in self._pages_seen(intent))])
        return Sample(intent, "\n\n".join(part.text for part in preamble.system), user, preamble.schema, tokens)

    def _pictures_size(self, intent: Intent) -> int:
        """What is held for the pictures of the files that were last read."""
        each = self._compiled.plans[intent.role].model.picture_tokens or 0
        return sum(picture_size(picture_label(path, page), each) for path, page in self._pages_seen(intent))

    def _pages_seen(self, intent: Intent) -> list[tuple[str, int]]:
        model, files = self._compiled.plans[intent.role].model, self._last_read[1]
        pages = [(file.path, page) for file in files for page in pages_to_see(file.text)]
        if intent.role in self._compiled.agents:  # which opens its files by itself
            return []
        if not model.sight:
            self.unseen |= dict.fromkeys(UnreadPage(path, page, why_blind(model)) for path, page in pages)
        return pages if model.sight else []

    def _billed(self, preamble: Preamble, intent: Intent) -> str:
        """A server that does not show the schema to its model does not bill it either. The prompt has it instead."""
        shows_schema = self._compiled.plans[intent.role].model.shows_schema
        return (preamble if shows_schema else Preamble(preamble.system, preamble.tools)).text

    def _preamble(self, intent: Intent) -> Preamble:
        plan = self._compiled.plans[intent.role]
        return build_preamble(plan, self._texts, instructions_of(plan.prompt), intent.output_schema)

    async def _message(self, intent: Intent, schema: Json | None = None) -> str:
        parts = intent_parts(self._compiled.plans[intent.role], self._texts, intent.description, schema)
        parts += check_parts(self._texts, intent.check)
        if self._last_read[0] != intent.files:  # the items of a for_each all have the same
            self._last_read = intent.files, await read_attachments(self._compiled.toolbox.scope, intent.files)
        if files := self._last_read[1]:
            self.unreadable.update(dict.fromkeys(file.error for file in files if file.error))
            parts += file_parts(intent.description, files, max(len(file.text) for file in files), can_recall=False)
        return compile_prompt(parts, estimator=len).text  # with no limit, nothing depends on the estimate
