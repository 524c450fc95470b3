import base64
import io
import json

import openpyxl
from PIL import Image

from tests.support.provider import Provider, say

TOTALS = {"bakery.png": 38.4, "hardware.jpg": 20.34, "hotel.pdf": 207, "taxi.png": 46.5}


def read_receipt(request):
    name = next(name for name in TOTALS if name in request.opening)
    return say(json.dumps({"shop": name, "date": None, "total": TOTALS[name], "currency": "USD"}))


def test_each_receipt_is_seen_and_becomes_a_row(example):
    with Provider(read_receipt) as provider:
        job = example("receipts", provider)
        assert job.command("--output", "expenses.xlsx", "--fail-on-partial").result["status"] == "completed"
    pictures = {picture for request in provider.requests for picture in request.pictures}
    assert len(pictures) == len(provider.requests) == 4 and job.billed_usd() < 1
    for picture in pictures:
        assert Image.open(io.BytesIO(base64.b64decode(picture))).convert("L").getextrema()[0] < 100, "it is blank"
    head, *rows = openpyxl.load_workbook(job.folder / "expenses.xlsx").active.values
    assert {row[0]: row[head.index("total")] for row in rows} == {f"receipts/{n}": t for n, t in TOTALS.items()}
