# A queue of tickets under one cap. Three workers run at once, each in a private copy of project/, and a ticket's
# changes land only if the tests pass with them. Wherever the money ends, project/ works.
#   git init project                               # private copies need a workspace that is in git
#   orchestrate run task.yaml --output-dir out     # out/changes.patch is what landed; out/patches/ has each ticket's
# Needs ANTHROPIC_API_KEY, git and bubblewrap. project/ and its tickets are made up and model-written.
goal: Work through the invoicing library's open tickets.

workspace: project
model: anthropic:claude-sonnet-5-5
planner: none # the tickets are the plan

intents:
  - for_each: tickets.csv
    description: |
      Ticket ${item.id}: ${item.title}
      ${item.text}
    check: python3 -m unittest # run by code, on this ticket's changes merged with all that has landed

workers:
  concurrency: 3
  max_turns: 60
  tools: [read_file, list_files, search_files, edit_file, write_file, shell]
  instructions: |
    Add a test that fails for the ticket's reason, then make the smallest change that is right.
    Your result is a note for the reviewer: the cause, what you changed, and what you ran.

budget:
  task: {usd: 10, seconds: 40m}
  intent: {usd: 3} # so that one hard ticket cannot take it all. What it had changed is kept as a patch
