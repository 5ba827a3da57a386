"""Rebuilds the map in the shipped classifier, corrected by the WMO's stations, and records how it agrees with them.

python benchmarks/place_results.py
"""

import io
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from projects import LAND_COVER, NORMALS, get_data_directory
from results import Metrics, format_table, record_section
from scipy.optimize import minimize
from station_correction import StationCorrection, load_stations, transform_normals

from icoterra.climate.data.gridded import read_normals
from icoterra.climate.data.land_cover import read_land_cover
from icoterra.climate.data.normals import CLIMATOLOGY_PERIOD, stack_normals
from icoterra.climate.data.samples import assign_block_folds
from icoterra.climate.elevation_bands import ElevationBands, calibrate_confidence
from icoterra.climate.land_cells import NO_CELL, LandCells, Stencil
from icoterra.climate.lapse import adjust_normals
from icoterra.climate.map_building import (
    CellTerrain,
    build_precomputed_map,
    classify_bands,
    encode_archive,
    summarise_terrain,
)
from icoterra.climate.results import ClassificationResult
from icoterra.climate.terrain import get_terrain_elevation, resolve_elevation
from icoterra.climate.types.classifier import Classifier
from icoterra.climate.types.metadata import SHIPPED_CLASSIFIER
from icoterra.io.array_archive import ArrayArchive

SCHEMES = ("12", "26")
VALIDATION_FOLDS = (0, 1)  # of the 10° blocks; every setting of the map was chosen on their stations
EXCLUDED_RADIUS_KM = 50
ROUGH_OFFSET = 300  # m between a station and the mean of its cell
CONFIDENCE_EDGES = [0, 0.55, 0.7, 0.8, 0.9, 0.97, 1]
PROVENANCE = {
    "period": "1991-2020",
    "source": "CHELSA 1981-2010 (Karger et al. 2017), adjusted to elevation and to WMO station normals",
}
LOOKUP_TITLES = {
    "nearest": "The nearest cell, with no elevation",
    "uncorrected": "Elevation given, no correction: a map from `dvc repro`",
    "terrain": "The shipped map at the terrain's elevation",
    "given": "**The shipped map, elevation given**",
}

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class StationStudy:
    """The gridded normals, and the stations that have a cell of them nearby."""

    dataset: xr.Dataset
    cells: LandCells
    normals: np.ndarray  # (cells, 3, 12)
    terrain: CellTerrain
    stations: pd.DataFrame  # lon, lat, elevation, and the nearest cell
    records: np.ndarray  # (stations, 3, 12)

    @classmethod
    def load(cls) -> "StationStudy":
        dataset = read_normals([get_data_directory() / NORMALS], periods=[CLIMATOLOGY_PERIOD]).isel(period=0)
        normals = stack_normals(dataset)
        has_normals = ~np.isnan(normals[:, :, :2]).any(axis=(2, 3))
        cells = LandCells({"lat": dataset["lat"].to_numpy(), "lon": dataset["lon"].to_numpy(), "land": has_normals})
        terrain = summarise_terrain(dataset["lat"], dataset["lon"]).select_cells(has_normals)
        stations, records = load_stations()
        lon, lat = stations[["lon", "lat"]].to_numpy().T
        stations["elevation"] = stations["elevation"].fillna(pd.Series(get_terrain_elevation(lon, lat)))
        stations["cell"] = cells.find_nearest_cells(lon, lat)
        has_cell = (stations["cell"] != NO_CELL).to_numpy()
        return cls(
            dataset, cells, normals[has_normals], terrain, stations[has_cell].reset_index(drop=True), records[has_cell]
        )

    @property
    def coordinates(self) -> np.ndarray:
        return self.stations[["lon", "lat"]].to_numpy()

    @cached_property
    def stencil(self) -> Stencil:
        return self.cells.build_stencil(*self.coordinates.T, self.stations["cell"].to_numpy())

    @cached_property
    def correction(self) -> StationCorrection:
        cells, weights = self.stencil
        rise = self.stations[["elevation"]].to_numpy() - self.terrain.mean[cells]
        estimates = np.einsum("sc,scvm->svm", weights, transform_normals(adjust_normals(self.normals[cells], rise)))
        return StationCorrection(self.coordinates, transform_normals(self.records) - estimates)

    @property
    def is_validation(self) -> np.ndarray:
        return np.isin(assign_block_folds(*self.coordinates.T), VALIDATION_FOLDS)

    def build_corrected_dataset(self) -> xr.Dataset:
        corrected = self.correction.correct_normals(self.normals, self.cells.centres)
        dataset = self.dataset.copy(deep=True)
        for index, name in enumerate(("tmp", "pre")):
            dataset[name].to_numpy()[:, self.cells.arrays["land"]] = corrected[:, index].T
        return dataset

    def classify_station_bands(self, classifier: Classifier, is_corrected: bool) -> tuple[Arrays, Arrays]:
        """Apply `classify_bands` to a copy of each station's cells, corrected without the stations near that one."""
        cells = self.stencil.cells.ravel()
        normals = self.normals[cells]
        if is_corrected:
            excluded_centres = self.coordinates.repeat(self.stencil.cells.shape[1], axis=0)
            normals = self.correction.correct_normals(
                normals, self.cells.centres[cells], excluded_centres, EXCLUDED_RADIUS_KM
            )
        return classify_bands(classifier, normals, self.terrain.select_cells(cells))

    def look_up_stations(
        self, bands: ElevationBands, scheme: str, has_elevation: bool
    ) -> tuple[ClassificationResult, np.ndarray]:
        """Return each station's result in the `bands` of `classify_station_bands`, and the error of its elevation."""
        given_elevation = self.stations["elevation"].to_numpy() if has_elevation else None
        elevation, error = resolve_elevation(*self.coordinates.T, given_elevation)
        weights = self.stencil.weights
        stencil = Stencil(np.arange(weights.size).reshape(weights.shape), weights)
        if has_elevation:
            stencil = bands.restrict_stencil(stencil, elevation)
            assert stencil.weights.any(axis=1).all(), "the map must cover every station's elevation"
        return bands.interpolate_results(stencil, elevation, error, scheme), error


def open_bands(cell_arrays: Arrays, node_arrays: Arrays) -> ElevationBands:
    return ElevationBands(ArrayArchive(io.BytesIO(encode_archive(cell_arrays, node_arrays))))


def fit_station_calibration(
    study: StationStudy, classifier: Classifier, bands: ElevationBands, scheme: str
) -> np.ndarray:
    """Fit `calibrate_confidence` by maximum likelihood on the validation stations, with and without their elevations."""
    expected_types = ClassificationResult.from_normals(study.records, classifier, scheme).climate_type
    samples = []
    for has_elevation in (True, False):
        result, error = study.look_up_stations(bands, scheme, has_elevation)
        samples.append(
            np.stack([result.confidence, error, result.climate_type == expected_types])[:, study.is_validation]
        )
    confidence, elevation_error, is_same = np.hstack(samples)

    def compute_log_loss(coefficients: np.ndarray) -> float:
        probability = calibrate_confidence(confidence, elevation_error, coefficients)
        return -np.log(np.where(is_same, probability, 1 - probability)).mean()

    return minimize(compute_log_loss, [0, 1, 1], method="Nelder-Mead").x


def rebuild_map(study: StationStudy, classifier: Classifier, calibration: Arrays, path: Path) -> None:
    dataset = study.build_corrected_dataset()
    cover = read_land_cover([get_data_directory() / LAND_COVER], dataset.expand_dims("period")).isel(period=0)
    provenance = {name: np.array(text) for name, text in PROVENANCE.items()}
    replace(classifier, map_archive=build_precomputed_map(classifier, dataset, cover, provenance | calibration)).save(
        path
    )


def tabulate_agreement(study: StationStudy, classifier: Classifier, corrected_bands: ElevationBands) -> pd.DataFrame:
    """Return one row for each station, scheme and key of LOOKUP_TITLES."""
    nearest_cells = study.stations["cell"].to_numpy()
    uncorrected_bands = open_bands(*study.classify_station_bands(classifier, is_corrected=False))
    tables = []
    for scheme in SCHEMES:
        expected = ClassificationResult.from_normals(study.records, classifier, scheme)
        results = {
            "nearest": ClassificationResult.from_normals(study.normals[nearest_cells], classifier, scheme),
            "uncorrected": study.look_up_stations(uncorrected_bands, scheme, has_elevation=True)[0],
            "terrain": study.look_up_stations(corrected_bands, scheme, has_elevation=False)[0],
            "given": study.look_up_stations(corrected_bands, scheme, has_elevation=True)[0],
        }
        for name, result in results.items():
            columns = {
                "lookup": name,
                "scheme": scheme,
                "is_test": ~study.is_validation,
                "is_rough": abs(study.stations["elevation"] - study.terrain.mean[nearest_cells]) > ROUGH_OFFSET,
                "same_koppen": result.koppen == expected.koppen,
                "same_type": result.climate_type == expected.climate_type,
                "confidence": result.confidence,
            }
            tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def compute_agreement_metrics(table: pd.DataFrame) -> Metrics:
    metrics = {}
    for (lookup, scheme), rows in table.groupby(["lookup", "scheme"]):
        subsets = {"": rows, "_rough": rows[rows["is_rough"]]}
        subsets |= {f"{suffix}_test": subset[subset["is_test"]] for suffix, subset in subsets.items()}
        for suffix, subset in subsets.items():
            metrics[f"wmo_stations{suffix}"] = len(subset)
            metrics[f"place_{lookup}_koppen{suffix}"] = subset["same_koppen"].mean()
            if not suffix.endswith("_test"):
                metrics[f"place_{lookup}_type{scheme}{suffix}"] = subset["same_type"].mean()
    return metrics


def tabulate_calibration(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the mean `confidence`, the fraction with the `same_type` and the `count` in each bin of confidence."""
    bins = rows.groupby(pd.cut(rows["confidence"], CONFIDENCE_EDGES), observed=True)
    return bins[["confidence", "same_type"]].mean().assign(count=bins.size())


def compute_calibration_error(rows: pd.DataFrame) -> float:
    bins = tabulate_calibration(rows)
    return np.average(abs(bins["confidence"] - bins["same_type"]), weights=bins["count"])


def record_agreement(table: pd.DataFrame) -> None:
    metrics = compute_agreement_metrics(table)
    column_titles = {
        "koppen": "Köppen",
        "koppen_test": "test part",
        "koppen_rough": "Köppen, rough",
        "koppen_rough_test": "test part",
        "type12": "12 types",
        "type12_rough": "12 types, rough",
        "type26": "26 types",
    }
    agreement_rows = [
        [title, *(f"{metrics[f'place_{lookup}_{key}']:.1%}" for key in column_titles)]
        for lookup, title in LOOKUP_TITLES.items()
    ]
    test_rows = table[table["is_test"] & (table["scheme"] == "12")]
    calibration_rows = []
    for lookup in LOOKUP_TITLES:
        rows = test_rows[test_rows["lookup"] == lookup]
        cells = [LOOKUP_TITLES[lookup]]
        for suffix, subset in {"": rows, "_rough": rows[rows["is_rough"]]}.items():
            metrics[f"place_{lookup}_confidence_error{suffix}"] = error = compute_calibration_error(subset)
            cells += [f"{subset['confidence'].mean():.2f}", f"{subset['same_type'].mean():.2f}", f"{error:.3f}"]
        calibration_rows.append(cells)
    calibration_header = ["Look-up", "Confidence", "Same type", "Error", "Rough: confidence", "same type", "error"]
    bins = tabulate_calibration(test_rows[test_rows["lookup"] == "given"])
    bin_rows = [["Same type", *bins["same_type"].map("{:.2f}".format)], ["Stations", *bins["count"]]]
    text = f"""
How often `classify --at` agrees with the records of {metrics["wmo_stations"]:,} WMO stations. The {metrics["wmo_stations_rough"]} rough ones lie over {ROUGH_OFFSET} m above or below the mean of their cell.
For each station, the shipped map is rebuilt without all stations within {EXCLUDED_RADIUS_KM} km. Settings were chosen on two fifths of the 10° blocks;
the test part is the {metrics["wmo_stations_test"]:,} stations in the others, of which {metrics["wmo_stations_rough_test"]} are rough.

{format_table(["Look-up", *column_titles.values()], agreement_rows)}

Confidence in the 12 types against the share that agree, on the test part. The error is the mean distance between confidence and agreement, over {len(CONFIDENCE_EDGES) - 1} bins of confidence.

{format_table(calibration_header, calibration_rows)}

The shipped map with the elevation given, by bin:

{format_table(["Mean confidence", *bins["confidence"].map("{:.2f}".format)], bin_rows)}
"""
    record_section("Climate: look-ups against stations", "python benchmarks/place_results.py", metrics, text)


def main() -> None:
    study = StationStudy.load()
    classifier = Classifier.load()
    cell_arrays, node_arrays = study.classify_station_bands(classifier, is_corrected=True)
    uncalibrated_bands = open_bands(cell_arrays, node_arrays)
    calibration = {
        f"calibration.{scheme}": fit_station_calibration(study, classifier, uncalibrated_bands, scheme)
        for scheme in classifier.schemes
    }
    rebuild_map(study, classifier, calibration, SHIPPED_CLASSIFIER)
    record_agreement(tabulate_agreement(study, classifier, open_bands(cell_arrays | calibration, node_arrays)))


if __name__ == "__main__":
    main()
