"""Runs inside the sandbox: opens the gateway's port there, hands the socket out, and becomes the agent.

This is a script: `launcher.py CHANNEL PORT PROGRAM [ARGUMENT...]`. CHANNEL is one end of a pair of Unix sockets. A
socket belongs to the network in which it was made, so the gateway can serve a sandbox that has no way out.
"""

import os
import signal
import socket
import sys


def main(channel: int, port: int, argv: list[str]) -> None:
    with socket.socket(fileno=channel) as way_out, socket.create_server(("127.0.0.1", port), backlog=1024) as listener:
        socket.send_fds(way_out, [b"."], [listener.fileno()])
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and the agent would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(argv[0], argv)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror} in the sandbox. List what it needs under `mounts`.", file=sys.stderr)
        sys.exit(127)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
