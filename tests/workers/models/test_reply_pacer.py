import trio

from workers.models.http.reply_pacer import ReplyPacer

CROWD = 200


async def test_the_first_through_takes_its_next_steps_while_most_of_the_crowd_still_waits():
    pacer, through, ahead = ReplyPacer(), [], []

    async def act():
        await pacer.wait_turn()
        through.append(None)
        for _ in range(5):
            await trio.lowlevel.checkpoint()
        ahead.append(len(through))

    async with trio.open_nursery() as nursery:
        for _ in range(CROWD):
            nursery.start_soon(act)
    assert ahead[0] < CROWD / 2 and ahead[-1] == CROWD


async def test_cancellation_loses_no_reply_that_is_waiting():
    pacer, through = ReplyPacer(), []

    async def act():
        await pacer.wait_turn()
        through.append(None)

    async with trio.open_nursery() as nursery:
        for _ in range(CROWD):
            nursery.start_soon(act)
        nursery.cancel_scope.cancel()
    assert len(through) == CROWD
