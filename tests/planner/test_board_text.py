"""The board, cut to a size."""

from hypothesis import given, settings
from hypothesis import strategies as st

from budgets.bounds import utf8_size
from planner.board import Board, Intent
from planner.board_text import SECTIONS, BoardText
from workers.runtime.records import Note

HEADING_BYTES = sum(len(heading) + 2 for heading in SECTIONS)


def board_of(results=(), facts=(), findings=(), queued=0):
    intents = [Intent(n, f"t-{n}", f"Job {n}", "worker", status="done", result=r) for n, r in enumerate(results, 1)]
    intents += [Intent(n, f"t-{n}", f"Job {n}", "worker") for n in range(len(intents) + 1, len(intents) + queued + 2)]
    notes = [Note("", "fact", "t-1", "", text, "a.txt") for text in facts]
    notes += [Note("", "finding", "t-1", "Alert", text, None) for text in findings]
    board = Board(journal=None)
    weight = BoardText(board)
    board.watch(weight.update)
    board.restore(intents, notes)
    return board, weight


def shown(board, size, last_round=False):
    view = BoardText(board).view(size, last_round=last_round)
    return view, "\n".join(part.text for part in view.parts)


def test_the_longest_entries_give_way_first_and_keep_both_ends():
    board, _ = board_of(results=["short and whole", "OPENING " + "padding " * 2000 + "CLOSING"])
    view, text = shown(board, 1000)
    assert all(word in text for word in ("short and whole", "OPENING", "CLOSING"))
    assert (view.shortened, view.omitted) == (1, 0)


def test_the_list_of_unstarted_work_gives_way_before_any_result():
    board, _ = board_of(results=["x" * 3000], queued=5000)
    view, text = shown(board, 4000)
    assert "x" * 3000 in text and "[queued]" in text
    assert (view.shortened, view.omitted) == (0, 0)


def test_findings_are_the_last_to_be_left_out():
    board, _ = board_of(results=[f"result {n}" for n in range(500)], findings=["the roof leaks"])
    view, text = shown(board, 600)
    assert "the roof leaks" in text
    assert view.omitted == 500 - text.count("result ") > 0


texts = st.lists(st.builds(str.__mul__, st.text("ab é漢\n", min_size=1, max_size=8), st.integers(1, 200)), max_size=12)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(results=texts, facts=texts, queued=st.integers(0, 200), size=st.integers(0, 5000))
def test_a_view_fits_its_size_and_the_reserve_covers_a_whole_one(results, facts, queued, size):
    board, weight = board_of(results, facts, queued=queued)
    assert utf8_size(shown(board, size)[1]) <= size + HEADING_BYTES
    whole, text = shown(board, 10**9, last_round=True)
    assert whole.size <= weight.last_round_bytes + HEADING_BYTES
    assert all(entry in text for entry in results + facts)
