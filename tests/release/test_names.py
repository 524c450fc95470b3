"""Every name that a release gave its users is still there. New ones are welcome."""

import json

import pytest

from scripts.reference import FACTS
from tests.release import surface
from tests.release.database import RELEASES, read_fixture


def released(kind):
    return {name for release in RELEASES for name in json.loads(read_fixture(release, "names.json"))[kind]}


@pytest.mark.parametrize("kind", ["flags", "task_file_keys", "python_names"])
def test_no_name_is_gone(kind):
    assert released(kind) - getattr(surface, kind)() == set()


def test_no_column_of_a_table_or_a_view_is_gone(db, database_url):
    assert released("sql_columns") - surface.sql_columns(database_url) == set()


def test_no_event_and_no_field_of_an_output_is_gone_and_the_reference_has_those_there_are(tmp_path):
    found = surface.output_fields(tmp_path)
    assert released("output_fields") - found == set()
    for name, form in FACTS["output"].items():
        fields = {path.removeprefix(f"{name}.").split(".")[0] for path in found if path.startswith(f"{name}.")}
        assert fields - set(" ".join(form["fields"]).split()) == set(), name
