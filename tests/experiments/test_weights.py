import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.ensemble import RandomForestRegressor

from icoterra import Grid
from icoterra.experiments.analysis.context import compute_context_features
from icoterra.experiments.analysis.correlation import tabulate_correlations
from icoterra.experiments.analysis.forest import TreeParameters, fit_forest
from icoterra.experiments.analysis.holdout import assign_blocks, group_copies
from icoterra.experiments.analysis.weights import ForestSettings, analyse_table
from icoterra.grid.export import build_feature_table
from icoterra.grid.sphere import generate_fibonacci_points, to_vectors

LON, LAT = generate_fibonacci_points(400).T
POINTS = to_vectors(LON, LAT)


def generate_smooth_field(rng, wavenumber=2.0):
    return np.cos(POINTS @ rng.normal(0, wavenumber, (3, 12)) + rng.uniform(0, 7, 12)).sum(axis=1) / 6**0.5


def run_analysis(table, tuner=lambda compute_error: TreeParameters(), **options):
    return analyse_table(table, "y", ForestSettings(trees=24, repeats=2, **options), tuner)


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {"lon": LON, "lat": LAT} | {name: generate_smooth_field(rng, 5) for name in ("a_1", "a_2", "b_1", "c_1")}
    )


def test_a_synthetic_cause_is_recovered(table):
    summary = run_analysis(
        table.assign(y=table["b_1"] + np.random.default_rng(1).normal(0, 0.2, 400)), min_correlation=0.4
    ).summary
    assert (summary["kept"], summary["skill"]) == (["b_1"], True)
    assert summary["r2_blocked"] > 0.85 > 0.3 > summary["r2_position"]
    assert (list(summary["permutation"]), summary["dropped"]) == (["b"], ["a_1", "a_2", "c_1"])
    assert summary["permutation"]["b"]["low"] > 1
    assert sum(weight["value"] for weight in summary["weights"].values()) == pytest.approx(1)
    assert "b clearly weighs most" in summary["verdict"]
    assert "They add at least" in summary["verdict"]


def test_by_default_only_a_constant_feature_is_dropped(table):
    summary = run_analysis(
        table.assign(c_1=1, y=(table["b_1"] - table["b_1"].mean()) ** 2), lambda _: TreeParameters(6, 1, 1.0)
    ).summary
    assert summary["dropped"] == ["c_1"]
    assert summary["permutation"]["b"]["low"] > 0.5 > summary["permutation"]["a"]["high"]


def test_a_feature_that_is_a_proxy_for_latitude_is_not_reported_as_a_cause(table):
    rng = np.random.default_rng(1)
    summary = run_analysis(table.assign(a_1=np.abs(LAT) + rng.normal(0, 5, 400), y=rng.normal(np.abs(LAT), 5))).summary
    assert summary["skill"]
    assert summary["r2_position"] > summary["r2_blocked"]
    assert "do not show a cause" in summary["verdict"]


@pytest.mark.parametrize(
    ("min_correlation", "reason"), [(0.4, "No feature correlates"), (0, "does not clearly predict")]
)
def test_noise_gives_no_weights(table, min_correlation, reason):
    summary = run_analysis(
        table.assign(y=np.random.default_rng(1).normal(size=400)), min_correlation=min_correlation
    ).summary
    assert (summary["skill"], summary["weights"], summary["permutation"]) == (False, {}, {})
    assert reason in summary["verdict"]


def test_a_constant_response_or_too_few_rows_give_a_verdict_and_no_error(table):
    assert "nothing to explain" in run_analysis(table.assign(y=0.3)).summary["verdict"]
    assert "5 distinct rows" in run_analysis(table.assign(y=LAT).head()).summary["verdict"]


def test_a_blocks_responses_do_not_leak_into_its_filter_tuning_or_forest(table):
    def tune_depth(compute_error):
        return min([TreeParameters(2), TreeParameters(8)], key=compute_error)

    def predict_held_out(response):
        return run_analysis(table.assign(y=response), tune_depth).tables["rows"]

    original = predict_held_out(table["b_1"])
    is_in_block = original["block"] == 3
    perturbed = predict_held_out(np.where(is_in_block, 100 * table["c_1"], table["b_1"]))
    pd.testing.assert_frame_equal(original[is_in_block].drop(columns="y"), perturbed[is_in_block].drop(columns="y"))


def test_symmetric_copies_count_once_and_share_a_block():
    features = build_feature_table(Grid("fuller", 3), 100)
    result = run_analysis(features.assign(y=features["lat"].round(6) + 1e-3 * features["i"]))
    rows = result.tables["rows"]
    assert len(rows) == 128
    assert result.summary["geometries"] < 64
    assert rows.groupby(group_copies(rows.filter(like="_mean").to_numpy()))["block"].nunique().max() == 1


def test_blocks_are_compact_and_of_equal_size():
    blocks = assign_blocks(POINTS)
    assert set(np.bincount(blocks)) == {25}
    assert min(np.linalg.norm(POINTS[blocks == block].mean(axis=0)) for block in range(16)) > 0.85


def test_the_forest_matches_scikit_learn(table):
    x = table.to_numpy()[:, 2:]
    y = 2 * x[:, 0] + x[:, 1] ** 2
    forest = fit_forest(x, y, np.arange(4), TreeParameters(5, 1, 0.5), 400, 0)
    reference = RandomForestRegressor(400, max_depth=5, max_features=0.5, random_state=0).fit(x, y)
    np.testing.assert_allclose(forest.compute_importances(4), reference.feature_importances_, atol=0.025)
    assert np.std(forest.predict(x) - reference.predict(x)) < 0.04 * y.std()


@pytest.mark.parametrize("parameters", [(5, 1, 0.3), (10, 3, 0.7), (2, 20, 0.1)])
def test_the_tree_builder_gives_exactly_the_trees_of_the_estimator(table, monkeypatch, parameters):
    x = table.to_numpy().round(1)  # with tied values
    arguments = x, 2 * x[:, 2] + x[:, 3] ** 2, np.arange(1, 6), TreeParameters(*parameters), 5, 3
    forest = fit_forest(*arguments)
    monkeypatch.setattr("icoterra.experiments.analysis.trees._VERIFIED_RELEASES", ())
    expected = fit_forest(*arguments)
    np.testing.assert_array_equal(forest.predict(x), expected.predict(x))
    np.testing.assert_array_equal(forest.compute_importances(6), expected.compute_importances(6))


def test_the_spatial_p_value_is_calibrated_on_unrelated_smooth_fields():
    rng = np.random.default_rng(0)
    tables = []
    for _ in range(15):
        features = pd.DataFrame({column: generate_smooth_field(rng) for column in range(20)})
        target = generate_smooth_field(rng)
        tables.append(tabulate_correlations(features, target, np.arange(400), POINTS))
    assert tuple(tables[-1].loc[0, ["r", "p_naive"]]) == pytest.approx(tuple(stats.pearsonr(features[0], target)))
    false_positive_rates = (pd.concat(tables)[["p_naive", "p_spatial"]] < 0.05).mean()
    assert false_positive_rates["p_spatial"] < 0.1 < 0.5 < false_positive_rates["p_naive"]


def test_seams_run_from_the_poles_and_coarse_levels_are_features():
    grid = Grid("isea", 3)
    seam_wall_counts = grid.shape.find_seam_walls().sum(axis=1)
    assert seam_wall_counts.sum() == 10 * 2 * grid.side
    assert np.abs(grid.centres[seam_wall_counts > 0, 1]).min() > 26
    context = compute_context_features(grid, 100, [2])
    assert np.corrcoef(context["seam"], np.abs(grid.centres[:, 1]))[0, 1] > 0.9
    assert context["dis_level2_mean"].mean() == pytest.approx(grid.at_level(2).metrics()["dis"].mean(), rel=0.01)
