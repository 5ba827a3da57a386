import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from icoterra import Grid, Metric
from icoterra.experiments.analysis.cell_errors import FEATURES, compute_cell_features, fit_across_grids
from icoterra.experiments.analysis.comparison import compute_crossed_interval, compute_ratios_to_minimum
from icoterra.experiments.analysis.ranking import GridErrors, average_seeds, interpolate_to_equal_cells, rank_errors


@pytest.mark.parametrize(("fold_std", "image_std"), [(0, 1), (0.3, 0), (0.1, 1), (0, 0)])
def test_intervals_cover_the_true_mean(fold_std, image_std):
    rng = np.random.default_rng(0)
    is_covered = []
    for _ in range(400):
        scores = rng.normal(0, fold_std, (5, 1)) + rng.normal(0, image_std, 100) + rng.normal(size=(5, 100))
        estimate = compute_crossed_interval(scores, np.arange(100))
        is_covered.append(estimate["low"] < 0 < estimate["high"])
    assert 0.91 < np.mean(is_covered) <= 0.9975


def test_one_fold_gets_students_interval_over_images():
    scores = np.random.default_rng(0).random((1, 40))
    estimate = compute_crossed_interval(scores, np.arange(40))
    assert (estimate["low"], estimate["high"]) == pytest.approx(stats.ttest_1samp(scores[0], 0).confidence_interval())


def test_duplicate_images_do_not_narrow_an_interval():
    scores = np.random.default_rng(0).random((5, 40))
    assert compute_crossed_interval(np.tile(scores, 3), np.tile(range(40), 3)) == pytest.approx(
        compute_crossed_interval(scores, np.arange(40))
    )


def test_only_a_significant_difference_over_several_runs_ranks_grids():
    rng = np.random.default_rng(0)
    base_errors = rng.random((5, 200))

    def compute_verdict(run_count=5, b_cell_count=640, **gains):
        scores = {
            name: (base_errors + rng.normal(-gain, 0.05, base_errors.shape))[:run_count] for name, gain in gains.items()
        }
        errors = {
            name: GridErrors(values, np.arange(200), 1, b_cell_count if name == "b" else 640)
            for name, values in scores.items()
        }
        return rank_errors(errors, Metric())["verdict"]

    assert "The data cannot rank the grids" in compute_verdict(a=0, b=0, c=0)
    assert re.fullmatch(r"Test error is \S+ on b, \S+ on a. That order is clear.", compute_verdict(a=0, b=0.03))
    assert re.search("except that the data cannot tell [ac] from [ac].$", compute_verdict(a=0, b=0.03, c=0))
    assert "nothing to rank" in compute_verdict(a=0)
    assert "does not rank the grids" in compute_verdict(run_count=1, a=0, b=0.03)
    assert "ranks their sizes as well" in compute_verdict(b_cell_count=768, a=0, b=0.03)


def test_seeds_of_one_fold_count_once():
    values = np.arange(8.0).reshape(4, 2)
    np.testing.assert_array_equal(average_seeds(values, np.array([0, 0, 1, 1])), [[1, 2], [5, 6]])
    np.testing.assert_array_equal(average_seeds(values, np.zeros(4)), values)


def test_interpolation_to_equal_cell_counts_removes_the_effect_of_grid_size():
    noise = np.random.default_rng(0).uniform(0.5, 1.5, (3, 50))

    def create_errors(level):
        return {
            name: GridErrors(noise / (face_count * 4**level) ** 0.5, np.arange(50), 1, face_count * 4**level)
            for name, face_count in (("a", 12), ("b", 6))
        }

    interpolated = interpolate_to_equal_cells([create_errors(5), create_errors(4)])
    assert interpolated["a"].cell_count == interpolated["b"].cell_count == round((3072 * 6144) ** 0.5)
    for errors in interpolated.values():
        np.testing.assert_allclose(errors.values, noise / errors.cell_count**0.5)
    assert interpolate_to_equal_cells([create_errors(4)]) is None


def test_a_common_cause_predicts_an_unseen_grid_and_noise_does_not():
    grids = [Grid(name, 3) for name in ("fuller", "isea", "gnomonic")]
    tables = {grid.name: compute_cell_features(grid).assign(lat=grid.centres[:, 1]) for grid in grids}
    cell = 77
    one_step = [cell, *grids[0].neighbours[cell, :8]]
    two_steps = {index for neighbour in one_step for index in grids[0].neighbours[neighbour] if index >= 0}
    zsc = grids[0].metrics()["zsc"][list(two_steps)]
    assert tables["fuller"].loc[cell, ["zsc_near_mean", "zsc_near_std"]].tolist() == pytest.approx(
        [zsc.mean(), zsc.std(ddof=0)]
    )

    cwm_result = fit_across_grids(
        {name: table.assign(error=0.01 + table["cwm"]) for name, table in tables.items()}, 20, 0
    )
    assert "for 3 of 3 grids" in cwm_result["verdict"]
    assert cwm_result["weights"]["cwm"]["value"] > 0.6
    rng = np.random.default_rng(0)
    noise_result = fit_across_grids(
        {name: table[[*FEATURES, "seam", "lat"]].assign(error=rng.random(640)) for name, table in tables.items()}, 20, 0
    )
    assert "should not be used" in noise_result["verdict"]


def test_ratios_to_the_minimum_match_the_grid_study():
    ratios = compute_ratios_to_minimum({name: Grid(name, 5).metrics() for name in ("fuller", "isea", "gnomonic")})
    pd.testing.assert_series_equal(
        ratios.loc["cwm_mmr_std"].round(), pd.Series([14.0, 4, 1], ratios.columns), check_names=False
    )


def test_rounding_error_gives_a_zero_mean_and_constant_scores_a_nonzero_width():
    gap = compute_crossed_interval(np.full((5, 100), 4e-17), np.arange(100))
    assert gap["low"] < gap["value"] == 0 < gap["high"]
    perfect = compute_crossed_interval(np.ones((1, 100)), np.arange(100))
    assert (perfect["low"], perfect["high"]) == pytest.approx(tuple(stats.binomtest(100, 100).proportion_ci()))
