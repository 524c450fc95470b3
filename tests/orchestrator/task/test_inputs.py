import subprocess

import pytest

from budgets.errors import ConfigError
from orchestrator.task.inputs import parse_settings
from orchestrator.task.load import Task, load_task
from orchestrator.task.seeds import expand_intents

FILE = """
inputs: {package: null, depth: 010, cap: 200k}
goal: Review ${input.package}, ${input.depth} deep, in ${HOME}.
workspace: ${input.package}
budget: {task: {tokens: "${input.cap}"}}
shell: {env: {PACKAGE: "${input.package}"}}
"""


def test_inputs_fill_texts_paths_and_caps_and_are_kept_for_a_resume(write):
    write("billing/a.py", "")
    task = load_task(write("task.yaml", FILE), {"package": "billing", "cap": 5000})
    assert task.file.goal == "Review billing, 010 deep, in ${HOME}."
    assert (task.workspace.name, task.file.budget.task.tokens) == ("billing", 5000)
    assert Task.from_json(task.to_json()).file == task.file


@pytest.mark.parametrize(
    ("text", "given", "message"),
    [
        (FILE, {}, "task.yaml:2: inputs.package: has no value. Give one with --set package=VALUE"),
        (FILE, {"package": ".", "dept": "1"}, "'dept' was set, but is not an input. Did you mean 'depth'?"),
        (FILE, {"package": ["a"]}, "must be text or a number"),
        (FILE, {"package": ".", "cap": "lots"}, "task.yaml:5: budget.task.tokens"),
        ("goal: g", {"a": "1"}, "There are no inputs"),
        ("inputs: {a: 1}\ngoal: ${input.b}", {}, "task.yaml:2: goal: there is no input 'b'"),
        ("inputs: [a]\ngoal: g", {}, "must map each name to its default"),
        ("inputs: {a: 1}\ngoal: g\nbudget: {task: {usd: ${input.a}}}", {}, "Quote a value that holds ${"),
        ("inputs: {a: }\ngoal: g\nshell: {env: {A: '${input.a}'}}", {"a": "${SECRET}"}, "may not hold ${"),
    ],
)
def test_a_missing_or_unknown_input_is_refused(write, text, given, message):
    with pytest.raises(ConfigError) as raised:
        load_task(write("task.yaml", text), given)
    assert message in str(raised.value)


def test_a_file_without_inputs_is_read_as_typed(load):
    assert load("goal: Explain ${input.name}").file.goal == "Explain ${input.name}"


def test_neither_an_input_nor_an_item_is_read_for_placeholders(write):
    write("rows.csv", "id,text\n1,${input.column}\n")
    entry = {"for_each": "rows.csv", "description": "${input.ask} ${item.${input.column}}"}
    task = load_task({"goal": "g", "inputs": {"ask": "${item.id}", "column": "text"}, "intents": [entry]})
    assert expand_intents(task, "t")[0][0].description == "${item.id} ${input.column}"


def check_with(check, value):
    task = load_task({"goal": "g", "inputs": {"a": value}, "goals": [{"text": "t", "check": check}]})
    return task.file.goals[0].check


@pytest.mark.parametrize(
    "check",
    [
        "printf %s ${input.a}",
        'printf %s "${input.a}"',
        "printf '%s' '${input.a}' # it's so",
        'printf %s "$(printf %s "${input.a}")"',
        'printf %s "`printf %s ${input.a}`"',
        "cat <<END\n${input.a}\nEND",
        "# it's a comment on ${input.a}\nprintf %s ${input.a}",
    ],
)
def test_a_value_stays_one_word_in_a_check(check, tmp_path):
    value = 'a  b\'; echo "$HOME" `touch ran` $(touch ran) /* \\\nEND\ntouch ran'
    ran = subprocess.run(["bash", "-c", check_with(check, value)], capture_output=True, text=True, cwd=tmp_path)
    assert (ran.stdout.removesuffix("\n"), (tmp_path / "ran").exists()) == (value, False)


@pytest.mark.parametrize(
    ("check", "value"),
    [
        ("sh -c 'echo ${input.a}'", "b"),
        ("python <<'END'\nprint(${input.a})\nEND", "b"),
        ("[[ ${input.a} -gt 1 ]]", "b[$(touch ran)]"),
    ],
)
def test_a_value_that_could_not_stay_text_in_a_check_is_refused(check, value):
    with pytest.raises(ConfigError, match=r"goals\[0\].check"):
        check_with(check, value)


def test_set_takes_a_name_and_any_value():
    assert parse_settings(["a=x=1", "b="]) == {"a": "x=1", "b": ""}
    for settings in (["a"], ["a=1", "a=2"]):
        with pytest.raises(ConfigError, match="--set"):
            parse_settings(settings)
