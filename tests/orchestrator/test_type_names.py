"""A word means one thing: no two types in the source have the same name."""

import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]
DEFINITION = re.compile(r"^class (\w+)|^([A-Z][a-z][A-Za-z]*) = ", re.MULTILINE)  # a class, or an alias


def test_no_type_name_is_defined_twice():
    homes = defaultdict(list)
    for package in ("budgets", "workers", "planner", "orchestrator"):
        for path in (ROOT / package).rglob("*.py"):
            for found in DEFINITION.finditer(path.read_text(encoding="utf-8")):
                homes[found[1] or found[2]].append(str(path.relative_to(ROOT)))
    assert {"Amount", "Json", "Board", "Result"} <= homes.keys()
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
