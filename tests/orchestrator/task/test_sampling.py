from dataclasses import replace

import pytest

from budgets.errors import ConfigError
from orchestrator.options import Options
from orchestrator.task.load import load_task
from orchestrator.task.seeds import expand_intents


def sampled(size, **intent):
    task = load_task({"goal": "g", "intents": [{"description": "${item.text}", **intent}]})
    return expand_intents(replace(task, sample=size), "t")


def numbers(size, source):
    return [int(intent.description) for intent in sampled(size, for_each=source)[0]]


def test_a_sample_is_spread_over_the_table_and_lies_within_any_larger_one(write):
    write("rows.csv", "id,text\n" + "".join(f"r,{n}\n" for n in range(1000)))
    few = numbers(50, "rows.csv")
    assert few == sorted(few) == numbers(50, "rows.csv")
    assert len(few) == 50 and {n // 200 for n in few} == set(range(5))
    assert set(few) < set(numbers(100, "rows.csv"))
    assert numbers(5000, "rows.csv") == list(range(1000))


def test_empty_rows_take_no_place_in_a_sample(write):
    write("rows.csv", "id,text\n" + "".join(f"r,{n if n % 2 else ''}\n" for n in range(40)))
    intents, report = sampled(15, for_each="rows.csv")
    assert len(intents) == 15
    assert sorted(each.reason for each in report.skipped) == ["not in --sample"] * 5 + ["nothing in text"] * 20


def test_files_and_their_groups_are_sampled_too(write):
    for n in range(40):
        write(f"{n:02}.md", str(n))
    taken = numbers(8, "*.md")
    assert len(taken) == 8 and taken == sorted(taken) != list(range(8))
    intents, report = sampled(8, description="Read.", files="*.md", split=1)
    assert [int(intent.files[0][:2]) for intent in intents] == taken
    assert [each.position - 1 for each in report.skipped] == [n for n in range(40) if n not in taken]


def test_a_sample_that_could_mean_nothing_is_refused():
    with pytest.raises(ConfigError, match="--sample takes some items"):
        sampled(3)
    with pytest.raises(ConfigError, match="only one of them"):
        Options(limit=3, sample=3)
    with pytest.raises(ConfigError, match="--sample must be"):
        Options(sample=0)
