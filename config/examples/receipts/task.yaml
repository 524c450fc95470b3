# A folder of scanned receipts into a spreadsheet, with a row for each.
#   orchestrate run task.yaml --output expenses.xlsx
# Needs ANTHROPIC_API_KEY, or another model that can see. The four receipts are made up, and were drawn by a program.
goal: List what each receipt was for, and how much it was.
model: anthropic:claude-haiku-4-5
planner: none
workers: {tools: none}

intents:
  - for_each: receipts/* # photographs and PDFs alike
    description: "Read this receipt. Give null for whatever you cannot make out. ${item.text}"
    output_schema:
      type: object
      properties:
        shop: {type: [string, "null"]}
        date: {type: [string, "null"], description: YYYY-MM-DD}
        total: {type: [number, "null"]}
        currency: {type: [string, "null"], description: "ISO code, such as USD"}
      required: [shop, date, total, currency]
      additionalProperties: false

budget:
  task: {usd: 1}
