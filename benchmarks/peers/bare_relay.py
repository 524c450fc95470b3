"""The floor for the gateway: Hypercorn passes each request to one provider, and nothing is parsed, held or stored.

bare_relay.py PROVIDER_URL COMMAND... runs the command against the relay.
"""

import os
import re
import socket
import sys
from functools import partial
from urllib.parse import urlsplit

import trio
from hypercorn.config import Config
from hypercorn.trio import serve


async def relay(upstream, scope, receive, send):
    message = await receive()
    if scope["type"] == "lifespan":
        await send({"type": "lifespan.startup.complete"})
        await trio.sleep_forever()
    body = message["body"]
    while message["more_body"]:
        message = await receive()
        body += message["body"]
    await upstream.send_all(b"POST %b HTTP/1.1\r\ncontent-length: %d\r\n\r\n%b" % (scope["raw_path"], len(body), body))
    head, _, reply = (await upstream.receive_some()).partition(b"\r\n\r\n")
    length = re.search(rb"content-length: (\d+)", head)[1]
    while len(reply) < int(length):
        reply += await upstream.receive_some()
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", length)]})
    await send({"type": "http.response.body", "body": reply})


async def main(provider, command):
    upstream = await trio.open_tcp_stream(provider.hostname, provider.port)
    listener = socket.create_server(("127.0.0.1", 0))
    env = os.environ | {"OPENAI_BASE_URL": f"http://127.0.0.1:{listener.getsockname()[1]}/v1", "OPENAI_API_KEY": "none"}
    config = Config()
    config.bind, config.errorlog = [f"fd://{listener.detach()}"], None
    config.include_server_header = config.include_date_header = False
    async with trio.open_nursery() as nursery:
        nursery.start_soon(partial(serve, partial(relay, upstream), config, mode="asgi"))
        await trio.run_process(command, env=env)
        nursery.cancel_scope.cancel()


trio.run(main, urlsplit(sys.argv[1]), sys.argv[2:])
