goal: Decide the customer's request for a refund, and pay it if the rules allow.
instructions:
  - Refund an order's full price if it was delivered at most 30 days ago.
  - Never refund an order twice.
  - Tell the customer the outcome in one polite sentence.
tools: [./shop.py]
reuse_plan: true
# For the command line. The service gives its own class in place of this.
output_schema:
  type: object
  required: [refunded, message]
  properties:
    refunded: {type: number, description: The amount that was paid back; 0 if none.}
    message: {type: string}
