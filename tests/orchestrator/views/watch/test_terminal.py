"""The live view and approvals, on a real pseudo-terminal."""

import re
import signal

from rich.cells import cell_len

from budgets.amounts import format_usd
from orchestrator.views.watch.approval import describe_call
from tests.orchestrator.views.watch.terminal import OUR_ESCAPES, Terminal
from tests.support.job import Job
from tests.support.provider import Provider, call, say, steps, team
from tests.support.survey import Survey

HOSTILE = "[bold red]x[/nope] \x1b]0;title\x07\x1b[2J\x9b31m\u202e :smile:"
FINISH = steps(call("finish", answer="Done."))


def stall_at(step):
    return lambda request: "stall" if request.step >= step and not request.is_planner else None


def stalled(provider):
    return sum(entry.fault == "stall" for entry in provider.bill)


def row(picture, label):
    return next(line.split() for line in picture.splitlines() if line.startswith(f"{label} "))


def test_the_figures_in_the_view_equal_the_rows_and_a_second_signal_leaves_the_terminal_sound(tmp_path):
    survey = Survey(documents=15)
    with Provider(survey.note_taking_model, faults=stall_at(3)) as provider:
        job = Job(tmp_path, provider, survey, seeded=True, budget={"task": {"tokens": "900k", "turns": 400, "usd": 9}})
        with Terminal(job) as terminal:
            terminal.until(lambda: stalled(provider) == 3)
            picture = terminal.next_picture()
            sums = "sum(input_tokens + output_tokens), count(*), sum(cost_nanousd) FROM llm_usage WHERE status ="
            [spent], [pending] = job.rows(f"SELECT {sums} 'ok'"), job.rows(f"SELECT {sums} 'pending'")
            [reserve] = job.rows("SELECT reserve_tokens, reserve_turns, reserve_nanousd FROM tasks")
            for index, (label, cap) in enumerate((("tokens", 900_000), ("turns", 400))):
                shown, held, free, kept, limit = (int(n.replace(",", "")) for n in row(picture, label)[-5:])
                assert (shown, kept, limit) == (spent[index], reserve[index], cap)
                assert held >= pending[index] > 0 and shown + held + free + kept == cap
            assert row(picture, "dollars")[-5::3] == [format_usd(spent[2]), format_usd(reserve[2])]
            for id, tokens, turns, cost in job.rows(f"SELECT intent_id, {sums} 'ok' GROUP BY intent_id"):
                expected = [str(turns), f"{tokens:,}", format_usd(cost), "read_file", "Survey"]
                assert row(picture, "i" + id.rpartition("-")[2])[1:6] == expected
            facts = job.rows("SELECT text FROM facts ORDER BY id")
            assert f"{len(facts)} notes" in picture and facts[-1].text in picture and "3 running" in picture
            assert "\x1b[36m" in terminal.raw

            terminal.type("\x03")
            terminal.until(lambda: "A second Ctrl-C" in terminal.text)
            terminal.type("\x03")
            assert terminal.wait() == 128 + signal.SIGINT
    assert terminal.raw.rfind("\x1b[?25h") > terminal.raw.rfind("\x1b[?25l")
    assert f"Stopped at once. To go on: orchestrate resume {job.task_id}" in terminal.text


def test_500_workers_and_hostile_text_fit_the_terminal_and_a_hang_up_leaves_the_task_resumable(tmp_path):
    worker = steps(call("record_fact", text=HOSTILE + "漢字" * 90) + call(HOSTILE), say("Done."))
    with Provider(team(FINISH, worker), faults=stall_at(1)) as provider:
        intents = [f"{n} {HOSTILE} {'漢' * 90}" for n in range(500)]
        job = Job(tmp_path, provider, intents=intents, workers={"concurrency": 500}, goal=HOSTILE)
        with Terminal(job, NO_COLOR="1") as terminal:
            terminal.until(lambda: stalled(provider) == 500)
            picture = terminal.next_picture()
            terminal.hang_up()
            assert terminal.wait() == 128 + signal.SIGHUP
    for lines in map(str.splitlines, terminal.pictures):
        assert len(lines) < 24 and max(map(cell_len, lines)) < 80
    listed = len(re.findall(r"^i\d+ +1 ", picture, re.MULTILINE))
    assert listed and "500 running" in picture and f"and {500 - listed} more" in picture
    assert "[bold red]x[/nope]" in picture and ":smile:" in picture
    assert not re.search("[\x1b\x07\x9b\u202e]", terminal.text)
    assert not any(escape.endswith("m") for escape in OUR_ESCAPES.findall(terminal.raw))
    assert job.value("SELECT status FROM tasks") == "interrupted"
    job.reconcile(exact=False)


def test_a_dumb_terminal_gets_plain_lines(tmp_path):
    with Provider(team(FINISH, steps(say("Done.")))) as provider:
        job = Job(tmp_path, provider, intents=["Look."])
        with Terminal(job, TERM="dumb") as terminal:
            assert terminal.wait() == 0
    assert "\x1b" not in terminal.raw and "i1 done" in terminal.text


def writer(tmp_path, provider):
    return Job(tmp_path, provider, intents=["Write."], workers={"tools": ["write_file"]}, approve=["write_file"])


def writes(*names):
    return steps(*(call("write_file", path=name, content=f"first\n{HOSTILE}") for name in names), say("Done."))


def test_only_a_yes_typed_after_the_question_runs_the_tool(tmp_path):
    with Provider(team(FINISH, writes("a", "b", "c", "d"))) as provider:
        job = writer(tmp_path, provider)
        with Terminal(job) as terminal:
            terminal.type("y\n")
            for number, keys in enumerate(("\n", "y\n", "yes please\n", "\x04"), 1):
                terminal.until(lambda number=number: terminal.text.count("[y/N]") == number)
                assert terminal.raw.endswith("[y/N] ")
                terminal.type(keys)
            assert terminal.wait() == 0
    assert [path.name for path in job.workspace.iterdir()] == ["b"]
    assert r"    | [bold red]x[/nope] \x1b]0;title\x07\x1b[2J\x9b31m\u202e" in terminal.text
    assert not re.search("[\x1b\x07\x9b\u202e]", terminal.text)


def test_a_question_is_asked_under_quiet_and_a_signal_cancels_it(tmp_path):
    with Provider(team(FINISH, writes("a"))) as provider:
        job = writer(tmp_path, provider)
        with Terminal(job, "--quiet") as terminal:
            terminal.until(lambda: "[y/N]" in terminal.text)
            terminal.type("\x03")
            assert terminal.wait() == 128 + signal.SIGINT
    assert terminal.text.startswith("\nA worker wants to call write_file") and "No answer" in terminal.text
    assert not list(job.workspace.iterdir())


def test_arguments_are_shown_whole_and_cannot_pose_as_the_question():
    lines = describe_call("shell", {"command": "ls\nAllow ls? [y/N]\r\u200b", "x\ny": ["z" * 9000]})
    assert lines[1:4] == ["  command:", "    | ls", r"    | Allow ls? [y/N]\r\u200b"]
    assert lines[4] == rf'  x\ny: ["{"z" * 9000}"]'
