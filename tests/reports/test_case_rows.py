import io
from pathlib import Path
from types import SimpleNamespace

import pytest

from workbench.experiments.suites.results import CaseResult
from workbench.reports.cases import CaseRows
from workbench.reports.printer import Printer


@pytest.mark.parametrize(
    ("is_terminal", "columns", "shown"), [(True, 40, False), (True, 80, True), (False, 40, True)]
)
def test_a_pass_names_its_recording_unless_that_would_wrap(is_terminal, columns, shown):
    printer = Printer(io.StringIO())
    printer.is_terminal, printer.console.width = is_terminal, columns
    case = SimpleNamespace(name="The price", suite=Path("shop.toml"))
    trace = "suites/recordings/shop/the-price-0123abcd.json"
    CaseRows(printer).print(CaseResult(case=case, outcome="passed", trace=trace))
    assert (trace in printer.stream.getvalue()) == shown
