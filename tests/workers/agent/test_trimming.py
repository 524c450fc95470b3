"""What a worker is shown of its earlier results, on virtual time."""

import pytest

from tests.support.provider import Provider, call, say, steps
from tests.support.virtual import VirtualRun
from workers.conversation.entries import Entry
from workers.conversation.stored import Marks
from workers.models.messages import Message, ToolCall

TEXT = "".join(f"This is line {n} of the file, and it goes on for a while.\n" for n in range(1, 401))
TWO_PAGES = call("read_file", path="a.txt", limit=100) + call("read_file", path="a.txt", offset=301, limit=100)


def requests_of(tmp_path, *replies, tokens=500_000):
    provider = Provider(steps(*replies, say("Done.")), counting=False)
    run = VirtualRun(tmp_path, provider, intents=["Read."], planner="none", budget={"task": {"tokens": tokens}})
    (run.workspace / "a.txt").write_text(TEXT)
    run.start()
    return provider.requests


def hidden(request):
    return [result.startswith("[Hidden") for result in request.results[:2]]


@pytest.mark.parametrize(
    ("source", "at_once", "a_turn_later"),
    [
        ("a.txt", [True, True], [True, True]),
        ("./a.txt:301-390", [False, True], [False, True]),
        ("a.txt:20", [False, False], [True, False]),
        ("a.txt, lines 200 to 210", [False, False], [False, False]),
        ("b.txt", [False, False], [False, False]),
    ],
)
def test_a_note_hides_only_the_pages_that_it_cites(tmp_path, source, at_once, a_turn_later):
    requests = requests_of(tmp_path, TWO_PAGES, call("record_fact", text="Seen.", source=source), call("list_files"))
    assert [hidden(request) for request in requests[2:]] == [at_once, a_turn_later]


def test_a_stub_says_what_it_hides_and_recall_brings_it_back(tmp_path):
    requests = requests_of(tmp_path, TWO_PAGES, call("record_fact", text="Seen.", source="a.txt"), call("recall", id=3))
    assert requests[2].results[1] == "[Hidden: lines 301-400 of a.txt. recall(id=3)]"
    assert requests[3].results[-1] == requests[1].results[1]


def test_a_result_that_cannot_be_paid_for_whole_is_shown_in_part_up_to_a_line_end(tmp_path):
    requests = requests_of(tmp_path, call("read_file", path="a.txt"), tokens=20_000)
    shown, _, stub = requests[1].results[0].rpartition("\n")
    assert not requests[1].told("[Budget reached]")
    assert shown.endswith("for a while.") and 3000 < len(shown) < len(TEXT)
    assert "more characters: recall(id=2" in stub


def test_a_clipped_command_keeps_its_end():
    result = Message("tool", TEXT + "[exit 1]", call_id="c")
    text = Entry(2, result, Marks(), shown=1000, call=ToolCall("c", "shell", "{}")).view().text
    assert text.startswith("This is line 1 ") and text.endswith("[exit 1]") and len(text) < 1100
