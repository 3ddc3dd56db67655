"""`pytest suites/`: each case of a suite is a test, checked offline against its recording."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from workbench.experiments.suites.case import Case
    from workbench.experiments.suites.results import CaseResult
    from workbench.project.project import Project

_PROJECTS: pytest.StashKey[dict[Path, Project]] = pytest.StashKey()
_CONFIG, _SUITES = "workbench.toml", "suites"


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> SuiteFile | None:
    """Only suites that were asked for count, since a test folder may hold projects as fixtures."""
    if file_path.suffix.lower() != ".toml" or file_path.name in (_CONFIG, "pyproject.toml"):
        return None
    named = next((p for p in (file_path, *file_path.parents) if parent.session.isinitpath(p)), None)
    if named is None or (root := _project_folder(file_path)) is None:
        return None
    below = file_path.relative_to(named).parts
    if any(part.startswith(".") or part == "recordings" for part in below):
        return None
    if named == file_path or (
        named.is_relative_to(root) and _SUITES in named.relative_to(root).parts
    ):
        return SuiteFile.from_parent(parent, path=file_path, root=root)
    return None


def _project_folder(suite: Path) -> Path | None:
    """A project needs no config, and then its recordings tell it from other folders of TOML."""
    for folder in suite.parents:
        if (folder / _CONFIG).is_file():
            return folder
    is_recorded = (suite.parent / "recordings" / suite.stem).is_dir()
    return next((f.parent for f in suite.parents if f.name == _SUITES and is_recorded), None)


def _open_project(config: pytest.Config, root: Path) -> Project:
    from workbench.project.project import Project

    projects = config.stash.setdefault(_PROJECTS, {})
    if root not in projects:
        file = root / _CONFIG
        projects[root] = Project.open(file if file.is_file() else None)
        config.add_cleanup(projects[root].close)
    return projects[root]


class SuiteFile(pytest.File):
    def __init__(self, *, root: Path, **node: Any) -> None:
        super().__init__(**node)
        self._root = root

    def collect(self) -> Iterator[CaseItem]:
        from workbench.core.errors import WorkbenchError
        from workbench.core.text import one_line
        from workbench.experiments.suites.credentials import hidden
        from workbench.experiments.suites.suite_files import load_suite
        from workbench.reports.result_files import DistinctNames

        try:
            project = _open_project(self.config, self._root)
            cases = load_suite(project, self.path.resolve())
        except WorkbenchError as error:
            raise self.CollectError(hidden(str(error))) from None
        names = DistinctNames()
        for case in cases:
            # pytest splits a test's id at "::", and reads what follows "[" as its parameters.
            name = one_line(hidden(case.name), 200).replace("::", ": :")
            name = names.take(name.replace("[", "(").replace("]", ")"))
            yield CaseItem.from_parent(self, name=name, project=project, case=case)


class CaseItem(pytest.Item):
    def __init__(self, *, project: Project, case: Case, **node: Any) -> None:
        super().__init__(**node)
        self._project, self._case = project, case

    def runtest(self) -> None:
        from workbench.core.concurrency import run_sync
        from workbench.experiments.suites.offline import check_cases

        results: list[CaseResult] = []
        run_sync(check_cases(self._project, [self._case], results.append))
        (result,) = results
        if result.outcome == "skipped":
            pytest.skip(result.problems[0].message)
        if result.outcome != "passed":
            pytest.fail(_report(result), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def _report(result: CaseResult) -> str:
    from workbench.core.text import verbatim
    from workbench.experiments.suites.credentials import hiding
    from workbench.reports.cases import explanation

    lines = ["".join(text for text, _ in line).strip() for line in explanation(result)]
    if result.outcome == "stale":
        lines.append("`workbench test --update --stale` records it again.")
    return verbatim(hiding(result)(f"{result.outcome}: " + "\n".join(lines)))
