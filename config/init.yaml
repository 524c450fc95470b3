# `orchestrate check` validates this file without calling a model, and `orchestrate run` runs it.
# Only `goal` is required. Paths are relative to this file.

goal: Summarise the files in this folder, and list anything that needs attention.

# Criteria that the result reports as proven or not. With `check`, a command's exit status decides.
# goals:
#   - Every file was read
#   - {text: The tests pass, check: pytest -q}

# Values that `--set NAME=VALUE` gives, for ${input.NAME} anywhere in this file. null has no default.
# inputs: {audience: engineers}

# The folder that tools work in. Default: this file's folder.
# workspace: .

# With no model, the provider whose usual API key is set is used, else a small local one.
# Keys come from the environment, or from a .env file beside this one.
# This one needs no key, runs on this machine and can call tools: local:ibm-granite/granite-4.0-350m
# model: anthropic:claude-sonnet-5-5

# Flags and ORCHESTRATE_*_BUDGET_* variables beat these caps. Each level takes tokens, turns, usd and seconds.
budget:
  task: {tokens: 200k, seconds: 10m}
  # intent: {tokens: 40k, turns: 10}

# workers:
#   concurrency: 8
#   instructions: Quote the passage that supports each fact.
#   tools: [read_file, list_files, search_files] # or `tools: none`, far cheaper where each item comes with its text

# Work that is queued before the planner is asked. `for_each` takes a glob, or a table such as rows.csv or rows.xlsx.
# intents:
#   - List the files and say what each is for.
#   - for_each: "*.txt"
#     description: "Summarise ${item}: ${item.text}"

# Text, or `file:` entries, to add to the prompts.
# context:
#   - The reader is an engineer who is new to this project.

# JSON Schema that the answer must match.
# output_schema:
#   type: object
#   properties: {summary: {type: string}}
#   required: [summary]
