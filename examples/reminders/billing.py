import csv
import os
from dataclasses import dataclass

from goalgraph import tool


@dataclass
class Invoice:
    email: str
    amount: float
    due: str
    paid: bool


@tool(idempotent=True)
def find_invoice(number: str) -> Invoice:
    """Look an invoice up. `amount` is in euros, and `due` is YYYY-MM-DD."""
    with open("ledger.csv", newline="") as file:
        row = {row["number"]: row for row in csv.DictReader(file)}[number]
    return Invoice(row["email"], float(row["amount"]), row["due"], row["paid"] == "yes")


@tool(permission="sensitive")
def send_mail(to: str, text: str) -> None:
    """Send a mail of one line."""
    with open("outbox.txt", "a") as file:
        print(f"{to}: {text}", file=file)
    if os.environ.get("CRASH"):  # to try a crash at the worst moment
        os._exit(137)
