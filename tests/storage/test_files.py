import os

import pytest

from workbench import FileError
from workbench.storage.files import read_text, write_atomically


def test_a_byte_order_mark_and_line_endings_change_nothing(tmp_path):
    (tmp_path / "a").write_bytes("\ufeffcafé\r\nb\rc".encode())
    assert read_text(tmp_path / "a") == "café\nb\nc"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-32", "cp1252"])
def test_another_encoding_is_named_as_the_cause(tmp_path, encoding):
    (tmp_path / "a").write_bytes("café".encode(encoding))
    with pytest.raises(FileError, match="Save it as UTF-8"):
        read_text(tmp_path / "a")


def test_a_file_past_the_limit_is_refused(tmp_path):
    (tmp_path / "a").write_text("x" * 11)
    with pytest.raises(FileError, match="larger than the limit"):
        read_text(tmp_path / "a", limit=10)


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "a").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(FileError, match="No space left"):
        write_atomically(tmp_path / "a", "new")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]


def test_a_write_goes_through_a_link_and_keeps_the_mode(tmp_path):
    (tmp_path / "real").write_text("old")
    (tmp_path / "real").chmod(0o640)
    (tmp_path / "link").symlink_to("real")
    write_atomically(tmp_path / "link", "new")
    assert (tmp_path / "real").read_text() == "new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o640


@pytest.mark.skipif(os.name == "nt", reason="It has no such modes.")
def test_a_draft_is_no_more_readable_than_its_file_and_fits_beside_a_long_name(tmp_path):
    (path := tmp_path / ("n" * 250)).touch(0o600)

    def pieces():
        assert [file.stat().st_mode & 0o077 for file in tmp_path.iterdir()] == [0, 0]
        yield "new"

    write_atomically(path, pieces())
    assert path.read_text() == "new"
