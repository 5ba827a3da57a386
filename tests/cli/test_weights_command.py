import json

import numpy as np
import pandas as pd
import pytest

from icoterra import InputError
from icoterra.experiments.analysis.table import read_feature_table
from icoterra.report.forest_items import NAMES

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(80, 4)).round(4), columns=["a_1", "a_2", "b$x$", "noise"])
TABLE["y"] = TABLE["a_1"] * 2


@pytest.mark.slow
def test_a_table_without_coordinates_then_a_target_without_skill(cli, tmp_path):
    TABLE.to_csv(tmp_path / "table.csv", sep=";", decimal=",")
    output_directory = tmp_path / "out"
    assert (
        cli("weights", tmp_path / "table.csv", "--target", "Y", "--out", output_directory, "--min-correlation", 0.4)[0]
        == 0
    )
    summary = json.loads((output_directory / "weights.json").read_bytes())
    assert summary["kept"] == ["a_1"]
    assert summary["dropped"] == ["a_2", "b$x$", "noise"]
    assert summary["skill"] is True
    assert (summary["r2_blocked"], summary["r2_position"]) == (None, None)
    assert list(summary["weights"]) == ["a"]
    assert summary["weights"]["a"]["value"] == 1
    assert {file.stem for file in output_directory.glob("*.csv")} == set(NAMES)

    status, stdout, _ = cli("weights", tmp_path / "table.csv", "--target", "noise", "--out", output_directory)
    assert status == 0
    assert "no weights to report" in stdout
    assert [file.name for file in output_directory.glob("weights.*")] == ["weights.json"]


def test_headers_are_normalized_and_text_columns_are_skipped(tmp_path):
    TABLE.rename(columns={"a_1": "A 1"}).assign(notes="fine").to_csv(tmp_path / "table.csv")
    table = read_feature_table(tmp_path / "table.csv", "y")
    pd.testing.assert_frame_equal(table, TABLE)
    assert table.attrs["skipped"] == ["notes"]


def test_user_files_are_not_replaced(cli, tmp_path):
    TABLE.to_csv(tmp_path / "weights.csv")
    status, _, stderr = cli("weights", tmp_path / "weights.csv", "--target", "y", "--out", tmp_path)
    assert status == 1
    assert "would replace" in stderr


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.drop(columns="y"), "no column named 'y'. It has a_1"),
        (TABLE.assign(lat=0), "only one of lon and lat"),
        (TABLE.assign(y=np.nan), "no complete row: y is missing in 80"),
        (TABLE.assign(kind=[1] * 79 + ["x"]), "column kind: 'x' is not a number"),
    ],
)
def test_errors_name_the_column(tmp_path, table, message):
    table.to_csv(tmp_path / "table.csv", index=False)
    with pytest.raises(InputError, match=message):
        read_feature_table(tmp_path / "table.csv", "y")


@pytest.mark.slow
def test_the_papers_table_gives_the_reference_skill(cli, real_data, tmp_path):
    options = "--target", "accs", "--min-correlation", 0.4, "--out", tmp_path
    assert cli("weights", real_data / "paper/exp_data_located.csv", *options)[0] == 0
    summary = json.loads((tmp_path / "weights.json").read_bytes())
    assert len(summary["kept"]) == 12
    assert (summary["r2_random"], summary["r2_blocked"], summary["r2_position"]) == pytest.approx(
        (0.75, 0.69, 0.70), abs=0.05
    )
    assert "do not show a cause" in summary["verdict"]


@pytest.mark.slow
def test_a_u_shaped_effect_gets_a_weight_by_default(cli, cases, tmp_path):
    assert cli("weights", cases / "table-u-shape.csv", "--target", "growth", "--out", tmp_path)[0] == 0
    weights = json.loads((tmp_path / "weights.json").read_bytes())["weights"]
    assert (weights["temperature"]["value"], weights["rain"]["value"]) == pytest.approx((0.76, 0.23), abs=0.04)


@pytest.mark.slow
def test_incomplete_rows_are_dropped_and_counted(cli, cases, tmp_path):
    status, _, stderr = cli("weights", cases / "table-with-gaps.csv", "--target", "growth", "--out", tmp_path)
    summary = json.loads((tmp_path / "weights.json").read_bytes())
    assert (status, summary["incomplete_rows"], summary["rows"]) == (0, 2, 398)
    assert "2 of 400 rows are incomplete" in stderr
    assert summary["weights"]["rain"]["value"] == pytest.approx(0.82, abs=0.04)


def test_a_row_that_starts_with_a_hash_is_data(tmp_path, capsys):
    table = TABLE.assign(remark=["", "late"] * 40).set_axis([f"#{index}" for index in range(80)]).rename_axis("plot")
    (tmp_path / "table.csv").write_text(table.to_csv() + "# from the field book\n")
    pd.testing.assert_frame_equal(read_feature_table(tmp_path / "table.csv", "y"), TABLE)
    assert "1 line(s) of comments" in capsys.readouterr().err
