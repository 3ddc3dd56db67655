from workbench import tool


@tool
def calculator(expression: str) -> str:
    """Work out an expression."""
    return expression


@tool
def price(seats: int) -> int:
    """Work out the monthly price in dollars."""
    return seats * 23


@tool
def order_status(order: str) -> str:
    """Look up an order."""
    return order


@tool(approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    return order
