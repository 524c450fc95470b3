from orchestrator.views.watch.digest import EventDigest


def test_an_outage_is_said_once_and_again_if_it_comes_back():
    call = {"kind": "call", "model": "m", "intent_id": None, "role": "worker", "status": "error", "error": "no route"}
    waits = [{"kind": "waiting", "model": "m", "state": "down", "message": f"Next try in {n} s."} for n in (1, 2)]
    events = [call, waits[0], call, waits[1], call | {"error": "bad key"}, call | {"status": "ok"}, call]
    digest = EventDigest()
    assert [line for event in events for line in digest.lines(event)] == [
        "worker call failed: no route",
        "Next try in 1 s.",
        "worker call failed: bad key",
        "worker call failed: no route",
    ]
