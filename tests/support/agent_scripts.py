"""Scripted models for outside agents, which have no tools for notes and name their own tools as they please."""

import re
import shutil
from pathlib import Path

from tests.support.dialects import Responses
from tests.support.script import Call, Reply, call, say
from tests.support.survey import codes_in, file_name

SCRIPTS = Path(__file__).parents[1] / "workers" / "gateway" / "agents"
_RANGE = re.compile(r"Survey documents (\d+) through (\d+)\.")
_SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"  # the only way in which mini-swe-agent ends


def install(script, workspace):
    """Put a script where the sandbox shows it, and return its name."""
    return Path(shutil.copy(SCRIPTS / script, workspace)).name


def surveyor(request):
    """Reads one document a turn, with whichever tool the agent has for that, and then lists their codes."""
    found = _RANGE.search(request.text)
    if found is None:
        return say("A title.")
    mine = range(int(found[1]), int(found[2]) + 1)
    seen = sorted(code for code in codes_in(request.text) if int(code.split("-")[1]) in mine)
    following, report = int(seen[-1].split("-")[1]) + 1 if seen else mine.start, say("Codes: " + " ".join(seen))
    if request.told("[Budget reached]") or not request.tools:
        return report
    if following in mine:
        return _read(request.tools, file_name(following))
    return report + call("bash", command=_SUBMIT) if _SUBMIT in request.text else report


def with_planner(survey):
    return lambda request: survey.planner(request) if request.is_planner else surveyor(request)


def _read(tools, path):
    if "read_file" in tools:
        return call("read_file", path=path)
    if "Bash" in tools:
        return call("Bash", command=f"cat {path}")
    if "exec" in tools:
        return Reply(calls=(Call("exec", f'text((await tools.exec_command({{cmd: "cat {path}"}})).output)'),))
    if "exec_command" in tools:
        return call("exec_command", cmd=f"cat {path}")
    return call("bash", command=f"cat {path}", **({"description": "Read it"} if "glob" in tools else {}))


class CodexResponses(Responses):
    """Responses as Codex speaks it to a model that it knows: its tools are an item, and `exec` takes free text."""

    def read(self, body):
        tools, items = [], []
        for item in body["input"]:
            if (kind := item.get("type", "message")) == "additional_tools":
                tools += [tool for namespace in item["tools"] for tool in namespace["tools"]]
            else:
                items.append(item | {"type": kind.replace("custom_tool", "function"), "arguments": item.get("input")})
        return super().read(body | {"input": items, "tools": tools})

    def whole(self, id, body, reply, charge):
        response = super().whole(id, body, reply, charge)
        for item in response["output"]:
            if item.get("name") == "exec":
                item |= {"type": "custom_tool_call", "input": item.pop("arguments")}
        return response
