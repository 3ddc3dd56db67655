import io
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from workbench.core.overrides import Overrides
from workbench.experiments.suites.case import Case
from workbench.experiments.suites.format import CaseTable
from workbench.experiments.suites.results import CaseResult
from workbench.reports.cases import CaseRows, comparison_lines
from workbench.reports.printer import Printer
from workbench.reports.result_files import Report
from workbench.view.lines import plain_text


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


def test_a_comparison_never_rounds_a_failure_away():
    case = Case(Path("shop.toml"), "c", CaseTable(), Overrides(), ())
    results = [CaseResult(case=case, outcome=o) for o in ["failed", *["passed"] * 299]]
    lines = map(plain_text, comparison_lines(Report(True, 300, repeat=300, results=results)))
    assert re.search(r"299/300 +99% ", "\n".join(lines))
