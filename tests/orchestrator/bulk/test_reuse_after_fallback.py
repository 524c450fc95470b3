"""A fallback's result is that model's, and not the first model's."""

from tests.orchestrator.bulk.conftest import labeller
from tests.support.provider import Provider


def test_a_fallbacks_result_is_taken_only_while_the_task_names_that_model(table_job):
    job = table_job().tickets(2)
    job.task["workers"]["concurrency"] = 1
    job.provider.faults = lambda request: None if "ticket 0" in request.opening else "quota"
    with Provider(labeller) as other:
        job.task["model"]["fallback"] = [other.settings("openai") | {"name": "cheap"}]
        first = job.run_here()
        job.provider.faults = lambda request: None
        second, bought = job.bought(reuse=first.task_id)
    assert bought == [] and len(other.bill) == 1
    del job.task["model"]["fallback"]
    third, bought = job.bought(reuse=second.task_id)
    assert bought == [1] and "a fallback" in third.warnings[0]
