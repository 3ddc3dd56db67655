import shutil

import pytest


@pytest.fixture
def project(request, tmp_path, monkeypatch):
    """Work in a copy of the folder that the test's module names as `STORED`."""
    stored = request.module.STORED
    folder = shutil.copytree(stored, tmp_path / stored.name)
    (folder / "state").rename(folder / ".workbench")
    monkeypatch.delenv("WORKBENCH_HOME")
    monkeypatch.setenv("WORK_KEY", "not-a-real-key")
    monkeypatch.chdir(folder)
    return folder
