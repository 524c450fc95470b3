"""Runs inside the sandbox: opens the gateway's port there, hands the socket out, and becomes the agent's reaper.

This is a script: `launcher.py CHANNEL PORT PROGRAM [ARGUMENT...]`. CHANNEL is one end of a pair of Unix sockets. A
socket belongs to the network in which it was made, so the gateway can serve a sandbox that has no way out.
"""

import os
import socket
import sys


def main(channel: int, port: int, argv: list[str]) -> None:
    with socket.create_server(("127.0.0.1", port), backlog=1024) as listener:
        socket.send_fds(way_out := socket.socket(fileno=channel), [b"."], [listener.fileno()])
    way_out.detach()  # it is the reaper's lifeline
    os.execv(argv[0], argv)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
