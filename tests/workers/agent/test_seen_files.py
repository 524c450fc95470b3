from types import SimpleNamespace

import pytest
import trio

from tests.support.job import Job
from tests.support.provider import Provider, call, say
from workers.agent.seen_files import SeenFiles
from workers.conversation.entries import Conversation, Preamble
from workers.models.messages import Message
from workers.runtime.records import MessageAdded
from workers.tools.base import ToolError, ToolRefused
from workers.tools.catalog import open_tools
from workers.tools.reading import workspace_text
from workers.tools.scope import ToolScope

TOOLS = ["read_file", "write_file", "edit_file", "shell"]


class Hand:
    """Plays a worker: each call is in a reply of its own, unless it says `same_reply`."""

    def __init__(self, scope, tools, rows=()):
        self.rows = {row["position"]: row for row in rows}
        journal = SimpleNamespace(write=self._store, now=lambda: None)
        self.conversation = Conversation("c", "i", Preamble((), ()), journal)
        self.conversation.restore(rows)
        self.seen = SeenFiles(self.conversation, tools, scope)
        self._tools = {tool.name: tool for tool in self.seen.tools()}

    async def __call__(self, name, same_reply=False, **arguments):
        if not same_reply:
            self.conversation.add(Message("assistant", ""))
        return await self._tools[name].run(arguments if name == "shell" else {"path": "list"} | arguments)

    def _store(self, record):
        if isinstance(record, MessageAdded):
            self.rows[record.position] = {"position": record.position, "role": record.role, "text": "", "calls": None}
        self.rows[record.position] |= {"extra": record.extra, "shown": None}


@pytest.fixture
def scope(tmp_path):
    (tmp_path / "list").write_text("a\nb\n")
    return ToolScope(tmp_path, sandbox="none")


@pytest.fixture
async def worker(scope):
    async with open_tools(TOOLS, scope) as tools:
        yield lambda rows=(): Hand(scope, [tool for (tool,) in tools.values()], rows)


async def refused(hand, **arguments):
    with pytest.raises(ToolRefused, match=r"another worker or a command has changed \w+ since you read it"):
        await hand("write_file", content="mine\n", **arguments)


async def test_a_write_is_refused_until_the_worker_has_seen_the_change(worker, tmp_path):
    one, other = worker(), worker()
    await one("read_file")
    await other("write_file", content="a\nb\nc\n")
    await refused(one)
    await one("read_file", offset=2)
    await refused(one)
    await one("read_file")
    await refused(one, same_reply=True)
    assert (tmp_path / "list").read_text() == "a\nb\nc\n"
    await one("write_file", content="d\n")
    await one("write_file", content="e\n", same_reply=True)
    await refused(other)


async def test_what_was_read_is_remembered_by_a_worker_that_takes_over(worker):
    first = worker()
    await first("read_file", path="/workspace/LIST")
    await worker()("edit_file", old="a", new="z")
    await refused(worker(list(first.rows.values())))


async def test_a_file_that_was_attached_or_found_missing_counts_as_read(worker, scope):
    one, other = worker(), worker()
    with one.seen.recording():
        one.conversation.add(Message("user", await workspace_text(scope, "list")))
    with pytest.raises(ToolError, match="No such file"):
        await one("read_file", path="new")
    for path in ("list", "new"):
        await other("write_file", path=path, content="theirs\n")
        await refused(one, path=path)


async def test_an_edit_keeps_the_other_change_and_does_not_count_as_seeing_it(worker, tmp_path):
    one = worker()
    await one("read_file")
    await worker()("edit_file", old="a", new="theirs")
    assert "changes that you have not read" in await one("edit_file", old="b", new="mine")
    await refused(one)
    assert (tmp_path / "list").read_text() == "theirs\nmine\n"


async def test_a_workers_own_command_is_no_bar_but_a_change_made_while_it_ran_is(worker):
    one, other = worker(), worker()
    await one("read_file")
    await one("shell", command="echo c >> list")
    await one("write_file", content="d\n")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: one("shell", command="touch up; until grep -q theirs list; do sleep 0.02; done"))
        await other("shell", command="until [ -e up ]; do sleep 0.02; done; echo theirs >> list")
    await refused(one)


@pytest.mark.parametrize(("tools", "concurrency", "told"), [(2, 4, True), (2, 1, False), (1, 4, False)])
def test_workers_are_told_when_they_share_a_tree_and_lose_no_line(tmp_path, tools, concurrency, told):
    def appender(request):
        last = request.calls[-1].name if request.calls else None
        if last == "read_file" and "write_file" in request.tools:
            lines = [line.partition("|")[2] or line for line in request.results[-1].splitlines()]
            return call("write_file", path="list", content="\n".join([*lines, request.opening.split()[0]]))
        refused = last == "write_file" and request.results[-1].startswith("Not written")
        return call("read_file", path="list") if refused or not last else say("Done.")

    with Provider(appender, latency=0.02) as provider:
        workers = {"tools": TOOLS[:tools], "concurrency": concurrency}
        job = Job(tmp_path, provider, planner="none", intents=["b", "c", "d"], workers=workers)
        (job.workspace / "list").write_text("a")
        job.run_here()
    assert {"working tree" in request.system for request in provider.requests} == {told}
    assert sorted((job.workspace / "list").read_text().split()) == list("abcd" if tools > 1 else "a")
