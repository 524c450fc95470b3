"""Every name that release 0.1.0 gave its users is still there. New ones are welcome."""

import json

import pytest

from tests.release import surface
from tests.release.database import read_fixture

RELEASED = {kind: set(names) for kind, names in json.loads(read_fixture("names.json")).items()}


@pytest.mark.parametrize("kind", ["flags", "task_file_keys", "python_names"])
def test_no_name_is_gone(kind):
    assert RELEASED[kind] - getattr(surface, kind)() == set()


def test_no_column_of_a_table_or_a_view_is_gone(db, database_url):
    assert RELEASED["sql_columns"] - surface.sql_columns(database_url) == set()


def test_no_event_and_no_field_of_an_output_is_gone(tmp_path):
    assert RELEASED["output_fields"] - surface.output_fields(tmp_path) == set()
