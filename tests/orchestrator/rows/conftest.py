import json
import os
from collections import Counter
from dataclasses import replace
from unittest.mock import patch

import pytest
import trio

from orchestrator.store.database import open_database
from orchestrator.store.intent_costs import IntentCosts
from tests.support.batches import LABEL, BatchProvider, clerk, items, ticket, virtual_connect
from tests.support.virtual import VirtualRun


class TableRun(VirtualRun):
    """A table of texts, on virtual time. `keys` go on its intent."""

    def __init__(self, folder, texts, model=None, protocol="openai", **keys):
        provider = BatchProvider(model or clerk(), clock=lambda: 1_893_456_000 + self._elapsed + trio.current_time())
        provider.url, provider.takes = "http://127.0.0.1", 2
        self.entry = {"for_each": "rows.jsonl", "description": "${item.text}", "output_schema": LABEL, **keys}
        settings, workers = provider.settings(protocol, api_key_env=None), {"tools": "none"}
        super().__init__(folder, provider, settings=settings, planner="none", workers=workers, intents=[self.entry])
        self.write(texts)

    def write(self, texts):
        self.texts = [f"ticket {n}" for n in range(texts)] if isinstance(texts, int) else texts
        (self.workspace / "rows.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in self.texts))

    @property
    def asked(self):
        """How often each ticket was sent."""
        return Counter(ticket(text) for request in self.provider.requests for text in items(request).values())

    @property
    def costs(self):
        with open_database(f"sqlite:///{self.database}") as db, db.read() as connection:
            return [*map(IntentCosts(connection, self.result.task_id).of, range(1, len(self.texts) + 1))]

    def undone(self):
        """The places of the rows that are not done, once it is seen that the others are right and the bill is whole."""
        rows = list(self.result.intents)[: len(self.texts)]
        for row, text in zip(rows, self.texts, strict=True):
            assert row["status"] != "done" or row["output"] == {"label": ticket(text)}
        [(tokens, nanousd)] = self.sql("SELECT total(input_tokens + output_tokens), total(cost_nanousd) FROM llm_usage")
        assert (tokens, nanousd) == (self.provider.tokens, pytest.approx(self.provider.nanousd, abs=len(rows)))
        return [place for place, row in enumerate(rows) if row["status"] != "done"]

    def _options(self, options):
        return replace(super()._options(options), connect=virtual_connect(self.provider))


@pytest.fixture
def table(tmp_path):
    with patch.dict(os.environ, ORCHESTRATE_BATCH_POLL_SECONDS="1"):
        yield lambda *arguments, **keys: TableRun(tmp_path, *arguments, **keys)
