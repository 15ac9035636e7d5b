"""A library follows its own settings, whatever the environment says."""

import pytest

import shapedex
from shapedex import Library, Settings


def test_explicit_settings_ignore_the_environment(indexed_database, monkeypatch):
    monkeypatch.setenv("SHAPEDEX_LEARNED", "on")
    monkeypatch.setenv("SHAPEDEX_DATABASE_URL", "postgresql:///other?host=/nonexistent")
    with Library(Settings(database_url=indexed_database.url, learned=False)) as library:
        library.reindex()
        assert library.status().learned.shapes == 0
        with pytest.raises(shapedex.ModelUnavailableError):
            library.search("dragon", method="learned")


def test_arguments_of_open_override_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("SHAPEDEX_DATABASE_URL", "postgresql://user:secret@/other")
    monkeypatch.setenv("SHAPEDEX_LEARNED", "off")
    monkeypatch.setenv("HOME", str(tmp_path))
    default = Library.open()
    assert (default.database.is_embedded, default.settings.learned) == (False, False)
    assert "secret" not in repr(default) + repr(default.settings)
    explicit = Library.open("~/index", learned=True)
    assert (explicit.database.is_embedded, explicit.settings.learned) == (True, True)
    assert explicit.settings.home == tmp_path / "index"
    assert not any(tmp_path.iterdir())


def test_an_empty_argument_never_means_everything(library):
    assert library.ingest([]).unchanged == 0
    for operation in (library.ingest, library.forget, library.roots.remove):
        with pytest.raises(shapedex.InvalidRequestError, match="Expected a path"):
            operation("")
    assert library.ingest().unchanged == 24


def test_a_library_restores_a_backup_over_its_own_connections(library, tmp_path):
    expected = library.search(1)
    library.database.backup(tmp_path / "backup")
    library.database.restore(tmp_path / "backup", replace=True)
    assert library.search(1) == expected
