import multiprocessing

import pytest


@pytest.fixture
def spawn():
    """Runs `function(pipe, *args)` in a real process, and gives that process with our end of the pipe as `.pipe`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.support.store_processes", "psycopg", "sqlalchemy.dialects.postgresql"])
    started = []

    def start(function, *args):
        ours, theirs = context.Pipe()
        process = context.Process(target=function, args=(theirs, *args))
        process.start()
        theirs.close()
        process.pipe = ours
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.join()
