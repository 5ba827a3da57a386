from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from icoterra import InputError
from icoterra.io.tables import apply_header, parse_numbers, read_cells, write_csv


@pytest.mark.parametrize("seed", range(12))
def test_numbers_round_trip_with_any_separator_and_decimal_mark(tmp_path, seed):
    rng = np.random.default_rng(seed)
    path = tmp_path / "table.csv"
    table = pd.DataFrame(rng.normal(size=(9, 3)) * 10.0 ** rng.integers(-9, 9, (9, 3)), columns=list("abc"))
    table.to_csv(path, index=False, sep=",;\t|"[seed % 4], decimal=".,"[seed // 4 % 2])
    values, is_invalid = parse_numbers(path, apply_header(path, read_cells(path), 1))
    assert (values == table.to_numpy()).all()
    assert not is_invalid.any()


@pytest.mark.parametrize(
    ("cells", "expected"), [(["1,234", "0.5"], [1234, 0.5]), (["1,234", "1.234,5"], [1.234, 1234.5])]
)
def test_other_cells_disambiguate_a_comma(cells, expected):
    assert parse_numbers(Path("t"), pd.DataFrame([cells]))[0].tolist() == [expected]


@pytest.mark.parametrize("cells", [["1,234", "7"], ["1,5", "0.5"]])
def test_an_ambiguous_comma_is_rejected(cells):
    with pytest.raises(InputError, match=cells[0]):
        parse_numbers(Path("t"), pd.DataFrame([cells]))


def test_spreadsheet_formulas_are_escaped(tmp_path):
    write_csv(pd.DataFrame({"=a": ["=1+1", "@b", "c"], "n": [-1, 2, 3]}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().split() == ["'=a,n", "'=1+1,-1", "'@b,2", "c,3"]
