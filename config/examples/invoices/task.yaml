# The whole mission on a small local model, with no key: the planner hands out the invoices, workers read them and take
# notes, the budget runs out partway, and the wrap-up answers from the notes.
#   orchestrate run task.yaml
# The invoices and the suppliers are made up and model-written. To use a better model, see docs/models.md.
goal: List the supplier and the total due of each invoice.
workspace: invoices

model: local:ibm-granite/granite-4.0-350m

planner:
  instructions: Give a numbered list, with the supplier and the total due of every invoice.

workers:
  concurrency: 1 # the local model answers one request at a time
  tools: [read_file]
  instructions: First call read_file. Then call record_fact with the supplier and the total.

budget:
  task: {tokens: 20k} # too little for all 20 invoices
  intent: {turns: 4} # a worker is warned before its last turns, and then saves what it has read
  reserve: {tokens: 1500} # kept back for the answer; the default of 20,000 suits larger jobs
