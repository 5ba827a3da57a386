"""`icoterra orient`."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from icoterra.cli.printing import FIGURE_SUFFIXES
from icoterra.experiments.analysis.orientation import RegionQuality
from icoterra.fields.regions import read_region
from icoterra.files import check_outputs
from icoterra.grid import Grid
from icoterra.grid.weighting import read_weights

_SAMPLE_POINT_COUNT = 200_000
_PANEL_TITLE = "{Index}: seams {seams:.2f}, cwm {cwm:.2f} and cost {cost:.2f}"


def orient_grid(
    region_path: Path,
    grid: Grid,
    weights_path: Path | None,
    seam_weight: float,
    variable: str | None,
    plot_path: Path | None,
) -> None:
    """Print the best orientation of `grid` for a region as YAML, with the metrics before and after as comments."""
    check_outputs([region_path], {plot_path: FIGURE_SUFFIXES})
    points = read_region(region_path, _SAMPLE_POINT_COUNT, variable)
    quality = RegionQuality(grid, read_weights(weights_path), seam_weight)
    grids = {"before": grid, "after": replace(grid, orientation=quality.find_best_orientation(points))}
    metrics = pd.DataFrame({label: quality.evaluate_orientation(grids[label].orientation, points) for label in grids}).T
    print("# In the region, relative to the whole sphere: each metric's spread, the seams, and their weighted sum")
    for line in metrics.to_string(float_format="{:.3f}".format).splitlines():
        print(f"# {line}")
    print("orientation: {{lon: {:zg}, lat: {:zg}, turn: {:zg}}}".format(*grids["after"].orientation))
    if plot_path:
        from icoterra.report.items import apply_figure_style, save_figure
        from icoterra.report.orientation_map import plot_orientations

        grids_by_title = {_PANEL_TITLE.format(**row._asdict()): grids[row.Index] for row in metrics.itertuples()}
        with apply_figure_style():
            save_figure(plot_orientations(grids_by_title, points), [plot_path], "")
