import json
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import trio

from budgets.errors import ConfigError
from tests.support.programs import require
from tests.support.tools import call, is_held, until
from workers.tools import mcp_servers, mcp_transports
from workers.tools.base import UNKNOWN_EFFECTS, ToolError
from workers.tools.catalog import open_tools
from workers.tools.scope import ToolScope
from workers.tools.settings import McpServerSettings, ToolSettings

REPOSITORY = Path(__file__).parents[3]
SERVER = {
    "command": sys.executable,
    "args": ["-I", "-S", str(REPOSITORY / "tests/support/mcp_stdio_server.py")],
    "tools": ["about", "die", "hang", "flood", "fail", "dotted.name"],
}


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def scope_for(tmp_path, warnings):
    def build(server=SERVER, **fields):
        servers = {"s": McpServerSettings(**server)}
        return ToolScope(tmp_path, folder=tmp_path, mcp_servers=servers, notify=warnings.append, **fields)

    return build


def by_name(tools):
    return {tool.name: tool for tool in tools["s"]}


async def test_the_real_git_server_offers_only_what_is_allowlisted(scope_for, tmp_path, warnings):
    subprocess.run([require("git"), "init", "-q", tmp_path], check=True)
    (tmp_path / "new.txt").touch()
    server = {"command": require("mcp-server-git"), "args": ["--repository", "."], "tools": ["git_status", "git_add"]}
    settings = {"s": ToolSettings(price=0.01, write_back=True), "git_status": ToolSettings(price=0)}
    scope = scope_for(server, settings=settings)
    async with open_tools(["s", "git_add"], scope) as tools:
        status, add = tools["s"]
        assert tools["git_add"] == (add,) and add.effects == UNKNOWN_EFFECTS
        assert (status.price_nanousd, status.write_back, add.price_nanousd) == (0, True, 10_000_000)
        assert status.spec.parameters["required"] == ["repo_path"]
        await add.run({"repo_path": str(tmp_path), "files": ["new.txt"]})
        assert "new file:   new.txt" in await status.run({"repo_path": str(tmp_path)})
    assert warnings == []
    with pytest.raises(ConfigError, match="no tool named 'git_commit'"):
        await call(scope, "git_commit")


async def test_a_server_gets_only_its_own_variables_and_no_terminal(scope_for, monkeypatch, capfd):
    monkeypatch.setenv("SOME_API_KEY", "k")
    server = SERVER | {"env": {"TOKEN": "${MINE}", "PORT": 80, "MODE": "${UNSET:-dev}"}}
    env = json.loads(await call(scope_for(server, env={"MINE": "t", "OTHER_KEY": "k"}), "about"))["env"]
    assert env.items() >= {"TOKEN": "t", "PORT": "80", "MODE": "dev"}.items()
    assert not [name for name in env if "KEY" in name]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"command": "no-such-server"}, "not found"),
        ({"args": ["${UNSET}"]}, "UNSET.*not set"),
        ({"cwd": "nowhere"}, "not a folder"),
        ({"tools": ["abuot"]}, "no tool named 'abuot'.*offers: about"),
        ({"tools": []}, "must list.*offers: about"),
    ],
)
async def test_a_mistake_is_refused_and_leaves_no_process(scope_for, tmp_path, change, complaint):
    with pytest.raises(ConfigError, match=complaint):
        await call(scope_for(SERVER | change), "s")
    assert not is_held(tmp_path / "lock")


async def test_an_exception_from_the_block_comes_out_as_it_is(scope_for, tmp_path):
    with pytest.raises(KeyError):
        async with open_tools(["s"], scope_for()) as tools:
            assert is_held(tmp_path / "lock") and "dotted_name" in by_name(tools)
            raise KeyError
    assert not is_held(tmp_path / "lock")


@pytest.mark.parametrize(("tool", "complaint"), [("die", "status 1.*out of cheese"), ("flood", "more than 50,000")])
async def test_a_server_that_breaks_gives_an_error_and_is_restarted(scope_for, warnings, monkeypatch, tool, complaint):
    monkeypatch.setattr(mcp_transports, "_LARGEST_MESSAGE_BYTES", 50_000)
    async with open_tools(["s"], scope_for()) as opened:
        tools = by_name(opened)
        with pytest.raises(ToolError, match="pid"):
            await tools["fail"].run({})
        with pytest.raises(ToolError, match=complaint):
            await tools[tool].run({})
        assert "pid" in await tools["about"].run({})
    assert len(warnings) == 1


async def test_a_server_that_hangs_is_killed_and_restarted(scope_for, tmp_path, warnings, monkeypatch):
    monkeypatch.setattr(mcp_servers, "_PROBE_SECONDS", 0.1)
    async with open_tools(["s"], scope_for()) as opened:
        tools = by_name(opened)
        with trio.move_on_after(0.2):
            await tools["hang"].run({})
        await until(lambda: not is_held(tmp_path / "lock"))
        assert warnings == ["MCP server s is not available: it stopped answering"]
        assert "pid" in await tools["about"].run({})


async def test_a_server_that_never_shakes_hands_is_a_warning(scope_for, tmp_path, warnings):
    (tmp_path / "mute").touch()
    with trio.fail_after(20):
        async with open_tools(["about"], scope_for(settings={"s": ToolSettings(timeout=0.3)})) as tools:
            (about,) = tools["about"]
            assert "handshake" in warnings[0] and "handshake" in about.preconditions[0]
            with pytest.raises(ToolError, match="handshake"):
                await about.run({})
    assert not is_held(tmp_path / "lock")


async def test_a_server_that_cannot_start_is_given_up_on(scope_for, warnings):
    server = SERVER | {"args": ["-S", "-c", "import sys; sys.exit('bad token ' + sys.argv[1])", "${TOKEN}"]}
    async with open_tools(["about"], scope_for(server, env={"TOKEN": "made-up-token"})) as tools:
        for _ in range(5):
            with pytest.raises(ToolError, match=r"bad token \[redacted\]"):
                await tools["about"][0].run({})
    assert len(warnings) == 3


async def test_a_server_does_not_outlive_our_being_killed(tmp_path):
    (tmp_path / "mute").touch()
    script = (
        "import json, pathlib, sys, trio; from tests.support.tools import call;"
        "from workers.tools import scope, settings; root = pathlib.Path(sys.argv[1]);"
        "servers = {'s': settings.McpServerSettings(**json.loads(sys.argv[2]))};"
        "trio.run(call, scope.ToolScope(root, root, mcp_servers=servers), 's')"
    )
    with subprocess.Popen([sys.executable, "-c", script, tmp_path, json.dumps(SERVER)], cwd=REPOSITORY) as owner:
        await until((tmp_path / "up").exists)
        owner.kill()
    await until(lambda: not is_held(tmp_path / "lock"))


@pytest.fixture(params=["events", "json"])
def http_server(request):
    import uvicorn
    from mcp.server.mcpserver import Context, MCPServer

    server = MCPServer("test", log_level="CRITICAL")

    @server.tool()
    def whoami(context: Context, times: int = 1) -> str:
        return context.request_context.request.headers["authorization"] * times

    app = server.streamable_http_app(json_response=request.param == "json")
    runner = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        runner.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        runner.thread = threading.Thread(target=runner.run, args=([listener],))
        runner.thread.start()
        yield runner
        runner.should_exit = True
        runner.thread.join()


async def test_a_refused_token_is_named_as_the_cause(scope_for, warnings):
    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_error(401)

    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        server = {"type": "http", "url": f"http://127.0.0.1:{http.server_port}/mcp", "tools": ["whoami"]}
        async with open_tools(["s"], scope_for(server)):
            assert "401" in warnings[0] and "headers" in warnings[0]
        http.shutdown()


async def test_a_server_over_streamable_http(scope_for, http_server, monkeypatch):
    monkeypatch.setattr(mcp_transports, "_LARGEST_MESSAGE_BYTES", 50_000)
    server = {"type": "http", "url": http_server.url, "headers": {"Authorization": "Bearer ${T}"}, "tools": ["whoami"]}
    async with open_tools(["s"], scope_for(server, env={"T": "t"})) as tools:
        (whoami,) = tools["s"]
        with pytest.raises(ToolError):
            await whoami.run({"times": 10_000})
        assert await whoami.run({}) == "Bearer t"
        http_server.should_exit = True
        await trio.to_thread.run_sync(http_server.thread.join)
        with pytest.raises(ToolError):
            await whoami.run({})
