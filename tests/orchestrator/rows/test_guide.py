"""The task files of docs/bulk.md, run as they are written but for their models."""

from pathlib import Path

import pytest
import yaml

from tests.end_to_end.features.test_docs import blocks
from tests.support.batches import clerk

EXAMPLES = [code for code, _ in blocks("bulk.md", "yaml")]


def answer(text):
    return (
        {"score": 4} if "Score" in text else {"topic": "billing"} if text.startswith("Classify") else "Dear customer."
    )


@pytest.mark.parametrize("code", EXAMPLES, ids=map(str, range(len(EXAMPLES))))
def test_an_example_runs(table, code):
    run = table(0, clerk(answer))
    run.task |= yaml.safe_load(code)
    entry = run.task["intents"][0]
    Path(run.workspace, entry["for_each"]).write_text(
        "company,text\n" + "".join(f"Firm {n},Hello\n" for n in range(45))
    )
    result = run.start()
    assert result.status == "completed" and {row["status"] for row in result.intents} == {"done"}
    assert bool(run.provider.ours) == entry.get("batch", False)
