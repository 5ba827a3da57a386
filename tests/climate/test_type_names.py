"""The name of each type has a definition, which the type's places meet."""

import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from icoterra.climate.data.inputs import Request, open_climates
from icoterra.climate.rules import KOPPEN, classify_koppen
from icoterra.climate.types.classifier import Classifier
from icoterra.climate.types.criteria import compute_criteria, format_bounds
from icoterra.climate.types.definitions import DEFINITIONS, choose_definitions, find_matches

ROOT = Path(__file__).parents[2]
ANNUAL_CYCLE = -np.cos(np.arange(12) * np.pi / 6)
# The Köppen classes that a word in a name allows, as regular expressions. They do not depend on our definitions.
KOPPEN_BY_WORD = {
    "rainforest": "A[fm]",
    "desert": "B",
    "hot desert": "BWh",
    "tropical wet": "A",
    "subtropical": "C",
    "temperate": "[CD].[ab]",
    "continental": "D",
    "boreal": "D",
}


def meets_definition(normals, definition):
    """Return which `normals` meet the text of `definition`, as a reader of the manual would work it out."""
    tmp, pre, pet = np.moveaxis(normals.astype(float), 1, 0)
    anomalies = tmp - tmp.mean(axis=1, keepdims=True)
    summer, winter = (3 * np.average(pre, axis=1, weights=(sign * anomalies).clip(0) + 1e-12) for sign in (1, -1))
    seasonality = np.interp(np.ptp(tmp, axis=1), [3, 8], [0, 1])
    values = {
        "coldest month": tmp.min(axis=1),
        "warmest month": tmp.max(axis=1),
        "fourth warmest month": np.sort(tmp)[:, 8],
        "fifth warmest month": np.sort(tmp)[:, 7],
        "eighth warmest month": np.sort(tmp)[:, 4],
        "annual mean": tmp.mean(axis=1),
        "precipitation": pre.sum(axis=1),
        "driest month": pre.min(axis=1),
        "fourth driest month": np.sort(pre)[:, 3],
        "P/PET": pre.sum(axis=1) / pet.sum(axis=1).clip(1),
        "summer rain index": seasonality * (summer - winter) / (summer + winter + 60),
    }
    is_met = np.ones(len(normals), bool)
    for phrase in definition.replace("−", "-").replace(",", "").split("; "):
        label, relation = re.fullmatch(r"(.+?) (at .*|\S+ to .*)", phrase).groups()
        numbers = [float(number) for number in re.findall(r"-?[\d.]+", relation)]
        low = -np.inf if relation.startswith("at most") else numbers[0]
        high = np.inf if relation.startswith("at least") else numbers[-1]
        is_met &= (low <= values[label]) & (values[label] <= high)
    return is_met


def create_normals(mean_tmp, amplitude, pre, pet):
    return np.array([mean_tmp + amplitude * ANNUAL_CYCLE, np.full(12, pre), np.full(12, pet)])


@pytest.fixture(scope="module")
def shipped():
    return Classifier.load()


@pytest.fixture(scope="module")
def wmo_normals(real_data, shipped):
    files = [real_data / f"stations/wmo_normals_9120_{name}.csv" for name in ("TAVG", "PRCP")]
    with open_climates(Request(files)) as stations:
        return shipped.pet.fill_missing_pet(stations.normals[stations.is_valid])


def test_the_text_of_each_definition_says_what_its_limits_test():
    rng = np.random.default_rng(0)
    tmp = rng.uniform(-20, 30, (20_000, 1)) + rng.uniform(0, 22, (20_000, 1)) * ANNUAL_CYCLE
    pre = np.exp(rng.uniform(0, 5.7, (20_000, 1))) * (1 + rng.uniform(-1, 1, (20_000, 1)) * ANNUAL_CYCLE)
    normals = np.stack([tmp, pre, 5 * tmp.clip(1)], axis=1)
    matches = find_matches(compute_criteria(normals))
    assert matches.any(axis=0).all()
    for definition, is_matched in zip(DEFINITIONS[:-1], matches.T, strict=False):
        assert (meets_definition(normals, format_bounds(definition.bounds)) != is_matched).sum() <= 1, definition.name
    for field in ("code", "name"):
        assert len({getattr(definition, field) for definition in DEFINITIONS}) == len(DEFINITIONS)


def test_a_cluster_gets_the_narrowest_definition_that_holds_it():
    wet, seasonal = create_normals(26, 1, 220, 110), create_normals(26, 1, 220, 110)
    seasonal[1, :2] = 30
    ice, desert = create_normals(-25, 15, 30, 0), create_normals(25, 9, 3, 170)
    normals = np.array([wet, wet, seasonal, ice, ice, desert])
    definitions = choose_definitions(find_matches(compute_criteria(normals)), np.array([0, 1, 1, 2, 3, 3]), 4)
    names = [DEFINITIONS[index].name for index in definitions]
    assert names == ["Ever-wet rainforest", "Tropical rainforest", "Ice cap", "Mixed climates"]


def test_fitted_types_meet_their_definitions(classifier, samples):
    cells = samples.split(0)[0]
    features = classifier.extract_features(cells.normals)
    scheme = classifier.get_scheme(12)
    types = scheme.assign_types(features).types
    for index, climate_type in enumerate(scheme.types):
        if climate_type.definition:
            is_met = meets_definition(features.normals_with_estimated_pet[types == index], climate_type.definition)
            assert np.average(is_met, weights=cells.area[types == index]) >= 0.85, climate_type.name
    assert sum(bool(climate_type.definition) for climate_type in scheme.types) >= 10


@pytest.mark.parametrize("scheme", [12, 26])
@pytest.mark.slow
def test_at_least_85_percent_of_each_types_stations_meet_its_definition(shipped, wmo_normals, scheme):
    types = shipped.predict(wmo_normals, scheme).types
    koppen = pd.Series(np.array(KOPPEN)[classify_koppen(wmo_normals)])
    assert len(wmo_normals) > 4700
    assert len(shipped.get_scheme(scheme).types) == scheme
    for index in np.unique(types):
        climate_type = shipped.get_scheme(scheme).types[index]
        assert meets_definition(wmo_normals[types == index], climate_type.definition).mean() >= 0.85, climate_type.name
        for word, pattern in KOPPEN_BY_WORD.items():
            if word in climate_type.name.lower() and not climate_type.name.endswith(f"and {word}"):
                assert koppen[types == index].str.match(pattern).mean() >= 0.85, (climate_type.name, word)


def test_the_manual_lists_the_shipped_types_with_three_examples_each():
    page = (ROOT / "docs/climate-types.md").read_text("utf-8")
    assert runpy.run_path(str(ROOT / "docs/climate_types.py"))["render_page"]() == page
    assert len(re.findall(r"(?m)^\| [A-Z\d]+ \|.*(?:\([A-Z]{2}\).*){3}$", page)) == 12 + 26
