# Research with no pages to start from: readers search the web through an MCP server, and may fetch any public page.
#   orchestrate run search.yaml --output-dir out
# Needs ANTHROPIC_API_KEY, BRAVE_API_KEY, Node's npx and orchestrate's mcp extra. It is refused behind a proxy.
goal: >-
  Which maintained Python libraries run a job queue on PostgreSQL alone? Compare the three that best fit our
  situation, in at most 700 words, and follow each claim with its URL.

context:
  - {file: situation.md, pinned: true} # a page could talk a reader into sending this on, so keep secrets out of it

model: anthropic:claude-sonnet-5-5

workers:
  model: anthropic:claude-haiku-4-5
  tools: [brave_web_search, http_get] # and no file tools, for the same reason
  concurrency: 4
  instructions: Search, then fetch the pages that matter. Record facts from pages, not snippets, with their URLs.

mcpServers:
  search: # any search server will do
    command: npx
    args: [-y, "@brave/brave-search-mcp-server", --transport, stdio]
    env: {BRAVE_API_KEY: "${BRAVE_API_KEY}"}
    tools: [brave_web_search]

tools:
  search: {price: 0.005, effects: [network]} # set it to what your plan charges: searches count against the cap

http:
  hosts: ["*"] # the public web, and never a private, loopback or link-local address

budget:
  task: {usd: 5, seconds: 20m}
  intent: {usd: 0.50}
