"""The form in which a message is stored, which every release must go on reading."""

import json
from types import SimpleNamespace

from workers.conversation.stored import Marks, read_message, write_message
from workers.models.messages import Message, ToolCall
from workers.runtime.stopping import IntentStop


def row_of(message, marks):
    rows = []
    write_message(SimpleNamespace(write=rows.append, now=lambda: None), ("c", 0, "i"), message, marks)
    return vars(rows[0])


def test_a_reply_comes_back_whole():
    message = Message("assistant", "Voilà", (ToolCall("1", "t", '{"a": "é"}'),), native={"x": [1]}, unbound=True)
    marks = Marks(tokens=900, model=1, output=40, stop="done", files_read={"a.txt": "1f"})
    assert read_message(row_of(message, marks)) == (message, marks)


def test_only_what_is_set_is_stored_and_under_its_released_name():
    row = row_of(Message("tool", "No.", call_id="1", is_error=True), Marks())
    assert (row["calls"], json.loads(row["extra"])) == (None, {"call_id": "1", "error": True})
    assert row_of(Message("user", "Hi."), Marks())["extra"] is None


def test_a_stored_reason_is_read_as_an_intent_stop():
    row = {"role": "user", "text": "", "calls": None, "extra": '{"notice":"budget_reached","reason":"task_budget"}'}
    assert read_message(row)[1].reason is IntentStop.TASK_BUDGET
