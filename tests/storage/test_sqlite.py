import pytest

from workbench import FileError
from workbench.storage.sqlite import Database, statements

FIRST = statements("CREATE TABLE notes (text TEXT)")
SECOND = statements("ALTER TABLE notes ADD COLUMN stars INTEGER DEFAULT 3")


def rows(database):
    with database.reading() as connection:
        return connection.execute("SELECT * FROM notes").fetchall()


def test_an_older_database_is_migrated_with_its_rows(tmp_path):
    with Database(tmp_path / "a.db", [FIRST]).writing() as connection:
        connection.execute("INSERT INTO notes VALUES ('kept')")
    assert rows(Database(tmp_path / "a.db", [FIRST, SECOND])) == [("kept", 3)]


def test_a_migration_that_fails_leaves_the_old_version_whole(tmp_path):
    def rewrite(connection):
        connection.execute("UPDATE notes SET text = upper(text)")
        raise KeyError

    with Database(tmp_path / "a.db", [FIRST]).writing() as connection:
        connection.execute("INSERT INTO notes VALUES ('kept')")
    with pytest.raises(KeyError):
        rows(Database(tmp_path / "a.db", [FIRST, SECOND, rewrite]))
    assert rows(Database(tmp_path / "a.db", [FIRST])) == [("kept",)]


def test_a_newer_database_is_refused_by_number(tmp_path):
    rows(Database(tmp_path / "a.db", [FIRST, SECOND]))
    with pytest.raises(FileError, match=r"version 2.*up to 1"):
        rows(Database(tmp_path / "a.db", [FIRST]))


def test_a_damaged_database_is_named_and_left_alone(tmp_path):
    (tmp_path / "a.db").write_bytes(b"not a database" * 100)
    with pytest.raises(FileError, match=r"a\.db.*Move it away"):
        rows(Database(tmp_path / "a.db", [FIRST]))
    assert (tmp_path / "a.db").read_bytes() == b"not a database" * 100


def test_a_failed_transaction_writes_nothing(tmp_path):
    database = Database(tmp_path / "a.db", [FIRST])
    with pytest.raises(KeyError), database.writing() as connection:
        connection.execute("INSERT INTO notes VALUES ('half')")
        raise KeyError
    assert rows(database) == []


def test_only_the_owner_can_read_it(tmp_path):
    database = Database(tmp_path / "state" / "a.db", [FIRST])
    rows(database)
    assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}
