# Digests support tickets on a small local model, under a budget that runs out partway.
# The tickets are made up and model-written. To use a better model, see docs/models.md.
goal: Summarize each customer report above in a bullet point.
workspace: tickets

model: local

workers:
  concurrency: 1 # the local model answers one request at a time
  tools: none # the ticket is in the prompt

budget:
  task: {tokens: 2500} # too little for all 30 tickets
  reserve: {tokens: 1000} # kept back for the digest; the default of 20,000 suits larger jobs
  estimate: {tokens: 150} # one ticket

intents:
  - for_each: "*.txt"
    description: |-
      Support ticket:
      ${item.text}
      What does the customer report or ask for? Answer in one short sentence that starts with "The customer".
