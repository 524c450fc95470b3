import sys
import threading
from datetime import date
from functools import partial
from typing import Annotated, Literal

import pytest
import trio
from pydantic import BaseModel, Field

from budgets.errors import ConfigError
from tests.support.tools import call, only_tool
from workers.tools.base import ToolError
from workers.tools.scope import ToolScope


class Contact(BaseModel):
    name: str


def save(
    contact: Contact, /, due: date, json: Annotated[int, Field(description="Rank")] = 1, *, _kind: Literal["a"] = "a"
):
    """Save a contact."""
    return {"name": contact.name, "year": due.year, "rank": json, "kind": _kind}


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


async def test_the_signature_gives_the_schema_and_the_values(tmp_path):
    tool = await only_tool(ToolScope(tmp_path, functions=[save]), "save")
    assert tool.spec.description == "Save a contact."
    assert tool.spec.parameters["required"] == ["contact", "due"]
    assert tool.spec.parameters["properties"]["json"] == {"type": "integer", "default": 1, "description": "Rank"}
    result = await tool.run({"contact": {"name": "Acme"}, "due": "2030-01-02"})
    assert result == '{"name":"Acme","year":2030,"rank":1,"kind":"a"}'
    with pytest.raises(ToolError, match="due: "):
        await tool.run({"contact": {"name": "Acme"}, "due": "soon"})


async def test_an_async_function_with_bound_arguments(tmp_path):
    async def greet(name, token):
        await trio.sleep(0)
        return f"{name} {token}"

    tool = await only_tool(ToolScope(tmp_path, functions=[partial(greet, token="mine")]), "greet")
    assert list(tool.spec.parameters["properties"]) == ["name"]
    assert await tool.run({"name": "hi"}) == "hi mine"


@pytest.mark.parametrize("error", [KeyError("k"), SystemExit(3)])
async def test_an_exception_is_a_tool_error(tmp_path, error):
    def fail():
        raise error

    with pytest.raises(ToolError, match=type(error).__name__):
        await call(ToolScope(tmp_path, functions=[fail]), "fail")


async def test_a_function_that_hangs_is_abandoned(tmp_path):
    release, ended = threading.Event(), threading.Event()

    def hang():
        trio.from_thread.run_sync(caller.cancel, trio_token=token)
        release.wait(10)
        ended.set()

    token = trio.lowlevel.current_trio_token()
    with trio.CancelScope() as caller:
        await call(ToolScope(tmp_path, functions=[hang]), "hang")
    assert not ended.is_set()
    release.set()


async def test_prints_go_to_stderr(tmp_path, capsys):
    (tmp_path / "noisy.py").write_text("print('importing')\ndef talk(): print('calling')")
    assert await call(ToolScope(tmp_path, folder=tmp_path), "noisy:talk") == "Done."
    print("the answer")
    assert capsys.readouterr() == ("the answer\n", "importing\ncalling\n")


@pytest.mark.parametrize("module", ["workers", "planner", "config", "json", "crm.api"])
async def test_a_module_in_the_folder_may_have_any_name(tmp_path, module):
    file = tmp_path / f"{module.replace('.', '/')}.py"
    file.parent.mkdir(exist_ok=True)
    (file.parent / "sibling.py").write_text(f"NAME = {module!r}")
    file.write_text("from . import sibling\ndef name(): return sibling.NAME")
    before = sys.modules.get(module)
    assert await call(ToolScope(tmp_path, folder=tmp_path), f"{module}:name") == module
    assert sys.modules.get(module) is before


async def test_a_module_may_import_its_neighbours_or_be_an_installed_one(tmp_path):
    (tmp_path / "neighbour_of_tool.py").write_text("VALUE = 7")
    (tmp_path / "mine.py").write_text("import neighbour_of_tool\ndef value(): return neighbour_of_tool.VALUE")
    scope = ToolScope(tmp_path, folder=tmp_path)
    assert await call(scope, "mine:value") == "7"
    assert await call(scope, "textwrap:dedent", text="  a") == "a"


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("def f(:", "SyntaxError"),
        ("raise SystemExit(1)", "SystemExit"),
        ("", "no attribute 'f'"),
        ("f = 1", "not a function"),
        ("import socket\ndef f(a: socket.socket): ...", "types JSON can hold"),
    ],
)
async def test_a_function_that_cannot_be_a_tool_is_refused(tmp_path, source, complaint):
    (tmp_path / "broken.py").write_text(source)
    with pytest.raises(ConfigError, match=complaint):
        await only_tool(ToolScope(tmp_path, folder=tmp_path), "broken:f")
