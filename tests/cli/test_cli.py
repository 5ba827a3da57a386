import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr


def test_grid_and_features_write_one_row_per_cell(cli, tmp_path):
    assert cli("grid", "ISEA", "--level", 2, "--metrics", "--out", tmp_path / "cells.csv")[0] == 0
    assert cli("features", "isea", "--level", 2, "--fov", 90, "--out", tmp_path / "features.csv")[0] == 0
    assert pd.read_csv(tmp_path / "cells.csv").shape == (160, 22)
    assert pd.read_csv(tmp_path / "features.csv").shape == (160, 20)


def test_a_failure_is_one_line_on_standard_error(tmp_path):
    arguments = ["grid", "isea", "--level", "11", "--out", "a.csv"]
    command = [sys.executable, "-c", "from icoterra.cli import main; main()", *arguments]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (1, "")
    assert process.stderr == "Error: The level must be a whole number from 0 to 10, not 11.\n"


def test_the_command_starts_without_importing_large_libraries():
    code = "import sys, icoterra.cli; print({'numpy', 'torch', 'pandas', 'joblib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("name", ["hexagons", "qtm", "latlon"])
@pytest.mark.slow
def test_every_grid_command_accepts_other_cell_shapes(cli, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    axes = {"lat": np.arange(-85, 90, 10), "lon": np.arange(5, 360, 10)}
    field = xr.DataArray(np.random.default_rng(0).random((18, 36)), axes, name="fraction")
    field.to_netcdf("field.nc")
    for command in (
        f"grid {name} --level 2 --metrics --out cells.nc",
        f"features {name} --level 2 --out features.csv",
        f"regrid field.nc --grid {name} --level 2 --out on_grid.nc",
        "regrid on_grid.nc --like field.nc --out back.nc",
        f"orient field.nc --grid {name} --level 2 --plot rotated.png",
    ):
        status, _, stderr = cli(*command.split())
        assert status == 0, (command, stderr)
    means = [array.weighted(np.cos(np.radians(field["lat"]))).mean() for array in (field, xr.load_dataarray("back.nc"))]
    assert float(means[1]) == pytest.approx(float(means[0]), rel=1e-4)
