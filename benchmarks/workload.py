"""The one workload that every contender runs, and the scripted model that plays both planner and workers."""

import random
from dataclasses import dataclass

from tests.support.script import Reply, call, say
from tests.support.survey import Survey, codes_in

WORKER_OUTPUT = 4096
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

    @property
    def survey(self):
        return Documents(self.documents)

    # With no cap, the planner must have room to hand out thousands of intents, and to list all their codes.
    @property
    def planner_output(self):
        return WORKER_OUTPUT if self.cap else 200_000

    @property
    def window(self):
        return 128_000 if self.cap else 1_000_000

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

        return reply


def _codes_seen(request):
    return say(" ".join(sorted(codes_in(request.text))) or "No codes.")
