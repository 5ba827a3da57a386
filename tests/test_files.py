from types import SimpleNamespace

import pytest

from icoterra import InputError
from icoterra.files import check_outputs, write_atomically


@pytest.mark.parametrize(("free_bytes", "message"), [(0, "the disk is full"), (10**9, "NetCDF: HDF error")])
def test_a_failed_write_keeps_the_old_file_and_reports_a_full_disk_only_if_it_is(
    tmp_path, monkeypatch, free_bytes, message
):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=free_bytes))
    path = tmp_path / "result.nc"
    path.write_text("old")
    with pytest.raises(InputError, match=f"result.nc: {message}"), write_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise RuntimeError("NetCDF: HDF error")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_an_unwritable_output_is_rejected_with_its_path(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "directory.nc").mkdir()
    for path in (tmp_path / "file/new/result.nc", tmp_path / "directory.nc"):
        with pytest.raises(InputError, match=f"^Cannot write {path}: "):
            check_outputs([], {path: [".nc"]})
        with pytest.raises(InputError, match=f"^Cannot write {path}: "), write_atomically(path) as temporary_path:
            temporary_path.touch()
