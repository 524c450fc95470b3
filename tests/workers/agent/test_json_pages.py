"""Which line of a page a very small model is shown first."""

import pytest

from workers.agent.json_pages import nearest_line

LEASE = ["The lease is for the shop.", "The tenant pays the rent monthly.", "The lease renews in March."]


@pytest.mark.parametrize(
    ("lines", "text", "expected"),
    [
        (LEASE, "When is the renewal of the lease?", "The lease renews in March."),
        (LEASE, "HOW OFTEN IS RENT PAID?", "The tenant pays the rent monthly."),
        (["Срок аренды: год.", "Плата вносится ежемесячно."], "Какая плата?", "Плата вносится ежемесячно."),
        (LEASE, "Summarise it.", None),
        (LEASE[:1], "What is the lease for?", None),
        ([], "Anything?", None),
        (["Nothing.", "rent " * 200], "What is the rent?", None),
    ],
)
def test_a_line_leads_only_if_it_stands_out_and_is_short(lines, text, expected):
    assert nearest_line(lines, text) == expected
