"""Measures what one question about a library costs, when its largest file is attached and when it is fetched.

python -m benchmarks.question
"""

import random
import re
import tempfile
from pathlib import Path

from benchmarks.trial import TrialFailed
from tests.support.job import Job
from tests.support.provider import Provider, call, say

CORE = "src/core.py"
CORE_BYTES, OTHER_BYTES, OTHER_MODULES = 149_000, 15_000, 16
READ_LINES = 120  # around each match
_WORDS = "command option value context default parse name group flag prompt type error help usage token"
_RULE = re.compile(r"RULE_\d+")


def module(size, rules=()):
    """Made-up source of about `size` bytes, with the rules spread evenly through it."""
    rng, words, functions = random.Random(size), _WORDS.split(), []
    while sum(map(len, functions)) < size:
        a, b, c = rng.sample(words, 3)
        head = f'def {a}_{b}(self, {c}):\n    """{" ".join(rng.choices(words, k=9))}."""\n'
        functions.append(f"{head}    if {c} is None:\n        return self.{a}\n    return self.{b}({c})\n\n\n")
    for place, rule in enumerate(rules, 1):
        functions.insert(len(functions) * place // (len(rules) + 1), f"def resolve_envvar():\n    return {rule}\n\n\n")
    return "".join(functions)


def report(request):
    return " ".join(sorted(set(_RULE.findall(request.text))))


def attached(request):
    return say(report(request))


def searching(request):
    """Searches, reads around each match, one a turn, and reports."""
    if not request.step:
        return call("search_files", pattern="def resolve_envvar")
    matches = re.findall(r"(\d+)\W+def resolve_envvar", request.results[0])
    if request.step > len(matches):
        return say(report(request))
    return call("read_file", path=CORE, offset=int(matches[request.step - 1]) - READ_LINES // 2, limit=READ_LINES)


def paging(request):
    """Reads all of the file, a page a turn, and reports."""
    more = re.search(r"go on with offset=(\d+)", request.news)
    if request.step and not more:
        return say(report(request))
    return call("read_file", path=CORE, offset=int(more[1]) if more else 1)


WAYS = {
    "One loop that searches, with no planner": (searching, None),
    "A planner, and one worker that searches": (searching, {}),
    "A planner that attaches the file": (attached, {"files": [CORE]}),
    "A planner, and one worker that reads all of the file by pages": (paging, {}),
}


def measure(worker, intent):
    """The provider after one run. With no `intent` there is no planner."""
    rules, question = ["RULE_1", "RULE_2", "RULE_3"], "How is an option's value taken from the environment?"

    def model(request):
        if not request.is_planner:
            return worker(request)
        if _RULE.search(request.text):
            return call("finish", answer=report(request))
        return call("add_intents", intents=[{"description": question, **intent}])

    with tempfile.TemporaryDirectory() as folder, Provider(model) as provider:
        job = Job(Path(folder), provider, protocol="anthropic", goal=question)
        job.task |= {"planner": "none", "intents": [question]} if intent is None else {}
        (job.workspace / CORE).parent.mkdir()
        (job.workspace / CORE).write_text(module(CORE_BYTES, rules))
        for number in range(OTHER_MODULES):
            (job.workspace / f"src/part_{chr(ord('a') + number)}.py").write_text(module(OTHER_BYTES + number))
        answer = job.run_here().answer
        if not all(rule in answer for rule in rules):
            raise TrialFailed(f"The answer lacks a rule: {answer[:200]}")
        job.reconcile()
    return provider


def main():
    print("| Way | Calls | Tokens | Cost |\n|---|--:|--:|--:|")
    for name, way in WAYS.items():
        provider = measure(*way)
        print(f"| {name} | {len(provider.bill)} | {provider.tokens:,} | ${provider.usd:.3f} |", flush=True)


if __name__ == "__main__":
    main()
