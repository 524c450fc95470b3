"""Runs a copy of a shipped example, in which only the addresses are changed."""

import re
import shutil
from pathlib import Path

import genai_prices
import pytest

from tests.support.job import Job

EXAMPLES = Path(__file__).parents[3] / "config" / "examples"


class Example(Job):
    def __init__(self, folder, name, provider, hosts=None):
        leftovers = shutil.ignore_patterns(".orchestrate", "out", "__pycache__", ".env")
        super().__init__(shutil.copytree(EXAMPLES / name, folder / name, ignore=leftovers), provider)
        self.workspace.rmdir()
        address = f'base_url: "{provider.url}"'
        text = self.write().read_text()
        text = re.sub(r"(?m)^( +)provider: anthropic$", rf"\g<0>\n\1{address}", text)
        text = re.sub(r"model: anthropic:(\S+)", rf"model: {{provider: anthropic, name: \1, {address}}}", text)
        assert text.count(address) == text.count("claude-") > 0, "a model would keep its real address"
        if "hosts:" in text:
            text = re.sub(r"hosts: \[.*\]", f'hosts: ["{hosts}"]', text)
        self.write().write_text(text)

    def write(self):
        return self.folder / "task.yaml"

    def command(self, *flags):
        return self.run("run", "task.yaml", "--json", "--output-dir", "out", *flags)

    def billed_usd(self):
        """The provider's own counts at each model's list price, which the rows must equal."""
        assert not [entry.rejected for entry in self.provider.bill if entry.rejected]
        usd = float(sum(map(_list_price, self.provider.bill)))
        assert self.value("SELECT sum(cost_nanousd) FROM llm_usage") / 1e9 == pytest.approx(usd)
        return usd


def _list_price(entry):
    charge = entry.charge
    usage = genai_prices.Usage(
        input_tokens=charge.input,
        output_tokens=charge.output,
        cache_read_tokens=charge.cache_read,
        cache_write_tokens=charge.cache_write,
    )
    return genai_prices.calc_price(usage, entry.request.model, provider_id="anthropic").total_price


@pytest.fixture
def example(tmp_path):
    return lambda *arguments, **keys: Example(tmp_path, *arguments, **keys)
