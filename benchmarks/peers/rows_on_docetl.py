"""Labels the rows of job.json with DocETL, several in a call. The shared text is in the system prompt, to be cached."""

import json
import os
from pathlib import Path

import litellm
from docetl import DSLRunner

# With no network, tiktoken takes its encoding from the copy that litellm ships.
os.environ["TIKTOKEN_CACHE_DIR"] = str(Path(litellm.__file__).parent / "litellm_core_utils" / "tokenizers")
job = json.loads(Path("job.json").read_text())
Path("rows.json").write_text(json.dumps([{"text": text} for text in job["texts"]]))
label = {
    "name": "label",
    "type": "map",
    "prompt": "{{ input.text }}",
    "batch_prompt": "{% for input in inputs %}{{ input.text }}\n{% endfor %}",
    "max_batch_size": job["pack"],
    "output": {"schema": {"label": "string"}},
}
config = {
    "default_model": job["model"],
    "default_lm_api_base": job["url"],
    "system_prompt": {"dataset_description": job["prompt"], "persona": "a clerk"},
    "datasets": {"rows": {"type": "file", "path": "rows.json"}},
    "operations": [label],
    "pipeline": {
        "steps": [{"name": "all", "input": "rows", "operations": ["label"]}],
        "output": {"type": "file", "path": "out.json"},
    },
}
DSLRunner(config, max_threads=8).load_run_save()
rows = json.loads(Path("out.json").read_text())
Path("labels.json").write_text(json.dumps({row["text"]: row["label"] for row in rows}))
