"""A table of countless tiny parts is refused before they fill the memory."""

import pytest

from budgets.errors import ConfigError
from orchestrator.task.load import load_task
from orchestrator.task.seeds import expand_intents


@pytest.mark.parametrize(
    ("name", "start", "part", "count", "message"),
    [
        ("rows.csv", "text\n", "\n", 3_000_001, "3,000,000 lines"),
        ("rows.csv", "text\r", "a\r", 3_000_001, "3,000,000 lines"),
        ("rows.csv", "id,text\n", "\n" * 1000 + "1,a\n", 1100, "100,000 intents"),
        ("rows.tsv", "text\n", "\ta", 10_000_001, "10,000,000 cells"),
        ("rows.csv", "text", ",a", 100_001, "100,000 cells"),
        ("rows.json", "[", "[],", 5_000_001, "10,000,000 cells"),
        ("rows.json", '{"data": [', "{},", 1_000_001, "1,000,000 objects"),
    ],
)
def test_it_is_refused_by_its_limit(write, name, start, part, count, message):
    write(name, start + part * count)
    with pytest.raises(ConfigError, match=message):
        expand_intents(
            load_task({"goal": "g", "intents": [{"for_each": name, "table": True, "description": "${item}"}]}), "t"
        )
