from itertools import count

import pytest

from workbench.project.resources import code as project_code
from workbench.tools.fingerprint import code_fingerprint

SHOP = '''
import math
import os
import functools
import rates
from workbench import tool
from shop.tax import taxed, VAT as TAX

PRICES = {"seat": 23}
PRICES["desk"] = 40
HOME = os.environ.get("SHOP_HOME")
CALLS = []
UNUSED = 1
seats = 99


def logged(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)
    return wrapper


def rounded(amount: float) -> int:
    return math.floor(amount)


def other():
    return 1


@tool
@logged
def price(seats: int) -> str:
    """The price."""
    from shop import fees
    CALLS.append(HOME)
    total = rounded(taxed(PRICES["seat"] * seats)) * rates.euro() + fees.FLAT + TAX
    return f"{total:>{seats}.2f} for " f"{seats!r}"


class Desk:
    LIMIT = 5

    def __init__(self):
        self.open = True

    def book(self, nights):
        return self._capped(nights)

    def _capped(self, nights):
        return min(nights, self.LIMIT)

    def cancel(self):
        return "Cancelled"


book = Desk().book
first, second = (lambda n: n + 1), (lambda n: n + 2)

if __name__ == "__main__":
    PRICES["seat"] = 0
'''
FILES = {
    "app.py": SHOP,
    "rates.py": "def euro():\n    return 2\n\ndef yen():\n    return 150\n",
    "shop/__init__.py": "",
    "shop/tax.py": "from .fees import BASE\nVAT = 7\ndef taxed(x):\n    return x * BASE\n",
    "shop/fees.py": "BASE = 1.2\nFLAT = 3\nLATE = 9\n",
}


@pytest.fixture
def fingerprint(tmp_path):
    folders = (tmp_path / str(number) for number in count())

    def of(name, old="", new=""):
        root = next(folders)
        assert any(old in text for text in FILES.values())
        for file, text in FILES.items():
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            (root / file).write_text(text.replace(old, new) if old else text)
        return code_fingerprint(project_code.load_object(root, f"app:{name}"))

    yield of
    project_code.forget_code()


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("price", "* seats))", "+ seats))"),
        ("price", "math.floor", "math.ceil"),
        ("price", '"seat": 23', '"seat": 24'),
        ("price", '"desk"] = 40', '"desk"] = 41'),
        ("price", "return 2\n", "return 3\n"),
        ("price", "BASE = 1.2", "BASE = 1.3"),
        ("price", "FLAT = 3", "FLAT = 4"),
        ("price", "VAT = 7", "VAT = 8"),
        ("price", "import math", "import cmath as math"),
        ("price", "return function(*args)", "return None"),
        ("price", ".2f", ".3f"),
        ("book", "min(nights", "max(nights"),
        ("book", "LIMIT = 5", "LIMIT = 6"),
        ("book", "open = True", "open = False"),
        ("second", "n + 2", "n + 3"),
    ],
)
def test_a_change_in_what_it_runs_changes_the_fingerprint(fingerprint, name, old, new):
    assert fingerprint(name) != fingerprint(name, old, new)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("price", "import math", "# A shop.\n\n\nimport math"),
        ("price", "math.floor(amount)", "(math.floor(\n  amount,  # down\n))"),
        ("price", '"seat"', "'seat'"),
        ("price", '" f"', ""),
        ("price", "The price.", "What it costs."),
        ("price", "amount: float", "amount"),
        ("price", "@tool", "@tool(timeout=5)"),
        ("price", "UNUSED = 1", "UNUSED = 2"),
        ("price", "seats = 99", "seats = 98"),
        ("price", "return 1\n", "return 5\n"),
        ("price", "return 150", "return 160"),
        ("price", "LATE = 9", "LATE = 8"),
        ("price", '"seat"] = 0', '"seat"] = 1'),
        ("price", "import taxed, VAT as TAX", "import VAT as TAX, taxed"),
        ("book", '"Cancelled"', '"Gone"'),
        ("second", "n + 1", "n + 5"),
    ],
)
def test_any_other_change_leaves_it(fingerprint, name, old, new):
    assert fingerprint(name) == fingerprint(name, old, new) is not None


def test_it_is_the_same_on_every_machine_and_version_of_python(fingerprint, monkeypatch):
    monkeypatch.setenv("SHOP_HOME", "/elsewhere")
    assert fingerprint("price") == "f89b1a4be52db80b3341"


def test_code_with_no_source_has_none():
    assert code_fingerprint(len) is None
    assert code_fingerprint(eval("lambda: 1")) is None
