"""The help desk's tools. The model never sees `customer`, and cannot choose it."""

from typing import Annotated

from workbench import ToolContext, tool

PRICES = {"ada": {"A-100": 40}, "bob": {"B-200": 15}}


@tool
def look_up(order: str, customer: Annotated[str, ToolContext]) -> str:
    """Find one of the customer's orders."""
    price = PRICES[customer].get(order)
    return f"It cost {price} euros." if price else "The customer has no such order."


@tool(approval=True)
def refund(order: str, customer: Annotated[str, ToolContext]) -> str:
    """Pay an order back."""
    print(f"Paid {PRICES[customer][order]} euros to {customer}.", flush=True)
    return "Refunded."
