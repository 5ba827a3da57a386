from icoterra.experiments.analysis.grid_quality import GridQuality
from icoterra.pipeline.grids import build_configured_grid
from icoterra.pipeline.stage import Stage


def run(stage: Stage) -> None:
    params = stage.params.grid
    grid = build_configured_grid(stage, stage.item, params.level, params.orientation)
    GridQuality.from_grid(grid, params.fov).save(stage.output_path)
