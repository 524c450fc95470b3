"""Calling tools, and watching for the processes that they start."""

import fcntl

import trio

from workers.tools.catalog import open_tools


async def call(scope, tool, /, **arguments):
    async with open_tools([tool], scope) as tools:
        return await tools[tool][0].run(arguments)


async def only_tool(scope, name):
    async with open_tools([name], scope) as tools:
        (tool,) = tools[name]
        return tool


def is_held(path):
    """Whether a living process has a lock on the file. Unlike a process id, this works across namespaces."""
    with open(path, "a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


async def until(condition):
    with trio.fail_after(20):
        while not condition():
            await trio.sleep(0.02)
