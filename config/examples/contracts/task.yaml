# The planner finds out what there is, shares out the reading, and answers. Workers have the default tools:
# read_file, list_files and search_files.
#   orchestrate run task.yaml
# Needs ANTHROPIC_API_KEY. The contracts and the companies in them are made up and model-written.
goal: >-
  Which of our contracts renew by themselves in January or February 2028? For each, give the renewal date, the yearly
  fee after renewal, and the last day on which we can give notice. Amendments override the contracts that they amend.

goals:
  - Every contract and amendment was read.

workspace: contracts

model: anthropic:claude-sonnet-5-5

budget:
  task: {usd: 2, seconds: 10m}
