import asyncio
from types import SimpleNamespace

import pytest

from tests.support import loopback


@pytest.fixture
def trickling(monkeypatch):
    """The scripted provider writes each response in small pieces, which end anywhere, as a real network delivers it."""
    send = loopback._Connection._send

    def send_in_pieces(connection, response):
        transport, loop, whole = connection.transport, asyncio.get_running_loop(), []
        connection.transport = SimpleNamespace(write=whole.append, close=transport.close)
        send(connection, response)
        connection.transport, data = transport, b"".join(whole)
        for number, start in enumerate(range(0, len(data), 97)):
            loop.call_later(number / 2000, transport.write, data[start : start + 97])

    monkeypatch.setattr(loopback._Connection, "_send", send_in_pieces)
