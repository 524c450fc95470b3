"""What the other processes do in the tests of storage. Each speaks to its test through a pipe."""

import os
import random
import resource
import signal

import trio

from budgets.amounts import NOTHING, Amount
from orchestrator.pools.leases import open_lease
from orchestrator.store import writer
from orchestrator.store.database import open_database, utc_now
from orchestrator.store.journal import Fence, open_journal
from orchestrator.store.locks import is_locked, try_lock
from tests.support.rows import NOON, add, add_task, usage
from workers.runtime.records import StorageError


def create_and_use(pipe, url, task_id):
    pipe.send("ready")
    pipe.recv()
    with open_database(url) as db:
        add_task(db, task_id)
    pipe.send("done")


def hold_lock_and_fork(pipe, url, name):
    assert try_lock(open_database(url), name)
    if os.fork() == 0:
        pipe.send("child runs")
        pipe.poll(60)
        os._exit(0)
    signal.pause()


def probe_for_ever(pipe, url, name):
    db = open_database(url)
    pipe.send("probing")
    while True:
        is_locked(db, name)


def pause_inside_a_commit(pipe, url):
    def check_and_stop(*_):
        writer._check = check
        pipe.send("holding the row")
        signal.raise_signal(signal.SIGSTOP)

    async def main():
        async with open_journal(open_database(url), "t1", fence=Fence.owner("t1", "me")) as journal:
            journal.insert("llm_usage", usage())

    check, writer._check = writer._check, check_and_stop
    try:
        trio.run(main)
    except StorageError as error:
        pipe.send(type(error).__name__)


def fill_the_disk(pipe, url):
    """A limit on file size stands in for the disk, and is lifted before the journal closes."""

    async def main():
        async with open_journal(open_database(url), "t1") as journal:
            limits = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
            errors = []
            for number in range(3):
                journal.insert("facts", {"id": str(number), "text": "x" * 300_000, "at": NOON})
                try:
                    await journal.flush()
                except StorageError as error:
                    errors.append(str(error))
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        pipe.send((errors, str(journal.failure)))

    trio.run(main)


def draw_and_spend(pipe, url):
    """For each order, spends all that it can get in random steps. It may die as a crash would, leaving its lease."""
    db = open_database(url)
    while True:
        name, task_id, pool, shares_task, seed = pipe.recv()
        chance = random.Random(seed)
        lock = None if shares_task else try_lock(db, task_id)
        lease = open_lease(db, id=name, task_id=task_id, pool=pool, shares_task=shares_task, now=utc_now())
        spent, crashes = NOTHING, not shares_task and chance.random() < 0.3
        for _ in range(chance.randint(3, 10)):
            call = Amount(chance.randint(1, 200), 1, chance.randint(1, 200))
            ahead = Amount(chance.randint(0, 200), chance.randint(0, 2), chance.randint(0, 200))
            if lease.draw(spent, spent + call + ahead, spent, True, NOON).amount.covers(spent + call):
                row = usage(call.tokens, id=f"{name}/{spent.turns}", cost_nanousd=call.nanousd, pool=pool)
                add(db, "llm_usage", row, task_id=task_id, lease_id=name, status="pending")
                spent += call
        if not crashes:
            lease.close()
        if lock:
            lock.release()
        pipe.send(spent)
