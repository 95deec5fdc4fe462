import os

import pytest

from batchwright.app.folder import Folder


def test_a_folder_without_a_ledger_file_is_still_usable_after_a_write_was_cut_short(tmp_path, monkeypatch):
    def interrupt(handle):
        raise KeyboardInterrupt

    folder = Folder(tmp_path / "data")
    folder.create()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "fsync", interrupt)
        folder.keep_token("half-written")

    folder.create()
    folder.clear_leftovers()
    assert [path.name for path in folder.path.iterdir()] == [".gitignore"]
