import json
from pathlib import Path

import numpy as np
import pytest
import torch

from icoterra import Grid, InputError
from icoterra.grid.metrics import compute_metric_spreads
from icoterra.grid.optimise import Objective, optimise, refine_mesh
from icoterra.grid.projections import PROJECTIONS
from icoterra.grid.sphere import compute_arc_length, compute_dot_product, compute_triangle_area, normalise_vectors
from icoterra.grid.weighting import PAPER_WEIGHTS, read_weights


def test_at_level_5_the_spread_of_cwm_is_halved_within_the_bound_on_areas():
    grid = Grid("optimised", 5)
    min_spread = min(compute_metric_spreads(Grid(name, 5))["cwm"] for name in PROJECTIONS)
    assert min_spread == pytest.approx(0.0323, abs=5e-5)
    assert compute_metric_spreads(grid)["cwm"] <= min_spread / 2
    assert np.ptp(np.log(grid.metrics()["area"])) <= np.log(1.5)


def test_cells_are_convex_with_great_circle_walls_and_centres_at_the_corner_mean():
    grid = Grid("optimised", 4)
    outline = grid.outlines(np.arange(len(grid)), 2)
    corners, midpoints = outline[:, ::2], outline[:, 1::2]
    assert compute_triangle_area(*(np.roll(corners, -k, axis=1) for k in range(3))).min() > 0
    assert np.abs(compute_dot_product(np.cross(corners, np.roll(corners, -1, axis=1)), midpoints)).max() < 1e-14
    assert compute_arc_length(normalise_vectors(corners.mean(axis=1)), grid.centre_vectors).max() < 1e-14
    coarse = grid.at_level(3).outlines(np.arange(640), 1)
    assert compute_arc_length(coarse[:, 0], corners[::4, 0]).max() < 1e-14


def test_the_objective_matches_the_metrics():
    grid = Grid("optimised", 3)
    measured, areas, _ = Objective(3).measure(torch.tensor(grid.mesh.corners))
    assert measured.tolist() == pytest.approx(list(compute_metric_spreads(grid).values()), rel=1e-5)
    assert 5 * areas.sum().item() == pytest.approx(4 * np.pi)


def test_the_shipped_mesh_is_the_result_of_the_optimiser():
    shipped = Grid("optimised", 3)
    refined = Grid("optimised", 3, mesh=refine_mesh(optimise(2), PAPER_WEIGHTS, 1.5))
    assert compute_metric_spreads(refined) == pytest.approx(compute_metric_spreads(shipped), rel=0.02)
    assert optimise(3) == shipped.mesh


@pytest.mark.parametrize("level", range(8))
def test_each_shipped_mesh_is_feasible(level):
    assert Objective(level).is_feasible(torch.tensor(Grid("optimised", level).mesh.corners), 1.5)


@pytest.mark.slow
def test_optimise_follows_weights_and_max_area_ratio():
    by_cwm, by_angle = (Grid("optimised", 3, mesh=optimise(3, {name: 1}, 1.2)) for name in ("cwm", "angle"))
    assert compute_metric_spreads(by_cwm)["cwm"] < compute_metric_spreads(by_angle)["cwm"]
    assert compute_metric_spreads(by_cwm)["angle"] > compute_metric_spreads(by_angle)["angle"]
    assert np.ptp(np.log(by_angle.metrics()["area"])) <= np.log(1.2)
    assert Grid.from_settings(json.loads(json.dumps(by_cwm.settings()))) == by_cwm != by_angle


def test_read_weights_accepts_forest_output_and_plain_numbers(tmp_path):
    assert read_weights(Path(__file__).parents[2] / "data/paper_weights.json") == pytest.approx(PAPER_WEIGHTS)
    path = tmp_path / "weights.json"
    path.write_text('{"weights": {"CWM": {"value": 3, "low": 0}, "zsc": 1}}')
    assert read_weights(path) == {"dis": 0, "angle": 0, "cwm": 0.75, "zsc": 0.25}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{}", "no weights"),
        ("[1]", "no weights"),
        ("cwm", ""),
        ('{"weights": {}}', "at least one positive"),
        ('{"weights": {"cwm": -1}}', "'cwm'.*got -1"),
        ('{"weights": {"rain": 1}}', "got 'rain'"),
    ],
)
def test_invalid_weights_are_rejected_with_the_file_name(tmp_path, text, message):
    path = tmp_path / "weights.json"
    path.write_text(text)
    with pytest.raises(InputError, match=rf"weights\.json.*{message}"):
        read_weights(path)
