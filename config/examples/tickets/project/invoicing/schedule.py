from datetime import date

from .money import split


def months_after(start: date, months: int) -> date:
    years, month = divmod(start.month - 1 + months, 12)
    return date(start.year + years, month + 1, start.day)


def instalments(cents: int, count: int, first_due: date) -> list[tuple[date, int]]:
    """Each instalment's due date and amount."""
    return [(months_after(first_due, number), amount) for number, amount in enumerate(split(cents, count))]
