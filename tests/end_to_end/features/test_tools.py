import subprocess

import pytest
import trio

from orchestrator import ConfigError
from tests.end_to_end.features.scripts import in_stages, statuses, turns
from tests.support.programs import require
from tests.support.provider import API_KEY, KEY_VARIABLE, Reply, call, say, steps, team
from tests.support.tools import is_held

ALONE = {"planner": "none", "intents": ["Work."]}


def once(*calls):
    return steps(sum(calls, Reply()), say("Done."))


def look_up(company: str) -> str:
    """Look a company up."""
    return f"{company} has 12 staff."


def test_only_write_back_tools_work_once_the_budget_is_reached_and_their_price_is_kept_back(job_for):
    saved = []

    def save_lead(company: str):
        saved.append(company)

    def worker(request):
        lookup = call("look_up", company=f"Firm {request.step}")
        return lookup + call("save_lead", company="Firm 0") if request.told("[Budget reached]") else lookup

    tools = {"look_up": {"price": 0.1}, "save_lead": {"write_back": True, "price": 0.25}}
    job = job_for(worker, **ALONE, tools=tools, budget={"task": {"usd": 1}})
    result = job.run_here(tools=[look_up, save_lead])
    lookups = statuses(job, "look_up")
    assert saved == ["Firm 0"] and lookups[-1] == "refused" and result.status == "wrapped_up"
    fees = 0.1 * lookups.count("ok") + 0.25
    assert result.spent.usd == pytest.approx(job.provider.usd + fees) and 0.8 < result.spent.usd <= 1
    total = job.run("audit", "--json").result["total"]
    assert (total["tool_usd"], total["usd"]) == (pytest.approx(fees), pytest.approx(result.spent.usd))


@pytest.mark.parametrize("level", ["task", "intent"])
def test_priced_calls_from_many_workers_stay_under_a_dollar_cap(job_for, level):
    ran = []

    async def search(query: str):
        ran.append(query)
        await trio.sleep(0.005)

    def worker(request):
        return sum((call("search", query=f"{request.number}.{n}") for n in range(5)), Reply())

    cap, intents = {"task": 4, "intent": 0.5}[level], [f"Work {n}." for n in range(8)]
    job = job_for(worker, planner="none", intents=intents, tools={"search": {"price": 0.07}})
    job.task["budget"] = {level: {"usd": cap}}
    result = job.run_here(tools=[search])
    assert result.spent.usd == pytest.approx(job.provider.usd + 0.07 * len(ran)) and 2.8 < result.spent.usd <= 4
    assert level == "task" or all(intent["cost"]["usd"] <= cap for intent in result.intents)


def says_yes_to_small(name, arguments):
    return (name, arguments["path"]) == ("write_file", "small")


async def says_so_later(name, arguments):
    await trio.lowlevel.checkpoint()
    return says_yes_to_small(name, arguments)


@pytest.mark.parametrize(
    ("approve", "written"),
    [
        (says_yes_to_small, ["small"]),
        (says_so_later, ["small"]),
        (None, []),
        (lambda *_: 1 / 0, []),
        (lambda *_: "no", []),
    ],
)
def test_a_tool_that_needs_approval_runs_only_on_a_yes(job_for, approve, written):
    writes = (call("write_file", path=path, content="x") for path in ("small", "large"))
    job = job_for(once(*writes), **ALONE, workers={"tools": ["write_file"]}, approve=["write_file"])
    job.run_here(approve=approve)
    assert [path.name for path in job.workspace.iterdir()] == written
    assert statuses(job, "write_file").count("refused") == 2 - len(written)


def test_with_no_terminal_the_command_refuses_what_needs_approval(job_for):
    job = job_for(once(call("list_files")), **ALONE, approve=["list_files"])
    assert job.run().code == 0 and statuses(job, "list_files") == ["refused"]


def test_the_wrap_up_kills_a_commands_whole_process_tree(job_for):
    require("bwrap")
    held = []

    def worker(request):
        if request.told("[Budget reached]"):
            held.append(is_held(job.workspace / "lock"))
            return call("record_fact", text="The build hung.")
        return call("shell", command="setsid flock lock sh -c 'touch began; sleep 100' & sleep 100")

    job = job_for(team(in_stages(), worker), intents=["Build."], workers={"tools": ["shell"]})
    job.task["budget"] = {"task": {"seconds": 8}}
    job.provider.latency = lambda request: 1.5 * (request.number == 1)  # a slow call widens the time for writing back
    result = job.run_here()
    assert (job.workspace / "began").exists() and not is_held(job.workspace / "lock")
    assert (result.status, result.stop_reason) == ("wrapped_up", "deadline")
    assert held == [False] and result.intents[0]["facts"][0]["text"] == "The build hung."


def test_keys_and_the_database_are_out_of_reach_inside_the_workspace(job_for):
    require("bwrap")
    worker = once(
        *(call("read_file", path=path) for path in (".env", "runs.db", "runs.db-wal")),
        *(call("write_file", path=path, content="x") for path in (".env", "runs.db", "task.yaml")),
        call("search_files", pattern="PASSWORD|SQLite"),
        call(
            "shell", command="cat .env runs.db* | head -c 300; env; echo x > task.yaml; rm -f .env runs.db*; echo ran"
        ),
    )
    tools = ["read_file", "write_file", "search_files", "shell"]
    job = job_for(worker, **ALONE, workspace=".", workers={"tools": tools})
    (job.folder / ".env").write_text(secrets := f"{KEY_VARIABLE}={job.env.pop(KEY_VARIABLE)}\nPASSWORD=made-up-word\n")
    assert job.run_here().status == "completed"
    seen = "\n".join(turns(job)[-1].results)
    assert "ran\n[exit 0]" in seen
    assert not [secret for secret in (API_KEY, "[redacted]", "made-up-word", "SQLite format") if secret in seen]
    assert statuses(job, "read_file") + statuses(job, "write_file") == ["refused"] * 6
    assert (job.folder / ".env").read_text() == secrets and "goal" in (job.folder / "task.yaml").read_text()
    job.reconcile()


def test_the_real_git_server_commits_after_the_budget_is_reached(job_for):
    def worker(request):
        repository = {"repo_path": str(job.workspace)}
        if request.told("[Budget reached]"):
            return call("git_status", **repository) + call("git_commit", message="Saved in time", **repository)
        return call("git_add", files=["new.txt"], **repository) + call("git_reset", **repository)

    server = {"command": require("mcp-server-git"), "tools": ["git_status", "git_add", "git_commit"]}
    job = job_for(worker, **ALONE, mcpServers={"git": server}, tools={"git_commit": {"write_back": True}})
    job.task["budget"] = {"intent": {"turns": 2}}
    subprocess.run([require("git"), "init", "-q", job.workspace], check=True)
    (job.workspace / "new.txt").touch()
    job.run_here()
    log = subprocess.run(
        ["git", "log", "--format=%s", "--name-only"], cwd=job.workspace, capture_output=True, text=True
    )
    assert log.stdout.split() == ["Saved", "in", "time", "new.txt"]
    assert statuses(job, "git_status") + statuses(job, "git_reset") == ["refused", "error"]
    assert "git_reset" not in turns(job)[0].tools


def test_functions_come_from_the_file_and_from_the_caller(job_for):
    calls = (
        call("double", number=21),
        call("triple", number=5),
        call("look_up", company="Acme"),
        call("double", number="x"),
    )
    keys = {"workers": {"tools": ["sums:double", "triple"]}, "tools": {"triple": {"function": "sums:thrice"}}}
    job = job_for(once(*calls), **ALONE, **keys)
    (job.folder / "sums.py").write_text(
        "def double(number: int): return 2 * number\nasync def thrice(number: int): return {'value': 3 * number}\n"
    )
    job.run_here(tools=[look_up])
    last = turns(job)[-1]
    assert last.results[:3] == ["42", '{"value":15}', "Acme has 12 staff."] and "integer" in last.results[3]
    assert "Look a company up." in last.tools["look_up"] and "read_file" not in last.tools


def test_listing_a_tool_that_is_always_on_changes_nothing(job_for):
    job = job_for(once(call("record_fact", text="Seen.")), **ALONE, workers={"tools": ["record_fact", "recall"]})
    assert job.run_here().intents[0]["facts"] == [{"text": "Seen.", "source": None}]


def test_tools_with_effects_are_off_unless_named(job_for):
    job = job_for(once(call("shell", command="touch a"), call("write_file", path="b", content="")), **ALONE)
    job.run_here()
    assert not list(job.workspace.iterdir())
    assert not {"shell", "write_file", "edit_file", "http_get"} & turns(job)[0].tools.keys()


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"effects": ["read"], "roles": {"author": {"tools": ["write_file"]}}}, "author: tool write_file .* write"),
        ({"effects": ["read"], "workers": {"tools": ["os.path:basename"]}}, "basename needs .* network, shell, write"),
        ({"workers": {"tools": ["shel"]}}, r"task.yaml:\d+: workers.tools\[0\]: .* Did you mean shell"),
        ({"workers": {"tools": ["http_get"]}}, "hosts"),
        ({"approve": ["shell"]}, "no worker has a tool 'shell'"),
    ],
)
def test_a_mistake_about_tools_is_refused_before_any_spend(job_for, keys, complaint):
    job = job_for(once(), **ALONE, **keys)
    with pytest.raises(ConfigError, match=complaint):
        job.run_here()
    assert job.provider.bill == []


def test_a_function_runs_under_the_effects_that_it_declares(job_for):
    job = job_for(once(call("look_up", company="Acme")), **ALONE, effects=["read"])
    job.task["tools"] = {"look_up": {"effects": ["read"]}}
    job.run_here(tools=[look_up])
    assert statuses(job, "look_up") == ["ok"]
