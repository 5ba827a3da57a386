"""The grids that params.yaml describes."""

from pathlib import Path

from icoterra.grid import Grid, Orientation
from icoterra.grid.grid import build_grid
from icoterra.pipeline.experiment_params import OrientationParams
from icoterra.pipeline.stage import Stage


def build_configured_grid(stage: Stage, name: str, level: int, orientation: OrientationParams) -> Grid:
    """`stage` must declare the section `optimised`."""
    options = stage.params.optimised
    rotation = Orientation(orientation.lon, orientation.lat, orientation.turn)
    return build_grid(name, level, rotation, Path(options.weights), options.max_area_ratio)
