"""Labels the rows of job.json with Curator, through the batch API."""

import json
from pathlib import Path

from bespokelabs import curator
from pydantic import BaseModel

job = json.loads(Path("job.json").read_text())


class Label(BaseModel):
    label: str


class Labeller(curator.LLM):
    response_format = Label

    def prompt(self, row):
        return [{"role": "system", "content": job["prompt"]}, {"role": "user", "content": row["text"]}]

    def parse(self, row, response):
        return {"text": row["text"], "label": response.label}


settings = {"base_url": job["url"], "batch_check_interval": 1}
labeller = Labeller(
    model_name=job["model"],
    backend="openai",
    batch=True,
    backend_params=settings,
    generation_params={"max_tokens": 100},
)
rows = labeller([{"text": text} for text in job["texts"]]).dataset
Path("labels.json").write_text(json.dumps({row["text"]: row["label"] for row in rows}))
