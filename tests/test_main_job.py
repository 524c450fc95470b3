"""The main job, by way of each dependency. CI also runs this file on the lowest versions that pyproject.toml allows."""

import json
import sys

import openpyxl
import pytest

from tests.support.agent_scripts import install, surveyor
from tests.support.job import Job
from tests.support.provider import Provider
from tests.support.script import call, say
from tests.support.survey import Survey, codes_in
from tests.workers.tools.samples import excel, pdf, word
from workers.documents.web_page import html_to_text

SURVEY = Survey(documents=4, per_intent=2)


def test_a_planner_and_its_workers_answer_and_the_report_shows_it(tmp_path):
    with Provider(SURVEY.model) as provider:
        job = Job(tmp_path, provider, SURVEY, budget={"task": {"usd": 5}})
        assert job.run().codes == SURVEY.codes
    job.reconcile()
    assert job.run("report", job.task_id, "-o", "report.html").code == 0
    assert codes_in((tmp_path / "report.html").read_text()) == SURVEY.codes


def test_a_table_of_documents_becomes_a_table_of_results(tmp_path):
    codes = sorted(SURVEY.codes)
    files = {
        "a.pdf": pdf(codes[0]),
        "b.docx": word(lambda document: document.add_paragraph(codes[1])),
        "c.xlsx": excel(Codes={1: ["code"], 2: [codes[2]]}),
        "d.txt": f"Портовый лоцман записал в журнал груз, причал и осадку судна: {codes[3]}".encode("cp1251"),
    }
    schema = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}
    intent = {"for_each": "rows.xlsx", "description": "${item.file}", "output_schema": schema}

    def worker(request):
        if found := codes_in(request.text):
            return say(json.dumps({"code": found.pop()}))
        return call("read_file", path=next(name for name in files if name in request.opening))

    with Provider(worker) as provider:
        job = Job(tmp_path, provider, planner="none", workers={"tools": ["read_file"]}, intents=[intent])
        rows = excel(Files={number: [name] for number, name in enumerate(["file", *files], 1)})
        for name, content in {**files, "rows.xlsx": rows}.items():
            (job.workspace / name).write_bytes(content)
        assert job.run("run", "task.yaml", "--json", "--output", "out.xlsx").result["status"] == "completed"
    head, *rows = openpyxl.load_workbook(tmp_path / "out.xlsx").active.values
    assert [(row[head.index("file")], row[head.index("code")]) for row in rows] == list(zip(files, codes, strict=True))
    assert any("лоцман" in request.text for request in provider.requests)


def test_an_outside_agent_is_metered(tmp_path):
    with Provider(surveyor) as provider:
        job = Job(tmp_path, provider, SURVEY)
        (tmp_path / "model.yaml").write_text(json.dumps({key: job.task[key] for key in ("model", "workspace")}))
        agent = [sys.executable, install("plain.py", job.workspace), *SURVEY.descriptions]
        assert job.run("exec", "--task", "model.yaml", "--usd", "5", "--json", "--", *agent).codes == SURVEY.codes
    job.reconcile()


def test_a_web_page_becomes_text():
    text = html_to_text('<h1>Tides</h1><script>x()</script><p><a href="/dawn">At dawn</a></p>', "https://a.invalid/")
    assert text.split("\n\n") == ["# Tides", "[At dawn](https://a.invalid/dawn)"]


@pytest.mark.parametrize(("words", "shown"), [([], "resume"), (["run"], "--usd")], ids=str)
def test_help_is_shown(tmp_path, words, shown):
    with Provider(SURVEY.model) as provider:
        helped = Job(tmp_path, provider).run(*words, "--help")
    assert helped.code == 0 and shown in helped.stdout
