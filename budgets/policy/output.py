"""The output caps that a request may have, from the replies that its model has given."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection
from typing import NamedTuple

from budgets.policy import tuning


class OutputCaps(NamedTuple):
    """The caps for one request."""

    last_resort: int  # for a last call that could not be made otherwise
    last_call: int  # what a last call is likely to need
    tight: int  # for a turn that could not be paid for otherwise
    least: int  # for any other turn
    lean: int  # the most, while a larger hold would keep others waiting
    most: int

    def at_least(self, tokens: int) -> OutputCaps:
        return OutputCaps(*(min(max(cap, tokens), self.most) for cap in self))

    def with_all_noted(self) -> OutputCaps:
        """A last call that has only one turn's results to save is a turn like any other."""
        return self._replace(last_call=min(self.last_call, self.tight))


class ReplySizes:
    """The output tokens of one role's replies."""

    def __init__(self) -> None:
        self.count = self.longest = self.usual = 0
        self._recent: deque[int] = deque(maxlen=tuning.RECENT_REPLIES)

    def add(self, output_tokens: int) -> None:
        self._recent.append(output_tokens)
        self.count, self.longest, self.usual = self.count + 1, max(self.longest, output_tokens), _usual(self._recent)


class UnseenOutput:
    """What a model lately spends before it shows anything. A cap below that is paid for, and buys nothing."""

    def __init__(self) -> None:
        self.least_cap = 0
        self._unseen: deque[int] = deque(maxlen=tuning.RECENT_REPLIES)
        self._barren: deque[int] = deque(maxlen=tuning.RECENT_REPLIES)

    def add(self, unseen_tokens: int, cut_before_any_text: bool) -> None:
        self._unseen.append(unseen_tokens)
        self._barren.append(unseen_tokens if cut_before_any_text else 0)
        usual = _over_usual(_usual(self._unseen))
        self.least_cap = max(usual and usual + tuning.LAST_RESORT_OUTPUT, max(self._barren) * tuning.OVER_LONGEST)


def output_caps(replies: ReplySizes, unseen: UnseenOutput, floor: int, most: int) -> OutputCaps:
    """The caps for a request of our own, which is sent again with a larger one if a lowered cap cuts its reply."""
    least, roomy = max(_over_usual(replies.usual), floor), replies.longest * tuning.OVER_LONGEST
    proven = replies.count >= tuning.REPLIES_TO_JUDGE_BY
    return OutputCaps(
        last_resort=min(tuning.LAST_RESORT_OUTPUT, least),
        last_call=min(replies.usual + tuning.NOTES_TOKENS, least),
        tight=min(max(roomy, tuning.TIGHTEST_OUTPUT), least) if proven else least,
        least=least,
        lean=max(roomy, least, 0 if proven else tuning.FIRST_LEAN_OUTPUT),
        most=most,
    ).at_least(unseen.least_cap)


def agent_output_caps(
    replies: ReplySizes, unseen: UnseenOutput, floor: int, most: int, accepted: int, alone: bool
) -> OutputCaps:
    """The caps for an outside agent, which a cut reply makes fail: it waits for the whole one, and ends early.

    The provider takes none below `accepted`.
    """
    floor = max(tuning.AGENT_OUTPUT_FLOOR, max(floor, replies.longest) * tuning.OVER_LONGEST)
    caps = output_caps(replies, unseen, floor, most).at_least(accepted)
    awaited = max(caps.least, tuning.AGENT_AWAITED_OUTPUT) if replies.count >= tuning.REPLIES_TO_JUDGE_BY else most
    return caps._replace(tight=caps.least, least=min(awaited, most), lean=most if alone else caps.least)


def default_agent_output(most: int, floor: int, window: int | None, likely_input: int) -> int:
    """The cap for an agent that sets none. Some servers refuse one that the window has no room for."""
    return most if window is None else min(most, max(min(window // 4, window - likely_input), floor))


def _usual(sizes: Collection[int]) -> int:
    return sorted(sizes)[(len(sizes) - 1) * tuning.USUAL.numerator // tuning.USUAL.denominator]


def _over_usual(tokens: int) -> int:
    return tokens * tuning.OVER_USUAL.numerator // tuning.OVER_USUAL.denominator
