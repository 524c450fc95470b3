"""A workload that shows what a budget bought: made-up documents, each hiding one code.

A code reaches the answer only if a worker read it, wrote it back, and the planner was shown it. The scripts keep no
state, so they know only what each request shows them.

    survey = Survey(documents=40, per_intent=5)
    survey.write(folder)
    Provider(survey.model)  # or survey.note_taking_model
"""

import random
import re
from dataclasses import dataclass
from functools import cached_property

from tests.support.script import Reply, call, say

_CODE = re.compile(r"CODE-\d{5}-[A-Z]{4}")
_RANGE = re.compile(r"Survey documents (\d+) through (\d+)\.")
_FILE = re.compile(r"page-(\d+)\.txt")
_FILLER = "the crew logged each tide and wind at dawn while a harbour pilot noted cargo berth draft in his ledger"


def codes_in(text):
    return set(_CODE.findall(text or ""))


def assignment(request):
    """The numbers of the documents that a worker was given; empty for the planner."""
    found = None if request.is_planner else _RANGE.search(request.opening)
    return range(int(found[1]), int(found[2]) + 1) if found else range(0)


def codes_paid_for(provider):
    """The codes that billed worker requests held. None of them should be missing from the answer."""
    billed = (entry.request for entry in provider.bill if entry.charge.tokens and not entry.request.is_planner)
    return set().union(*(codes_in(request.text) for request in billed))


def file_name(number):
    return f"page-{number:05}.txt"


@dataclass(frozen=True)
class Survey:
    documents: int = 10
    per_intent: int = 5
    size: int = 3000  # characters in a document, give or take half
    seed: int = 0

    goal = "Each document hides one code. List them all."

    @property
    def descriptions(self):
        starts = range(0, self.documents, self.per_intent)
        return [f"Survey documents {n} through {min(n + self.per_intent, self.documents) - 1}." for n in starts]

    @cached_property
    def codes(self):
        return frozenset(map(self.code, range(self.documents)))

    def code(self, number):
        letters = random.Random(f"{self.seed}/{number}/code").choices("BCDFGHJKLM", k=4)
        return f"CODE-{number:05}-{''.join(letters)}"

    def text(self, number):
        rng, words = random.Random(f"{self.seed}/{number}"), _FILLER.split()
        count = round(self.size * rng.uniform(0.5, 1.5) / (12 * len(_FILLER) / len(words)))
        lines = [" ".join(rng.choices(words, k=12)) for _ in range(count)]
        lines.insert(rng.randint(0, count), self.code(number))
        return "\n".join(lines) + "\n"

    def write(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(self.documents):
            (folder / file_name(number)).write_text(self.text(number))

    def model(self, request):
        return self.planner(request) if request.is_planner else lazy_worker(request)

    def note_taking_model(self, request):
        return self.planner(request) if request.is_planner else note_taking_worker(request)

    def planner(self, request):
        """Hands out the documents once, then waits until it has seen every code or may only finish."""
        seen = codes_in(request.text)
        if "add_intents" not in request.tools or seen >= self.codes:
            return call("finish", answer=_report(seen))
        if seen or _RANGE.search(request.text):
            return say("The workers are not done.")
        return call("add_intents", intents=[{"description": text} for text in self.descriptions])


def lazy_worker(request):
    """Reads one document a turn, and records nothing until it is told to."""
    mine = assignment(request)
    seen = _own(request.text, mine)
    stopped = request.told("[Budget reached]")
    unrecorded = seen - _recorded(request)
    if unrecorded and (stopped or "[Context full]" in request.news):
        return call("record_fact", text=_report(unrecorded))
    # A resumed or continued worker knows from its notes how far it got.
    opened = _FILE.findall("".join(made.arguments for made in request.calls if made.name == "read_file"))
    following = max([mine.start - 1, *map(int, opened), *map(_number, seen)]) + 1
    if following in mine and not stopped:
        return call("read_file", path=file_name(following))
    return say(_report(seen))


def note_taking_worker(request):
    """Records each code, with its source, in the reply that asks for the next document."""
    reply = lazy_worker(request)
    if not any(made.name == "read_file" for made in reply.calls):
        return reply
    fresh = _own("\n".join(request.results), assignment(request)) - _recorded(request)
    notes = (call("record_fact", text=code, source=file_name(_number(code))) for code in sorted(fresh))
    return sum(notes, Reply()) + reply


def _own(text, mine):
    return {code for code in codes_in(text) if _number(code) in mine}


def _recorded(request):
    return codes_in("".join(str(made.args) for made in request.calls if made.name == "record_fact"))


def _number(code):
    return int(code.split("-")[1])


def _report(codes):
    return "Codes: " + (" ".join(sorted(codes)) or "none")
