from workbench import tool


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tool(approval=True)
def refund(order: str) -> str:
    """Pay an order back."""
    return "Paid."
