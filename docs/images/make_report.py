"""Remakes report.png from a real run against the tests' scripted provider. From the repository's root:

    python -m docs.images.make_report

The suppliers, contracts and replies are made up, and were written by a model. It needs chromium on PATH.
"""

import random
import re
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.support.job import Job
from tests.support.provider import Provider, Reply, call, say

SUPPLIERS = re.findall(
    r"\w+ \w+",
    "Alder Freight, Brightwell Cleaning, Corvid Analytics, Dunmore Print, Elmstead Catering, Fathom Hosting, "
    "Garnet Security, Halyard Telecom, Ivel Recruiting, Juniper Payroll, Kestrel Couriers, Larkfield Energy, "
    "Marlow Legal, Nettle Design, Orchard Travel, Pennant Insurance, Quarry Storage, Rushmere Leasing, "
    "Saltire Training, Tern Software, Upland Water, Vantry Audit, Wexcombe Lifts, Yarrow Benefits",
)
RENEWALS = {  # the date, the last day for notice, and the yearly fee
    "Corvid Analytics": ("31 January", "1 January", "$48,000"),
    "Fathom Hosting": ("14 February", "15 January", "$126,400"),
    "Juniper Payroll": ("28 February", "29 January", "$19,200"),
}
PAPERS = ("agreement", "schedule", "amendment", "order-form", "terms")
CLAUSE = "The Supplier shall perform the Services with reasonable skill and care, and invoice monthly in arrears.\n"


def folder_of(supplier):
    return supplier.lower().replace(" ", "-")


def papers_of(supplier):
    return [f"{folder_of(supplier)}/{paper}.txt" for paper in PAPERS[: random.Random(supplier).randint(2, 5)]]


def planner(request):
    if "add_intents" not in request.tools:
        return wrap_up(request)
    if "Intents: none yet" not in request.text:
        return say("The workers are still reading.")
    asks = [f"Read the contract with {supplier}. When does it renew, and on what notice?" for supplier in SUPPLIERS]
    return call("add_intents", intents=[{"description": ask} for ask in asks])


def wrap_up(request):
    read = request.text.count("[done]")
    found = [
        f"| {name} | {' | '.join(terms)} |" for name, terms in RENEWALS.items() if f"{name} renews" in request.text
    ]
    answer = [
        f"**{len(found)} contracts renew before March.** Each does so unless notice is given in January.\n",
        "| Supplier | Renews | Give notice by | Yearly fee |\n|---|---|---|--:|",
        *found,
        "\nCorvid is the urgent one: its notice closes first, and its fee rises 9% on renewal.\n",
        f"The budget covered {read} of the {len(SUPPLIERS)} suppliers. The others are listed under *Left undone*.",
    ]
    goals = [
        {"goal": 1, "proven": True, "evidence": "Each is quoted from its agreement."},
        {"goal": 2, "proven": False},
    ]
    return call("finish", answer="\n".join(answer), goals=goals)


def worker(request):
    supplier = re.search(r"contract with (.+?)\.", request.opening)[1]
    papers = papers_of(supplier)
    if request.told("[Budget reached]"):
        return call("record_fact", text=f"The agreement with {supplier} gives no renewal date.", source=papers[0])
    if request.step < len(papers):
        return call("read_file", path=papers[request.step]) + Reply(reasoning_tokens=640)
    if supplier not in RENEWALS:
        return say(f"The contract with {supplier} runs until the autumn.")
    date, notice, fee = RENEWALS[supplier]
    if request.step > len(papers):
        return say(f"It renews on {date}.")
    evidence = f"Clause 11.2 extends the term by a year, at {fee}, unless written notice is received by {notice}."
    return call("report_finding", title=f"{supplier} renews on {date}", evidence=evidence, source=papers[0])


def run(folder):
    """Returns the report's path."""
    script = lambda request: (planner if request.is_planner else worker)(request)  # noqa: E731
    faults = lambda request: {9: 429, 31: "drop"}.get(request.number)  # noqa: E731
    with Provider(script, latency=1.5, jitter=0.6, faults=faults) as provider:
        job = Job(
            folder,
            provider,
            goal="Find every supplier contract that renews before March.",
            goals=["Each renewal has a date and a notice period", "Every contract was read"],
            model=provider.settings(name="scripted-worker", max_output_tokens=1024),
            planner={"model": provider.settings(name="scripted-planner", max_output_tokens=2048)},
            workers={"concurrency": 5},
            budget={"task": {"usd": 1, "seconds": "10m"}, "estimate": {"usd": 0.03}},
        )
        for path in (job.workspace / paper for supplier in SUPPLIERS for paper in papers_of(supplier)):
            path.parent.mkdir(exist_ok=True)
            path.write_text(CLAUSE * random.Random(path.parent.name + path.name).randint(15, 50))
        task_id = job.run().result["task_id"]
    assert job.run("report", task_id, "-o", "report.html").code == 0
    return job.folder / "report.html"


def photograph(report, image):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1160, "height": 800}, device_scale_factor=1.5)
        page.goto(report.as_uri())
        timeline = page.locator("#timeline").bounding_box()
        clip = {"x": 0, "y": 0, "width": 1160, "height": timeline["y"] + timeline["height"] + 14}
        page.screenshot(path=image, full_page=True, clip=clip)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        photograph(run(scratch), Path(__file__).with_name("report.png"))
