"""Records the climate types of a finished run on real data, and ships its classifier with the model card.

The working directory must be the run's project.
"""

import re
import runpy
import shutil
from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr
from projects import CRU_NORMALS, get_data_directory
from results import ROOT, Metrics, format_table, record_section

from icoterra.climate.data.classes import CLASSES
from icoterra.climate.data.gridded import GriddedClimate
from icoterra.climate.data.inputs import Request, open_climates
from icoterra.climate.data.samples import Samples, assign_block_folds
from icoterra.climate.data.stations import Stations
from icoterra.climate.precomputed_map import PrecomputedMap
from icoterra.climate.rules import APRIL_TO_SEPTEMBER, KOPPEN, classify_koppen
from icoterra.climate.study import ClassifierResult, get_model_file
from icoterra.climate.types.classifier import Classifier
from icoterra.climate.types.comparison import KOPPEN_30, MEASURES
from icoterra.climate.types.criteria import compute_criteria, compute_violations
from icoterra.climate.types.joint import JointTypes
from icoterra.climate.types.metadata import BIOMES, SHIPPED_CLASSIFIER
from icoterra.pipeline import layout
from icoterra.pipeline.climate_data import load_samples
from icoterra.report.class_maps import Group, Panel, get_type_colours, plot_class_maps
from icoterra.report.items import apply_figure_style, save_figure
from icoterra.report.maps import trace_coastlines

SCHEMES = ("12", "26")
METRIC_PREFIXES = ("types12", "types26", "koppen30")
ONE_KELVIN = np.array([[1], [0], [0]], np.float32)  # added to (tmp, pre, pet) normals
MEASURE_TITLES = ("Land cover", "Temperature", "Precipitation", "Temperature, shifted", "Precipitation, shifted")
MANAUS = -60.02, -3.12


def record_types(command: str) -> None:
    shutil.copyfile(ClassifierResult.get_classifier_file(layout.CLASSIFIER_DIRECTORY), SHIPPED_CLASSIFIER)
    classifier = Classifier.load()
    scores = classifier.card["scores"]
    samples = load_samples(complete=False).select_latest_period()
    cells = tabulate_held_out_cells(samples)
    calibration = tabulate_calibration(cells)
    metrics = {name: value for name, value in scores.items() if name.startswith(("types", "koppen30", "biomes"))}
    metrics["novel_today"] = scores["novel"]
    metrics |= compute_stability_metrics(cells)
    metrics |= compute_warming_metrics(classifier, samples, cells)
    metrics |= compute_tie_metrics(classifier, samples)
    metrics |= compute_name_metrics(classifier)
    calibration_errors = abs(calibration["same_type"] - calibration["confidence"])
    metrics["confidence_error"] = np.average(calibration_errors, weights=calibration["area"])
    text = format_section(metrics, scores, calibration, classifier.card["cells"])
    record_section("Climate: the types beside Köppen and Trewartha", command, metrics, text)
    plot_type_map()
    update_model_card(metrics, scores)
    runpy.run_path(str(ROOT / "docs/climate_types.py"), run_name="__main__")


def load_cru_normals(samples: Samples) -> np.ndarray:
    """Return the (samples, 3, 12) normals of CRU CL at the locations of `samples`. PET is NaN."""
    with open_climates(Request(get_data_directory() / CRU_NORMALS)) as climate:
        assert isinstance(climate, GriddedClimate)
        normals = climate.load_normals(None).sel(lon=xr.DataArray(samples.lon), lat=xr.DataArray(samples.lat))
    missing_pet = np.full((len(samples), 12), np.nan)
    return np.stack([normals["tmp"].T, normals["pre"].T, missing_pet], axis=1).astype(np.float32)


def tabulate_held_out_cells(samples: Samples) -> pd.DataFrame:
    """Return one row for each cell and scheme, from the classifier of the fold that holds out the cell's block."""
    all_cru_normals = load_cru_normals(samples)
    has_cru = ~np.isnan(all_cru_normals[:, :2]).any(axis=(1, 2))
    tables = []
    for fold in range(5):
        classifier = Classifier.load(get_model_file(layout.CLASSIFIER_DIRECTORY, fold))
        rows = has_cru & (assign_block_folds(samples.lon, samples.lat) == fold)
        normals = samples.normals[rows]
        cru_normals = all_cru_normals[rows]
        koppen_classes = classify_koppen(normals)
        inputs = [classifier.extract_features(values) for values in (normals, normals + 3 * ONE_KELVIN, cru_normals)]
        for scheme in SCHEMES:
            baseline, warmed, on_cru = (classifier.predict_features(features, scheme) for features in inputs)
            codes = np.array([climate_type.code for climate_type in classifier.get_scheme(scheme).types])
            columns = {
                "scheme": scheme,
                "fold": fold,
                "area": samples.area[rows],
                "confidence": baseline.confidence,
                "code": codes[baseline.types],
                "same_type": baseline.types == on_cru.types,
                "koppen": np.array(KOPPEN)[koppen_classes],
                "same_koppen": koppen_classes == classify_koppen(cru_normals),
                "same_or_novel_when_warmed": (warmed.types == baseline.types) | (warmed.novel == 1),
                "novel_when_warmed": warmed.novel == 1,
            }
            tables.append(pd.DataFrame(columns))
    return pd.concat(tables)


def average_by_area(rows: pd.DataFrame, values: pd.Series) -> float:
    return float(np.average(values, weights=rows["area"]))


def compute_stability_metrics(cells: pd.DataFrame) -> Metrics:
    metrics = {}
    for scheme, rows in cells.groupby("scheme"):
        metrics[f"types{scheme}_same_on_cru_cl"] = average_by_area(rows, rows["same_type"])
        metrics["koppen30_same_on_cru_cl"] = average_by_area(rows, rows["same_koppen"])
        # Köppen's classes are the reference for whether our types separate hot deserts from cold ones.
        for name, koppen_class, code_prefixes in (
            ("hot_deserts_called_cold", "BWh", ("CDE", "CWD", "CAR", "CST")),
            ("cold_deserts_called_hot", "BWk", ("HDE", "HHA")),
        ):
            deserts = rows[rows["koppen"] == koppen_class]
            metrics[f"types{scheme}_{name}"] = average_by_area(deserts, deserts["code"].str.startswith(code_prefixes))
    return metrics


def compute_warming_metrics(classifier: Classifier, samples: Samples, cells: pd.DataFrame) -> Metrics:
    rainforest = cells[(cells["scheme"] == "12") & cells["code"].str.startswith("TRF")]
    manaus_normals = samples.normals[[np.hypot(samples.lon - MANAUS[0], samples.lat - MANAUS[1]).argmin()]]
    forest_index = CLASSES.index("evergreen_broadleaf_forest")
    return {
        "rainforest_stays_or_novel": average_by_area(rainforest, rainforest["same_or_novel_when_warmed"]),
        "rainforest_novel": average_by_area(rainforest, rainforest["novel_when_warmed"]),
        "manaus_forest": classifier.predict(manaus_normals).cover[0, forest_index],
        "manaus_forest_1k_warmer": classifier.predict(manaus_normals + ONE_KELVIN).cover[0, forest_index],
    }


def compute_tie_metrics(classifier: Classifier, samples: Samples) -> Metrics:
    """Make the half-years of each tropical cell equally warm, and then raise and lower January by 0.1 K."""
    tropical = samples[samples.normals[:, 0].min(axis=1) >= 18]
    signs = 2.0 * APRIL_TO_SEPTEMBER - 1
    tied = tropical.normals.copy()
    tied[:, 0] -= (tied[:, 0] @ signs / 12)[:, None] * signs
    offset = 0.1 * ONE_KELVIN * (np.arange(12) == 0)
    sides = [classifier.extract_features(tied + sign * offset) for sign in (1, -1)]
    metrics = {}
    for name in classifier.schemes:
        warmer, cooler = (classifier.predict_features(features, name) for features in sides)
        is_flipped = warmer.types != cooler.types
        prefix = name if name == BIOMES else f"types{name}"
        metrics[f"{prefix}_flipped_at_tie"] = np.average(is_flipped, weights=tropical.area)
    return metrics


def compute_name_metrics(classifier: Classifier) -> Metrics:
    """Return the fraction of the WMO's stations that meet their type's definition: in all, and in the worst type."""
    files = [get_data_directory() / f"stations/wmo_normals_9120_{name}.csv" for name in ("TAVG", "PRCP")]
    with open_climates(Request(files)) as stations:
        assert isinstance(stations, Stations)
        normals = stations.normals[stations.is_valid]
    features = classifier.extract_features(normals)
    criteria = compute_criteria(classifier.pet.fill_missing_pet(normals))
    metrics = {"wmo_records": len(normals), "wmo_novel": features.is_novel.mean()}
    for name in SCHEMES:
        scheme = classifier.get_scheme(name)
        assert isinstance(scheme.rule, JointTypes)
        types = scheme.assign_types(features).types
        fits = pd.Series(compute_violations(criteria, scheme.rule.limits)[np.arange(len(types)), types] == 0)
        metrics[f"types{name}_stations_fit"] = fits.mean()
        metrics[f"types{name}_stations_fit_worst"] = fits.groupby(types).mean().min()
    return metrics


def tabulate_calibration(cells: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each bin of confidence in the 12 types."""
    scheme_cells = cells[cells["scheme"] == "12"]
    bins = pd.cut(scheme_cells["confidence"], [0, 0.55, 0.65, 0.75, 0.85, 0.95, 1])
    return pd.DataFrame(
        {name: average_by_area(rows, rows[name]) for name in ("confidence", "same_type")} | {"area": rows["area"].sum()}
        for _, rows in scheme_cells.groupby(bins, observed=True)
    )


def format_variance_rows(scores: Mapping[str, float]) -> list[list[str]]:
    methods = pd.read_csv(layout.get_types_file("ensemble"))
    rules = methods[methods["algorithm"] == "rules"].groupby(["source", "types"], sort=False)[list(MEASURES)].mean()
    rows = {f"**{scheme} types**": [scores[f"types{scheme}_{measure}"] for measure in MEASURES] for scheme in SCHEMES}
    rows["12 biomes"] = [scores[f"biomes_{measure}"] for measure in MEASURES]
    rows |= {f"{name}: {count} classes": list(row) for (name, count), row in rules.iterrows()}
    koppen_cover = rules.loc[KOPPEN_30, "cover"].item()
    return [[name, *map("{:.3f}".format, row), f"{row[0] / koppen_cover:.2f}"] for name, row in rows.items()]


def format_section(metrics: Metrics, scores: Mapping[str, float], calibration: pd.DataFrame, cell_count: int) -> str:
    def format_percentage(name: str) -> str:
        return f"{metrics[name]:.1%}" if name in metrics else "–"

    check_rows = [
        [title, *(format_percentage(f"{prefix}_{key}") for prefix in METRIC_PREFIXES)]
        for title, key in (
            ("Same type on another product, the CRU CL normals of 1961–1990", "same_on_cru_cl"),
            (
                "Tropical land that changes type for 0.2 K in January where the half-years are equally warm, shipped model",
                "flipped_at_tie",
            ),
            ("WMO stations that meet their type's definition, shipped model", "stations_fit"),
            ("The same in the worst type", "stations_fit_worst"),
            ("Same type without PET, which the types do not read", "same_without_pet"),
            ("A type's mix of tropical and frosty places: the smaller share, in the worst type and fold", "mixed"),
            ("Köppen's hot desert that we call cold or cool-winter desert", "hot_deserts_called_cold"),
            ("Köppen's cold desert that we call hot desert", "cold_deserts_called_hot"),
        )
    ]
    calibration_header = ["Mean confidence", *calibration["confidence"].map("{:.2f}".format)]
    calibration_rows = [
        ["Same type on CRU CL", *calibration["same_type"].map("{:.2f}".format)],
        ["Share of the land", *(calibration["area"] / calibration["area"].sum()).map("{:.0%}".format)],
    ]
    return f"""
{cell_count:,} cells of CHELSA and TerraClimate normals with MODIS cover of 2019. The first table has the share of the variance that each set of types explains, by land area, on held-out blocks, over five folds.
Temperature and precipitation are of sorted months. “Shifted” keeps the months in order, with the warmer half-year in the middle, and so rewards a type that jumps where the half-years are equally warm.
Our types were fitted to the first three measures, on other blocks, and Köppen's were not.

{format_table(["Types", *MEASURE_TITLES, "Land cover over Köppen's 30"], format_variance_rows(scores))}

{format_table(["Check", "12 types", "26 types", "Köppen's 30"], check_rows)}

How often the 12 types agree with CRU CL, by bin of confidence:

{format_table(calibration_header, calibration_rows)}

{metrics["novel_today"]:.1%} of today's land is novel. With 3 K more and the same rain, {metrics["rainforest_stays_or_novel"]:.1%} of the rainforest type stays or is novel;
{metrics["rainforest_novel"]:.1%} is novel. In the shipped model, 1 K takes the forest at Manaus from {metrics["manaus_forest"]:.0%} to {metrics["manaus_forest_1k_warmer"]:.0%}.
Where the half-years are equally warm, {metrics["biomes_flipped_at_tie"]:.2%} of tropical land changes its biome. Of the {metrics["wmo_records"]:,} WMO stations, {metrics["wmo_novel"]:.1%} are novel.
"""


def plot_type_map() -> None:
    shipped_map = PrecomputedMap.load()
    types = shipped_map.to_field(shipped_map.get_results(np.arange(len(shipped_map.centres)), None).climate_type)
    with apply_figure_style():
        group = Group([Panel(types)], get_type_colours(shipped_map.get_types(None)))
        figure = plot_class_maps([group], trace_coastlines(types.notnull()))
        save_figure(figure, [ROOT / "docs/map-types12.png"], "")


def update_model_card(metrics: Metrics, scores: Mapping[str, float]) -> None:
    """Replace the marked tables in the README beside the shipped classifier."""
    keys_by_title = {
        "Variance explained in land cover": "cover",
        "Variance explained in temperature, sorted months": "temperature",
        "Variance explained in precipitation, sorted months": "precipitation",
        "Same on another product": "same_on_cru_cl",
    }
    score_rows = [
        [title, *(f"{metrics[f'{prefix}_{key}']:.0%}" for prefix in METRIC_PREFIXES)]
        for title, key in keys_by_title.items()
    ]
    score_table = format_table(["", "12 types", "26 types", "Köppen's 30 classes"], score_rows)
    type_rows = [
        [climate_type.code, climate_type.name, f"{climate_type.share:.0%}"]
        for climate_type in PrecomputedMap.load().get_types(None)
    ]
    blocks = {
        "scores": f"{score_table}\n\nIt names the dominant land cover in {scores['block_accuracy']:.1%} of cells.",
        "types": format_table(["Code", "Name", "Share of the land"], type_rows),
    }
    card_file = SHIPPED_CLASSIFIER.with_name("README.md")
    text = card_file.read_text("utf-8")
    for name, block in blocks.items():
        text = re.sub(f"(?s)<!-- {name} -->.*?<!-- end -->", f"<!-- {name} -->\n{block}\n<!-- end -->", text)
    card_file.write_text(text, "utf-8")
