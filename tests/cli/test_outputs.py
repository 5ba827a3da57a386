"""A failed command leaves earlier results intact, and a successful one leaves no stale results."""

import os
import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest


@contextmanager
def limit_file_size(byte_count):
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))


def read_directory(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


@pytest.fixture
def inputs(planet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    normals = planet[0].isel(period=0, drop=True).sel(lat=slice(20, 50), lon=slice(-60, 30))
    normals.to_netcdf("before.nc")
    normals.assign(tmp=normals["tmp"].copy(data=normals["tmp"] + 3)).to_netcdf("after.nc")


@pytest.mark.parametrize("suffix", [".tif", ".nc", ".csv"])
def test_a_failed_write_is_an_error_and_keeps_the_old_file(cli, inputs, suffix):
    assert cli("classify", "before.nc", "--out", f"out/types{suffix}")[0] == 0
    expected = read_directory("out")
    with limit_file_size(1500):
        status, _, message = cli("classify", "after.nc", "--out", f"out/types{suffix}")
    assert status == 1
    assert f"Cannot write out/types{suffix}" in message
    assert read_directory("out") == expected


@pytest.mark.slow
def test_change_replaces_its_directory_as_a_whole(cli, inputs, monkeypatch):
    assert cli("change", "before.nc", "after.nc", "--onto", "before.nc", "--out", "out")[0] == 0
    expected = read_directory("out")
    with monkeypatch.context() as patch:
        patch.setattr("icoterra.cli.change.plot_class_changes", lambda *_: Path("absent/file").read_bytes())
        assert cli("change", "after.nc", "before.nc", "--out", "out")[0] == 1
    assert read_directory("out") == expected
    assert cli("change", "before.nc", "out/projected.nc", "--out", "out")[0] == 0
    assert Path("out/projected.nc").read_bytes() == expected["projected.nc"]
    assert cli("change", "before.nc", "after.nc", "--out", "out")[0] == 0
    assert set(read_directory("out")) == set(expected) - {"projected.nc"}


def test_change_does_not_replace_user_files(cli, inputs):
    Path("types.csv").write_text("original")
    assert "types.csv" in cli("change", "before.nc", "after.nc", "--out", ".")[2]
    assert Path("types.csv").read_text() == "original"


def test_the_result_is_printed_in_an_ascii_locale():
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [Path(sys.executable).with_name("icoterra"), "classify", "--at", "2.35", "48.85"]
    assert b"Cfb" in subprocess.run(command, env=environment, capture_output=True, check=True).stdout
