"""A workload of long volumes that are read a page at a time. Each chapter ends in a code.

The reader finds its place from the codes that it has been shown, so it copes with any page size, with clipping and with
a restart from notes.
"""

import random
import re
from dataclasses import dataclass

from tests.support.script import Reply, call, say
from tests.support.survey import codes_in

CHAPTERS, CHAPTER_LINES = 24, 16
_WORDS = "the crew logged each tide and wind at dawn while a harbour pilot noted cargo berth draft in his ledger"


@dataclass(frozen=True)
class Library:
    volumes: int
    chatter: int = 100  # words that the reader says beside its calls
    takes_notes: bool = True  # else it notes nothing until it is told to

    goal = "List the code of every chapter."

    @property
    def descriptions(self):
        return [f"Read volume {number}." for number in range(self.volumes)]

    def write(self, folder):
        rng, words = random.Random(0), _WORDS.split()
        for volume in range(self.volumes):
            lines = []
            for chapter in range(CHAPTERS):
                lines += [" ".join(rng.choices(words, k=20)) for _ in range(CHAPTER_LINES - 1)]
                lines.append(f"CODE-{volume:03}{chapter:02}-BOOK")
            (folder / f"volume-{volume}.txt").write_text("\n".join(lines) + "\n")

    def model(self, request):
        if request.is_planner:
            return call("finish", answer="Codes: " + " ".join(sorted(codes_in(request.text))))
        path = f"volume-{re.search(r'volume (.+?)[.]', request.opening)[1]}.txt"
        seen, stopped = codes_in(request.text), request.told("[Budget reached]")
        fresh = " ".join(sorted(seen - codes_in(request.opening + "".join(made.arguments for made in request.calls))))
        if len(seen) == CHAPTERS:
            return say(f"All read: {fresh}")
        reply = say("so " * self.chatter)
        reply += call("record_fact", text=fresh, source=path) if fresh and (self.takes_notes or stopped) else Reply()
        return reply if stopped else reply + call("read_file", path=path, offset=len(seen) * CHAPTER_LINES + 1)
