"""The best orientation for all land, with its map: python benchmarks/land.py"""

import subprocess
import tempfile
from pathlib import Path

import xarray as xr
from projects import LAND_COVER, get_data_directory
from results import ROOT, format_table, record_section


def write_land_mask(path: Path) -> None:
    with xr.open_dataset(get_data_directory() / LAND_COVER) as cover:
        (percentages,) = cover.data_vars.values()
        water = percentages.isel({dim: 0 for dim, size in percentages.sizes.items() if size == 17})
        (1 - water / 100).clip(0, 1).rename("land").to_netcdf(path)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        mask_file = Path(directory, "land.nc")
        write_land_mask(mask_file)
        command = ["icoterra", "orient", str(mask_file), "--plot", str(ROOT / "docs/orient-land.png")]
        _, header_line, *row_lines, orientation = subprocess.check_output(command, text=True).splitlines()
    header = header_line.split()[1:]
    rows = [line.split()[1:] for line in row_lines]
    text = f"""
`icoterra orient` for all land in MODIS's cover of 2019, under Fuller at level 5. Each [measure](methods.md#orienting-a-grid) is relative to the whole sphere's, and lower is better.
It chose `{orientation}`.

{format_table(["", *header], rows)}

![Land under the grid, before and after it is turned](orient-land.png)
"""
    metrics = {f"orient_land_cost_{row[0]}": float(row[-1]) for row in rows}
    record_section("Grids: orienting a grid to the land", "python benchmarks/land.py", metrics, text)


if __name__ == "__main__":
    main()
