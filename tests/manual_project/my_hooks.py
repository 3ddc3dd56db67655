from workbench import PromptRendered


def trim(point: PromptRendered) -> None:
    return None


def audit(point) -> None:
    return None
