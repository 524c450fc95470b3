"""The database that each release wrote, as text: each dialect's tables, and one set of rows that fits both."""

import json
from pathlib import Path

import sqlalchemy

from tests.support.survey import Survey

FIXTURES = Path(__file__).parent / "fixtures"
RELEASES = ("c7b3371", "4adc90e")  # the commits, each with a folder in fixtures/
SURVEY = Survey(documents=6, per_intent=2, size=120)
POOL = "team"


def engine_for(url):
    url = url.replace("postgresql://", "postgresql+psycopg://")
    return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)


def read_fixture(release, name, **places):
    """The text of a fixture, with each <place> filled in: the task's folder and its provider's address."""
    text = (FIXTURES / release / name).read_text(encoding="utf-8")
    for place, value in places.items():
        text = text.replace(f"<{place}>", str(value))
    return text


def restore(release, url, **places):
    """Fill an empty database without any of today's code. Returns the rows, by table."""
    engine, tables = engine_for(url), json.loads(read_fixture(release, "rows.json", **places))
    with engine.begin() as connection:
        for statement in filter(str.strip, read_fixture(release, f"{engine.dialect.name}.sql").split(";")):
            connection.exec_driver_sql(statement)
        for table, (columns, *rows) in tables.items():
            names, marks = ", ".join(f'"{name}"' for name in columns), ", ".join(f":{name}" for name in columns)
            insert = sqlalchemy.text(f"INSERT INTO {table} ({names}) VALUES ({marks})")
            for row in rows:
                connection.execute(insert, dict(zip(columns, row, strict=True)))
    return tables


def dump(url):
    """Each table as its column names followed by its rows, in the same form from either database."""
    engine, metadata = engine_for(url), sqlalchemy.MetaData()
    metadata.reflect(engine)
    tables = {}
    with engine.connect() as connection:
        for name, table in sorted(metadata.tables.items()):
            rows = connection.execute(table.select().order_by(*table.primary_key))
            tables[name] = [table.columns.keys(), *([_plain(value) for value in row] for row in rows)]
    return tables


def _plain(value):
    return value.isoformat(" ", "microseconds") if hasattr(value, "isoformat") else value
