import json
from operator import attrgetter
from pathlib import Path

import pytest

from budgets.errors import ConfigError
from orchestrator.task.load import load_task
from orchestrator.task.seeds import expand_intents

TABLE = 'id,Full name,text\n1,Zoë,"Jams, often"\n2,René,"Said ""no""\ntwice"\n'
ROWS = [
    {"id": "1", "Full name": "Zoë", "text": "Jams, often"},
    {"id": "2", "Full name": "René", "text": 'Said "no"\ntwice'},
]


def seeds(for_each, description="${item}", **keys):
    intents = [{"for_each": for_each, "description": description}]
    return expand_intents(load_task({"goal": "g", "intents": intents, **keys}), "t")[0]


def descriptions(*arguments, **keys):
    return [seed.description for seed in seeds(*arguments, **keys)]


def test_a_dependency_on_a_for_each_intent_is_on_all_of_its_items(load, write):
    write("b.txt", "B")
    write("a.txt", "A")
    task = load("""
        goal: g
        roles: {reader: {}}
        intents:
          - {description: "Sum up ${item}", name: sum, depends_on: read}
          - {description: "${item}: ${item.text}", for_each: "*.txt", name: read, role: reader, priority: 2}
    """)
    about = attrgetter("id", "description", "name", "priority", "depends_on", "role", "item_json", "seed")
    assert [about(intent) for intent in expand_intents(task, "t")[0]] == [
        ("t-1", "Sum up ${item}", "sum", 0, (2, 3), "worker", None, 0),
        ("t-2", "a.txt: A", "read[1]", 2, (), "reader", '"a.txt"', 1),
        ("t-3", "b.txt: B", "read[2]", 2, (), "reader", '"b.txt"', 1),
    ]


def test_an_items_text_and_all_other_text_stay_as_typed(write):
    write("a.txt", r"${item} ${item.text} \1 {0}")
    assert descriptions("*.txt", "${HOME} $item {x} ${item.text}") == [r"${HOME} $item {x} ${item} ${item.text} \1 {0}"]


def test_a_glob_stays_in_the_workspace_and_away_from_private_files(write):
    for name in ("a.txt", "sub/b.txt", ".notes", ".env", "sub/.env.local", ".git/config", ".orchestrate/runs.db"):
        write(f"ws/{name}", "text")
    write("outside/c.txt", "text")
    for link, target in {"out.txt": "../outside/c.txt", "out": "../outside", "keys.txt": ".env", "loop": "."}.items():
        Path("ws", link).symlink_to(target)
    assert descriptions("**", workspace="ws") == ["a.txt", "sub/b.txt"]
    assert descriptions("**/.*", workspace="ws") == [".notes"]
    for pattern in ("out/*", "out.txt", ".env", ".git/*", "*.pdf", "../outside/*", str(Path("outside/*").resolve())):
        with pytest.raises(ConfigError, match=r"matches no file|stays inside"):
            seeds(pattern, workspace="ws")


def test_a_glob_leaves_out_the_task_file(load, write):
    write("a.yaml", "text")
    [seed] = expand_intents(load("goal: g\nintents: [{for_each: '*.yaml', description: '${item}'}]"), "t")[0]
    assert json.loads(seed.item_json) == "a.yaml"


def test_items_read_the_same_however_they_were_saved(write, saved):
    write("a.txt", saved("Café “Zoë”\ncosts €5."))
    write("rows.csv", saved(TABLE))
    write("rows.jsonl", saved('{"Name": "Zoë"}\n\n{"Name": "René"}\n'))
    assert descriptions("*.txt", "${item.text}") == ["Café “Zoë”\ncosts €5."]
    assert [json.loads(seed.item_json) for seed in seeds("rows.csv")] == ROWS
    assert descriptions("rows.jsonl", "${item.name}") == ["Zoë", "René"]


@pytest.mark.parametrize("description", ["${item}", "${item.text}", "${item.FULL_NAME} ${item.Id}"])
@pytest.mark.parametrize(
    "table",
    [
        TABLE.replace(",", ";").replace("Jams;", "Jams,"),
        TABLE.replace(",", "\t").replace("Jams\t", "Jams,"),
        "sep=|\n" + TABLE.replace(",", "|").replace("Jams|", "Jams,"),
        "\n,,\n" + TABLE.replace("\n2", "\n\n , ,\n2") + ",,\n\n",
        TABLE.replace("id,Full name,text", '"id","Full name","text"'),
        "Open tickets\n" + TABLE,
        "Text,,\n,,\n" + TABLE,
        "Tickets, by date\nExported,today\n\n" + TABLE,
        TABLE.replace("text\n", "text,\n").replace('often"', 'often",').replace('twice"', 'twice",'),
        TABLE.replace("1,Zoë,", "1, Zoë , "),
        TABLE.replace("\n2", "\nid,Full name,text\n2"),
    ],
)
def test_a_table_reads_the_same_however_it_is_laid_out(write, table, description):
    write("rows.csv", table)
    assert [json.loads(seed.item_json) for seed in seeds("rows.csv", description)] == ROWS


@pytest.mark.parametrize("description", ["${item}", "${item.text}"])
def test_punctuation_in_a_single_column_is_not_a_delimiter(write, description):
    write("rows.csv", 'text\nSlow\n"Jams, often"\nOn; then off\n')
    assert [json.loads(seed.item_json)["text"] for seed in seeds("rows.csv", description)] == [
        "Slow",
        "Jams, often",
        "On; then off",
    ]


def test_json_lines_keep_their_values(write):
    write("rows.jsonl", '{"id": 1, "tags": ["é"], "note": "a\u2028b"}\n{"ID": 2, "tags": null}\n')
    assert descriptions("rows.jsonl", "${item.id}|${item.tags}|${item.note}") == ['1|["é"]|a\u2028b', "2||"]
    write("words.jsonl", '"one"\n""\n"two"\n')
    assert descriptions("words.jsonl") == ["one", "two"]


def test_a_table_may_be_in_the_workspace_or_beside_the_task_but_not_differ(write):
    write("ws/inside.csv", "a\n1\n")
    write("beside.csv", "a\n2\n")
    assert [descriptions(name, "${item.a}", workspace="ws") for name in ("inside.csv", "beside.csv")] == [["1"], ["2"]]
    write("ws/beside.csv", "a\n3\n")
    with pytest.raises(ConfigError, match="is ambiguous"):
        seeds("beside.csv", workspace="ws")


def test_a_table_that_is_a_link_out_of_the_workspace_is_refused(write):
    write("job/task.yaml", "goal: g\nintents: [{for_each: rows.csv, description: '${item}'}]")
    Path("job/rows.csv").symlink_to(write("private.csv", "a\n1\n").resolve())
    with pytest.raises(ConfigError, match="leads out of the workspace"):
        expand_intents(load_task("job/task.yaml"), "t")


@pytest.mark.parametrize(
    ("name", "content", "description", "message"),
    [
        ("t.csv", TABLE, "${item.nmae}", "no column 'nmae'. The columns are: id, Full name, text"),
        ("t.csv", "id,state\n1,open\n2,shut\n", "${item.open}", "no column 'open'"),
        ("t.csv", "a,b\n1,2\n3,4,5\n", "${item.a}", "t.csv:3: this row has 3 cells"),
        ("t.csv", 'a,b\n1,"2\n3,4\n', "${item.a}", "t.csv:2: not valid CSV"),
        ("t.csv", "a,a\n1,2\n", "${item.a}", "2 columns are named 'a'"),
        ("t.csv", "Ab,aB\n1,2\n", "${item.ab}", "could mean 'Ab' or 'aB'"),
        ("t.csv", "a,b\n1,2,3\n4,5,6\n", "${item}", "cannot tell which line is the header"),
        ("t.csv", "Who,,What\nid,name,text\n1,2,3\n", "${item}", "cannot tell which line is the header"),
        ("t.csv", "Tickets\n\ntext\nSlow\n", "${item}", "looks like a title"),
        ("t.csv", "```csv\na,b\n1,2\n```\n", "${item.a}", "code fence"),
        ("t.csv", "a,b\n", "${item}", "no rows"),
        ("t.csv", "a,b\n,2\n", "${item.a}", "empty for every item"),
        ("t.csv", "a\n" + "1\n" * 100_001, "${item}", "at most 100,000 intents"),
        ("t.jsonl", '{"a": 1}\n{"a": }\n', "${item}", "t.jsonl:2: not valid JSON"),
        ("t.jsonl", "[" * 100_000, "${item}", "too deep"),
        ("t.md", "text", "${item.name}", "a file has no 'name'"),
        ("t.txt", "text", "Read {item}", "same description"),
        ("t.bin", "\0\1\2\3", "${item.text}", "t.bin is a binary file"),
    ],
    ids=lambda value: value[:20],
)
def test_an_item_that_cannot_be_read_names_the_cause(write, name, content, description, message):
    write(name, content)
    with pytest.raises(ConfigError, match=r"^task: intents\[0\]\.for_each: ") as raised:
        seeds(name, description)
    assert message in str(raised.value)


def test_dependencies_between_two_large_groups_are_refused(write):
    write("t.csv", "a\n" + "1\n" * 1001)
    each = {"for_each": "t.csv", "description": "${item}"}
    with pytest.raises(ConfigError, match="more than 1,000,000 dependencies"):
        expand_intents(load_task({"goal": "g", "intents": [each | {"name": "a"}, each | {"depends_on": "a"}]}), "t")
