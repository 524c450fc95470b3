"""Shows a cell as its number format means it, at full precision, and gets the value back from that."""

from __future__ import annotations

import re
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

NumberFormat = str | int  # a code, or the id of one that Excel words in the reader's language
Shown = str | int | float | bool

EXACT_INTEGERS = 10**15  # Excel keeps 15 digits
_PERCENT_IDS, _DOLLAR_IDS = (9, 10), (5, 6, 7, 8, 42, 44)
_ASIAN_DATE_IDS = {27, 28, 29, 30, 31, 36, *range(50, 59)}  # which calamine takes for numbers
_DAY_ZERO = datetime(1899, 12, 30)
_TOKEN = re.compile(r'"[^"]*"|\[[^]]*\]|[\\_*].|(?i:general)|.')
_DURATION = re.compile(r"(-?)(\d+):(\d\d):([\d.]+)")


class _Dress(NamedTuple):
    """What a format adds to a number's meaning."""

    before: str = ""
    after: str = ""
    scale: int = 1
    mask: tuple[str, ...] = ()  # for a whole number: its digits' places, and what stands between them


_PLAIN = _Dress()


def shown(value: object, number_format: NumberFormat | None) -> Shown:
    """A number stays one unless its format adds a percent sign, a currency, a unit or zeros. Dates are ISO."""
    if isinstance(value, str):
        return value.replace("\r\n", "\n").strip()
    if not isinstance(value, (float, int)):
        return _moment(value)
    if isinstance(value, bool):
        return value
    if number_format in _ASIAN_DATE_IDS and 0 < value < 1e6:
        return _moment(_DAY_ZERO + timedelta(value))
    number = int(value) if value % 1 == 0 and abs(value) < EXACT_INTEGERS else float(f"{value:.15g}")
    if number_format is None or (dress := _dress(number_format, number < 0)) == _PLAIN:
        return number
    digits = format((Decimal(repr(abs(number))) * dress.scale).normalize(), "f")
    if dress.mask and digits.isdigit():
        digits = _masked(digits, dress.mask)
    text = f"{'-' * (number < 0)}{dress.before}{digits}{dress.after}"
    return number if text == str(number) else text


def stored(text: str, number_format: NumberFormat) -> float | datetime | timedelta:
    """The value that `shown` gave this text for. Raises ValueError if there is none."""
    if duration := _DURATION.fullmatch(text):
        sign, *parts = duration.groups()
        return timedelta(hours=int(parts[0]), minutes=int(parts[1]), seconds=float(parts[2])) * (-1 if sign else 1)
    is_negative = text.startswith("-")
    dress = _dress(number_format, is_negative)
    if dress == _PLAIN:
        return datetime.fromisoformat(text)
    digits = text.removeprefix("-").removeprefix(dress.before).removesuffix(dress.after)
    number = float(f"{re.sub(r'[^0-9.]', '', digits)}e-{2 * (dress.scale > 1)}")
    return -number if is_negative else number


def _moment(value: object) -> str:
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(abs(value).total_seconds()), 60)
        return f"{'-' * (value < timedelta())}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(value.date() if isinstance(value, datetime) and value.time() == time() else value)


@lru_cache(maxsize=1024)
def _dress(number_format: NumberFormat, is_negative: bool) -> _Dress:
    if isinstance(number_format, int):
        return (
            _Dress(after="%", scale=100)
            if number_format in _PERCENT_IDS
            else _Dress("$" * (number_format in _DOLLAR_IDS))
        )
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(number_format):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    has_conditions = bool(re.search(r"\[[<>=]", number_format))
    tokens = sections[is_negative and len(sections) > 1 and not has_conditions]
    places = [index for index, token in enumerate(tokens) if token.lower() in ("0", "#", "?", "general")]
    if (
        not places
        or any(token in tuple("dmyhsDMYHS/") for token in tokens)
        or re.search(r"(?i)0e[+-]", "".join(tokens))
    ):
        return _PLAIN  # a date, a fraction or scientific notation
    head, body, tail = tokens[: places[0]], tokens[places[0] : places[-1] + 1], tokens[places[-1] + 1 :]
    before, after = ("".join(map(_literal, part)) for part in (head, tail))
    if has_conditions or tail[:1] == [","]:  # the K of thousands does not fit the whole number
        before, after = (re.sub("[^%$€£¥]", "", part) for part in (before, after))
    mask = tuple(token if token in ("0", "#") else _literal(token) for token in body)
    is_code = "." not in body and "," not in body and "%" not in tokens and not re.search("[1-9.]", "".join(mask))
    is_padded = is_code and (body.count("0") > 1 or not set(mask) <= {"0", "#", ""})
    if not is_padded:  # a sign is always a minus in front
        before, after = before.strip("+-() \xa0"), after.lstrip("+-)").rstrip("+-() \xa0")
    before += " " * (before[-1:].isalpha() and not is_padded)
    return _Dress(before, after, 100 if "%" in tokens else 1, mask if is_padded else ())


def _literal(token: str) -> str:
    if token[0] == "[":
        return token[2:-1].partition("-")[0] if token[1] == "$" else ""  # [$€-407], and not a colour
    if token[0] in '"\\':
        return token[1:].removesuffix('"')
    return "" if token[0] in "_*,.?@" or token.lower() == "general" else token


def _masked(digits: str, mask: tuple[str, ...]) -> str:
    text = ""
    for place in reversed(mask):
        if place in ("0", "#"):
            place, digits = digits[-1:] or place.strip("#"), digits[:-1]
        text = place + text
    return digits + text if digits else re.sub(r"^\D+", "", text)
