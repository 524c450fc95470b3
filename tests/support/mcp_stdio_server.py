"""An MCP server that misbehaves on request, written by hand so that it starts quickly. It locks the file `lock`."""

import fcntl
import json
import os
import sys
import time

ECHO = sys.argv[1] if sys.argv[1:] else "echo"  # the only tool, if the file echo.json holds its schema


def run(tool, arguments):
    if tool == ECHO:
        return arguments.get("result") or {"content": [{"type": "text", "text": json.dumps(arguments)}]}
    if tool == "die":
        sys.exit("out of cheese")
    if tool == "hang":
        time.sleep(40)
    text = "x" * 100_000 if tool == "flood" else json.dumps({"pid": os.getpid(), "env": dict(os.environ)})
    return {"content": [{"type": "text", "text": text}], "isError": tool == "fail"}


def answer(request):
    if request["method"] == "initialize":
        info = {"name": "test", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
    if request["method"] == "tools/list" and os.path.exists("echo.json"):
        with open("echo.json") as schema:
            return {"result": {"tools": [{"name": ECHO, "inputSchema": json.load(schema)}]}}
    if request["method"] == "tools/list":
        names = ["about", "die", "hang", "flood", "fail", "dotted.name"]
        return {"result": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}}
    if request["method"] == "tools/call":
        return {"result": run(request["params"]["name"], request["params"].get("arguments"))}
    return {"error": {"code": -32601, "message": "no such method"}}


with open("lock", "a") as lock:
    fcntl.flock(lock, fcntl.LOCK_SH)
    print("a banner", flush=True)
    print("a log line", file=sys.stderr)
    if os.path.exists("mute"):
        open("up", "w").close()
        time.sleep(40)
    for line in sys.stdin:
        if "id" in (request := json.loads(line)):
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer(request)}), flush=True)
