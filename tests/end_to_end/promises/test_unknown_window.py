"""A window that nobody declared, found by overflowing it."""

import pytest

from tests.support.survey import codes_in


@pytest.mark.parametrize("slack", [0, 30, 600])
def test_nothing_is_lost_even_if_the_last_request_that_fitted_left_no_room_for_a_notice(surveying, slack):
    def survey(window):
        job = surveying(20, 20, size=4000, seeded=True, provider={"window": window, "counting": False})
        del job.task["model"]["context_window"]
        return job, job.run_here().answer

    roomy, _ = survey(128_000)
    sizes = sorted(entry.charge.input for entry in roomy.provider.bill if not entry.request.is_planner)
    job, answer = survey(sizes[12] + slack)
    assert codes_in(answer) == job.survey.codes
    assert 1 <= sum(entry.fault == "overflow" for entry in job.provider.bill) <= 3
    job.reconcile()
