"""Each boundary of Beck et al.'s (2018) table, from both sides. Summer is April to September."""

from functools import partial

import numpy as np
import pytest

from icoterra.climate.rules import KOPPEN, TREWARTHA, classify_koppen, classify_trewartha


def make_year(winter, summer=None):
    """Return twelve monthly values; constant if `summer` is None."""
    return [winter] * 3 + [winter if summer is None else summer] * 6 + [winter] * 3


def set_month(value, year, month=0):
    """Return a copy of `year` with `value` at the index `month`."""
    return [*year[:month], value, *year[month + 1 :]]


def make_warm_season(month_count, summer, winter):
    """Return twelve monthly values, of which `month_count` from May onwards are `summer`."""
    return [summer if 4 <= month < 4 + month_count else winter for month in range(12)]


# Each case is the expected class, the temperatures and the precipitation.
KOPPEN_CASES = [
    ("Af", make_year(18), make_year(60)),
    ("Cfb", set_month(17.9, make_year(18)), make_year(60)),
    ("Am", make_year(26), set_month(59.9, make_year(200))),
    ("Am", make_year(26), set_month(20, make_year(180))),  # 2,000 mm, so the threshold is 100 − 2000 / 25 = 20
    ("Aw", make_year(26), set_month(19.9, make_year(180))),
    ("Cfb", make_year(11), make_year(30)),  # 360 mm = 10 × (2 × 11 + 14)
    ("BSk", make_year(11), set_month(29.9, make_year(30))),
    ("BSk", make_year(11), make_year(15)),
    ("BWk", make_year(11), set_month(14.9, make_year(15))),
    ("BWh", make_year(18), make_year(0)),
    ("BWk", make_year(17.9), make_year(0)),
    (
        "Cfb",
        make_year(8, 16),
        make_year(19.1, 44.4),
    ),  # 69.9% in summer: the total of 381 mm exceeds the threshold of 380
    ("BSk", make_year(8, 16), make_year(19, 45)),  # over 70% in summer: the threshold is 520 mm
    ("Csb", make_year(8, 16), make_year(32, 8)),  # over 70% in winter: the threshold is 240 mm
    ("BSk", make_year(8, 16), make_year(31.9, 8)),
    ("Cfa", make_year(0.1, 22), make_year(80)),
    ("Dfa", make_year(0, 22), make_year(80)),
    ("Cfb", make_year(5, 21.9), make_year(80)),
    ("Cfb", make_warm_season(4, 10.1, 5), make_year(80)),
    ("Cfc", make_warm_season(3, 10.1, 5), make_year(80)),
    ("Dfc", make_warm_season(3, 15, -38), make_year(80)),
    ("Dfd", make_warm_season(3, 15, -38.1), make_year(80)),
    ("Dfb", make_warm_season(4, 15, -40), make_year(80)),
    ("Csa", make_year(10, 25), make_year(130, 39.9)),
    ("Cfa", make_year(10, 25), make_year(130, 40)),
    ("Cfa", make_year(10, 25), make_year(90, 30)),
    ("Cwa", make_year(10, 25), make_year(19.9, 200)),
    ("Cfa", make_year(10, 25), make_year(20, 200)),
    # Both seasons qualify as dry, and winter has less precipitation.
    ("Cwa", make_year(10, 25), set_month(150, set_month(1, set_month(5, make_year(50, 200), 4)), 11)),
    ("ET", make_year(-10, 10), make_year(50)),
    ("Dfb", make_year(-10, 10.1), make_year(50)),
    ("ET", make_year(-10, 0.1), make_year(50)),
    ("EF", make_year(-10, 0), make_year(50)),
]
TREWARTHA_CASES = [
    ("Ar", make_year(26), make_year(100)),
    ("Aw", make_year(25, 27), make_year(20, 250)),
    ("Aw", make_year(28, 26), make_year(20, 250)),  # the rains cool the summer
    ("As", make_year(25, 27), make_year(250, 20)),
    ("BW", make_year(25), make_year(10)),
    ("BS", make_year(25), make_year(40)),
    ("Cs", make_year(11, 24), make_year(90, 10)),
    ("Cf", make_warm_season(8, 20, 5), make_year(90)),
    ("Do", make_warm_season(7, 20, 5), make_year(90)),
    ("Dc", make_warm_season(4, 20, -5), make_year(90)),
    ("E", make_warm_season(3, 15, -20), make_year(40)),
    ("Ft", make_year(-20, 5), make_year(20)),
    ("Fi", make_year(-20, -1), make_year(20)),
]


@pytest.mark.parametrize(
    ("classify", "class_names", "case"),
    [(classify_koppen, KOPPEN, case) for case in KOPPEN_CASES]
    + [(partial(classify_trewartha, lat=np.array([20, -20])), TREWARTHA, case) for case in TREWARTHA_CASES],
)
def test_class_boundaries_in_both_hemispheres(classify, class_names, case):
    expected, *northern_normals = case
    southern_normals = np.roll(northern_normals, 6, axis=1)
    class_indices = classify(np.array([northern_normals, southern_normals], np.float32))
    assert [class_names[index] for index in class_indices] == [expected, expected]
