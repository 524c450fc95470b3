import pytest

from budgets.errors import ConfigError
from budgets.parsing import parse_limit


@pytest.mark.parametrize(
    "written", ["200000", "200_000", "200,000", "200k", "200K", "0.2M", ".2m", "2e5", " 200 k ", 200_000, 2e5]
)
def test_tokens_read_as_people_mean_them(written):
    tokens = parse_limit("tokens", written)
    assert (tokens, type(tokens)) == (200_000, int)


@pytest.mark.parametrize(
    ("dimension", "written", "meant"),
    [
        ("tokens", "4.35k", 4350),  # 4.35 * 1000 is not a whole float
        ("turns", "010", 10),
        ("usd", "$2.50", 2.5),
        ("usd", "$1,200.50", 1200.5),
        ("usd", "0.125", 0.125),
        ("usd", 1e-6, 1e-6),
        ("seconds", "10m", 600),
        ("seconds", "10 min", 600),
        ("seconds", "1h30m", 5400),
        ("seconds", "1.5s", 1.5),
        ("seconds", "2d", 172_800),
        ("seconds", "90", 90),
        *((dimension, "0", 0) for dimension in ("tokens", "turns", "usd", "seconds")),
    ],
)
def test_each_dimension_has_its_own_units(dimension, written, meant):
    assert parse_limit(dimension, written) == meant


@pytest.mark.parametrize(
    ("dimension", "written", "cause"),
    [
        ("tokens", "1,5", "comma could mark"),
        ("tokens", "0,500", "comma could mark"),
        ("usd", "2,50", "comma could mark"),
        ("tokens", "1.500", "point could mark"),
        ("tokens", "200.000", "point could mark"),
        ("seconds", "1:30", "ambiguous"),
        ("seconds", "10M", "ambiguous"),
        ("turns", "1.5", "not a whole number"),
        ("usd", "-1", "negative"),
        ("tokens", "1e30", "above the largest"),
        ("usd", "1e-400", "too small"),  # as a float it would be 0, which is unlimited
        ("tokens", "$5", "not an amount"),
        ("seconds", "10ms", "not an amount"),
        *(("usd", odd, "not an amount") for odd in ("lots", "", "nan", "inf", "0x10", True, None, [1], "9" * 5000)),
    ],
    ids=lambda value: str(value)[:12],
)
def test_anything_else_is_refused_with_its_cause(dimension, written, cause):
    with pytest.raises(ConfigError, match=cause):
        parse_limit(dimension, written)
