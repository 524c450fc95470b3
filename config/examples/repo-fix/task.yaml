# Unattended repository work: at most $20 and 40 minutes, and it leaves a patch and a hand-off.
#   git init project                               # a patch is taken of a workspace that is in git
#   orchestrate run task.yaml --output-dir out     # writes out/changes.patch and out/answer.md
# Needs ANTHROPIC_API_KEY, git and bubblewrap. It edits project/, which is made up and model-written.
goal: >-
  Customers' instalments do not add up to their invoices, and some monthly due dates crash. Find the causes and fix
  them, with the smallest change that is right.

workspace: project

goals:
  # The command decides this, in the sandbox, whatever a model says. While it fails, the planner cannot finish.
  - {text: The tests pass., check: python3 -m unittest, timeout: 5m}

model: anthropic:claude-sonnet-5-5

planner:
  instructions: |
    Workers share one working tree and run one at a time. Prefer one intent that reproduces, fixes and tests a fault
    to several that each do a part.
    Your answer is a hand-off to the engineer who will review the patch: the causes, what was changed, what was run
    and with what result, and what remains to do.

workers:
  concurrency: 1 # two would edit the same files
  max_turns: 60
  tools: [read_file, list_files, search_files, edit_file, write_file, shell]
  instructions: |
    Read README.md, then run the tests with `python3 -m unittest`. Fix causes, not symptoms. tests/ is read-only.
    Record each cause as a fact, with its file and line.

shell: # no network, a clean environment, and only the workspace is writable
  mounts: [project/tests] # read-only, so that the tests cannot be edited into passing. List toolchains here too
  env: {PYTHONDONTWRITEBYTECODE: 1}

budget:
  task: {usd: 20, seconds: 40m}
  intent: {usd: 4} # a worker that reaches this leaves notes, and the planner can continue from them
