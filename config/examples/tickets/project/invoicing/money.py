def split(cents: int, parts: int) -> list[int]:
    """Share an amount as evenly as whole cents allow."""
    if parts < 1:
        raise ValueError("there must be at least one part")
    return [round(cents / parts)] * parts
