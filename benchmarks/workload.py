"""The one workload that every contender runs, and the scripted model that plays both planner and workers."""

import random
from dataclasses import dataclass, replace

from tests.support.script import Reply, call, say
from tests.support.survey import Survey, codes_in

WORKER_OUTPUT = 4096
SPLIT = 10  # attached documents to an intent
_ATTACHED = "List the codes in these documents."
# The provider's tokenizer makes 4.8 characters a token of these lines, as real ones do of plain English.
_WORDS = "which party shall renew every lease under these terms when its rent falls due and who must sign a deed"


class Documents(Survey):
    def text(self, number):
        rng, words = random.Random(number), _WORDS.split()
        count = round(self.size * rng.uniform(0.5, 1.5) * len(words) / (13 * len(_WORDS)))
        lines = [" ".join(rng.choices(words, k=13)) for _ in range(count)]
        lines.insert(rng.randint(0, count), self.code(number))
        return "\n".join(lines)


@dataclass(frozen=True)
class Case:
    documents: int
    workers: int
    latency: float = 0.05  # seconds a call
    jitter: float = 0  # the share by which a latency varies either way
    cap: int | None = None  # tokens; with none, the product's budget is on but out of reach
    must_answer: bool = False  # whether a peer's script is to handle the cap by hand
    takes_notes: bool = False
    usd: float | None = None  # a cap in dollars, for the product. A peer is given `cap` in its place
    counting: bool = True  # whether the provider can count a request's tokens beforehand
    reasoning_tokens: int = 0  # billed with each reply
    attached: bool = False  # the planner hands out the documents as `files`, so that no turn is spent fetching one
    tools: bool = True  # whether the product's workers have any

    @property
    def is_capped(self):
        return self.cap is not None or self.usd is not None

    @property
    def survey(self):
        return Documents(self.documents)

    # With no cap, the planner must have room to hand out thousands of intents, and to list all their codes.
    @property
    def planner_output(self):
        return WORKER_OUTPUT if self.is_capped else 200_000

    @property
    def window(self):
        return 128_000 if self.is_capped else 1_000_000

    def model(self):
        survey = self.survey
        usual = survey.note_taking_model if self.takes_notes else survey.model

        def reply(request):
            if "delegate" in request.tools:  # a peer's planner, which is called again when all its workers are back
                if request.results:
                    return _codes_seen(request)
                return Reply(calls=tuple(call("delegate", description=text).calls[0] for text in survey.descriptions))
            wanted = usual(request)
            # A peer's worker has no tool for notes, so it reports in words.
            return wanted if all(made.name in request.tools for made in wanted.calls) else _codes_seen(request)

        def with_files(request):
            if not request.is_planner:
                return _codes_seen(request)
            if "add_intents" in request.tools and _ATTACHED not in request.text and not codes_in(request.text):
                return call("add_intents", intents=[{"description": _ATTACHED, "files": ["*.txt"], "split": SPLIT}])
            wanted = survey.planner(request)
            return say("The workers are not done.") if wanted.calls and wanted.calls[0].name != "finish" else wanted

        script = with_files if self.attached else reply
        return lambda request: replace(script(request), reasoning_tokens=self.reasoning_tokens)


def _codes_seen(request):
    return say(" ".join(sorted(codes_in(request.text))) or "No codes.")
