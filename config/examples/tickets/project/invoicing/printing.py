def format_cents(cents: int) -> str:
    """An amount as it is printed on an invoice."""
    return f"{cents // 100}.{cents % 100:02}"
