"""The smallest tool. Copy it to start your own."""

import re
from typing import Annotated

from workbench import tool


@tool
def count_words(text: Annotated[str, "The text"]) -> int:
    """Count the words in a text."""
    if re.search(r"[\u0e00-\u0eff\u3040-\u30ff\u4e00-\u9fff]", text):
        raise ValueError("Cannot count words in Chinese, Japanese or Thai, which have no spaces.")
    return sum(any(map(str.isalnum, word)) for word in text.replace("—", " ").split())
