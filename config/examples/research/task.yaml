# Fixed-price research: at most $5, and always a cited report.
#   orchestrate run task.yaml --output-dir out
# Needs ANTHROPIC_API_KEY. The team in situation.md is made up and model-written.
# This reads two known sites. search.yaml, beside it, searches the whole web through an MCP server.
goal: >-
  Should our job queue stay on SQLite or move to PostgreSQL? Write a report of at most 700 words that recommends one,
  from the two projects' own documentation.

goals: # the planner judges these, and the result lists each with its evidence
  - Both databases' limits on concurrent writers are described, with sources.
  - The report says how several workers can claim jobs without taking the same one, in each database.
  - Each claim that the recommendation rests on was checked against its source by a second worker.

context:
  - {file: situation.md, pinned: true}

model: anthropic:claude-sonnet-5-5 # plans, and writes the report

planner:
  instructions: |
    Give each reader one question and the pages to start from. Good starts are
    https://www.sqlite.org/whentouse.html, https://www.sqlite.org/wal.html and
    https://www.postgresql.org/docs/current/sql-select.html.
    Before you finish, give the few claims that decide the matter, with their URLs, to one checker.
    Write the report in Markdown: the recommendation, the reasons, what would change it, and what was not checked.
    Follow each claim with a number such as [1], and end with a list of those numbers and their URLs.
    Cite only URLs that are on the board.

workers: # what a role leaves unset, it takes from here
  model: anthropic:claude-haiku-4-5 # reading is most of the bill, so it gets the cheaper model
  tools: [http_get]
  concurrency: 4

roles:
  reader:
    description: Answers one question from a few pages.
    instructions: |
      Use only what you fetched, not what you remember. Record each fact with a short exact quote, and the page's URL
      as its source. Report a finding if something rules out one of the options.
  checker:
    description: Checks claims against the pages that they cite.
    model: anthropic:claude-sonnet-5-5
    instructions: |
      Fetch the page that each claim cites. Record whether it supports the claim, with the quote and the URL.
      Report a finding for each claim that it does not support.
    budget: {usd: 1.25}

http:
  hosts: [sqlite.org, www.sqlite.org, www.postgresql.org] # no other can be fetched, even by a redirect

budget:
  task: {usd: 5, seconds: 20m} # part is kept back, so the report is written even if the reading is cut short
  intent: {usd: 0.50}
