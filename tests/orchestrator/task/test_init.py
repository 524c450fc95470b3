import json
import re
from pathlib import Path
from urllib.parse import unquote

import jsonschema
import pytest
import yaml
from typer.testing import CliRunner

from budgets.errors import ConfigError
from orchestrator.cli import build_app
from orchestrator.task.json_schema import schema_path, schema_text
from orchestrator.task.load import load_task
from orchestrator.task.schema import TaskFile

PAGE = Path(__file__).parents[3] / "docs" / "task-file.md"


def init(*arguments):
    return CliRunner().invoke(build_app("init"), ["init", *arguments], catch_exceptions=False)


def editor_accepts(text):
    return jsonschema.Draft202012Validator(json.loads(schema_text())).is_valid(yaml.safe_load(text))


def test_the_shipped_schema_is_current():
    assert schema_path().read_text() == schema_text(), "run: python -m orchestrator.task.json_schema"


@pytest.mark.parametrize(
    ("arguments", "written"), [((), "task.yaml"), (("a/b.yml",), "a/b.yml"), (("job",), "job/task.yaml")]
)
def test_init_writes_a_valid_file_that_points_at_the_installed_schema(arguments, written):
    assert written in init(*arguments).output
    assert load_task(written).file.budget.task.tokens == 200_000
    target = re.match(r"# yaml-language-server: \$schema=file://(.*)", Path(written).read_text())[1]
    assert Path(unquote(target)).samefile(schema_path())


def test_every_commented_example_is_valid_once_uncommented(load):
    init()
    text = re.sub(r"(?m)^( *)# (?=[a-z_]+:|  )", r"\1", Path("task.yaml").read_text())
    assert {"goals", "model", "workers", "intents", "context", "output_schema"} < load(text).file.model_fields_set
    assert editor_accepts(text)
    assert not editor_accepts(text + "budjet: {}")


def test_init_never_overwrites(write):
    write("task.yaml", "mine")
    with pytest.raises(ConfigError, match="already exists"):
        init()
    assert Path("task.yaml").read_text() == "mine"


def test_the_reference_names_every_key_and_its_examples_are_valid():
    page = PAGE.read_text() + (PAGE.parent / "reference/task-keys.md").read_text()
    schema = json.loads(schema_text())
    ours = [part for name, part in schema["$defs"].items() if not name.endswith("Settings")]
    keys = {key for part in (schema, *ours) for key in part.get("properties", ())}
    assert {key for key in keys if not re.search(rf"[`.]{key}`", page)} == set()
    examples = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    assert examples
    for example in examples:
        TaskFile.model_validate({"goal": "g", **yaml.safe_load(example)})
