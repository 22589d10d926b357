goal: Work out what is owed on the invoice. If it is overdue, mail the customer a reminder.
instructions:
  - Nothing is owed on a paid invoice.
  - An unpaid invoice gets a fee of 2 euros for each day after its due date.
tools: [./billing.py]
context: {invoice: A-1}
now: 2026-04-15
reuse_plan: true
output_schema:
  type: object
  required: [owed, reminded]
  properties:
    owed: {type: number}
    reminded: {type: boolean}
