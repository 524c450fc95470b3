import json
import re
from contextlib import ExitStack

import pytest

from tests.support.job import Job
from tests.support.provider import Provider, say

LABEL = {"type": "object", "properties": {"label": {"type": "string"}}, "required": ["label"]}


def labeller(request):
    """Labels a ticket with its number, and cannot label one that is hard."""
    number = "".join(re.findall(r"ticket (\d+)", request.opening))
    return say("No idea." if "hard" in request.opening else json.dumps({"label": number}))


class TableJob(Job):
    @property
    def entry(self):
        return self.task["intents"][0]

    def tickets(self, count, hard=()):
        lines = [f"{n:04},ticket {n}{' is hard' if n in hard else ''}\n" for n in range(count)]
        (self.workspace / "rows.csv").write_text("id,text\n" + "".join(lines))
        return self

    def bought(self, **options):
        """Runs it, and returns the result with the numbers of the tickets that the model was asked about."""
        before = len(self.provider.bill)
        result = self.run_here(**options)
        asked = " ".join(entry.request.opening for entry in self.provider.bill[before:])
        return result, sorted(set(map(int, re.findall(r"ticket (\d+)", asked))))


@pytest.fixture
def table_job(tmp_path):
    """`table_job(model, **keys)` labels the rows of rows.csv."""

    def make(model=labeller, **keys):
        entry = {"for_each": "rows.csv", "description": "Label: ${item.text}", "output_schema": LABEL}
        usual = {"planner": "none", "workers": {"tools": "none"}, "intents": [entry]}
        return TableJob(tmp_path, stack.enter_context(Provider(model)), **usual | keys)

    with ExitStack() as stack:
        yield make
