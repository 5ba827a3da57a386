"""Builds the archive that `PrecomputedMap` reads: a classifier's results for each land cell and elevation band."""

import io
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import ndimage

from icoterra.climate.data.normals import stack_normals
from icoterra.climate.elevation_bands import BAND_HEIGHT, PROBABILITY_SCALE
from icoterra.climate.lapse import adjust_normals
from icoterra.climate.precomputed_map import INDEX_SCALE
from icoterra.climate.results import MISSING_CLASS, ClassificationResult
from icoterra.climate.rules import classify_koppen
from icoterra.climate.terrain import PIXELS_PER_DEGREE, TERRAIN_LAT, TERRAIN_LON, load_terrain
from icoterra.climate.types.classifier import Classifier
from icoterra.climate.types.indices import compute_climate_indices
from icoterra.fields.lattice import Axis, compute_overlap_fractions
from icoterra.io.array_archive import write_array_archive

_BATCH_SIZE = 2**13
_CHUNK_LENGTH = 2**14
_ICE_SHEET_NORMALS = np.array([[-20] * 12, [15] * 12, [0] * 12], np.float32)
# A pixel of the terrain averages over valleys and summits, so the bands extend by these fractions of its range.
_VALLEY_MARGIN = 0.25
_SUMMIT_MARGIN = 0.6
_MAX_ELEVATION = 8850  # m
# The stability of a Köppen class is the fraction of points on an ellipse with these radii that have the same class.
_KOPPEN_RADII = 1.5, 0.3  # in K, and in the logarithm of precipitation
_KOPPEN_ANGLES = np.linspace(0, 2 * np.pi, 8, endpoint=False)


class CellTerrain(NamedTuple):
    """Elevations in m, with one entry per cell. A cell whose `mean` is NaN gets a single band."""

    mean: np.ndarray
    lowest: np.ndarray  # of the locations to which the cell is interpolated
    highest: np.ndarray

    def select_cells(self, index: np.ndarray) -> "CellTerrain":
        return CellTerrain(*(values[index] for values in self))


def build_precomputed_map(
    classifier: Classifier, normals: xr.Dataset, cover: xr.Dataset, extra_arrays: Mapping[str, np.ndarray] | None = None
) -> bytes:
    """Classify every land cell of one period at each elevation that occurs near it.

    Args:
        classifier: The model. Earth's terrain is not used if its card says that it is `synthetic`.
        normals: Means over the cells of an ascending lattice.
        cover: Land cover on that lattice. It identifies ice sheets that have no `normals`, such as Antarctica.
        extra_arrays: For normals that stations have corrected: their `period` and `source`, and for each scheme the
            coefficients of `calibrate_confidence` as `calibration.<scheme>`.
    """
    lattice_normals = stack_normals(normals)
    has_normals = ~np.isnan(lattice_normals[:, :, :2]).any(axis=(2, 3))
    is_ice = (cover["cover"].sel({"class": "snow_and_ice"}) > 0.5) & (cover["water"] < 0.5)
    supports_ice = classifier.domain is not None and classifier.domain.is_ice(_ICE_SHEET_NORMALS[None]).item()
    is_land = has_normals | (is_ice.to_numpy() & supports_ice)
    cell_has_normals = has_normals[is_land]
    cell_normals = np.where(cell_has_normals[:, None, None], lattice_normals[is_land], _ICE_SHEET_NORMALS)

    if classifier.card.get("synthetic"):
        terrain = CellTerrain(*np.full((3, len(cell_normals)), np.nan))
    else:
        terrain = summarise_terrain(normals["lat"], normals["lon"]).select_cells(is_land)
        terrain.mean[~cell_has_normals] = np.nan
    cell_arrays, node_arrays = classify_bands(classifier, cell_normals, terrain)
    for name in ("koppen", "pet_source"):
        node_arrays[name][~cell_has_normals.repeat(cell_arrays["band_count"])] = MISSING_CLASS
    cell_arrays |= {
        "lat": normals["lat"].to_numpy(),
        "lon": normals["lon"].to_numpy(),
        "land": is_land,
        "has_normals": cell_has_normals,
        "indices": np.ascontiguousarray((compute_climate_indices(cell_normals).T * INDEX_SCALE).round(), np.int16),
    }
    return encode_archive({**cell_arrays, **(extra_arrays or {})}, node_arrays)


def encode_archive(cell_arrays: Mapping[str, np.ndarray], node_arrays: Mapping[str, np.ndarray]) -> bytes:
    buffer = io.BytesIO()
    write_array_archive(buffer, cell_arrays, node_arrays, _CHUNK_LENGTH)
    return buffer.getvalue()


def summarise_terrain(lat: xr.DataArray, lon: xr.DataArray) -> CellTerrain:
    """Return the (lat, lon) terrain of an ascending lattice. Its mean is NaN in a box that is mostly ice sheet."""
    elevation, is_sea = load_terrain()
    is_unknown = np.isnan(elevation)
    elevation = np.nan_to_num(elevation)
    row_fractions = compute_overlap_fractions(lat, TERRAIN_LAT)
    column_fractions = compute_overlap_fractions(lon, TERRAIN_LON, is_longitude=True)
    weighted_sum, known_fraction, unknown_fraction = (
        row_fractions @ raster @ column_fractions.T for raster in (elevation, ~is_sea & ~is_unknown, is_unknown)
    )
    mean = (weighted_sum / np.where(known_fraction > 0, known_fraction, 1)).round()
    mean[unknown_fraction > known_fraction] = np.nan

    axes = Axis.from_centres(lat), Axis.from_centres(lon, is_longitude=True)
    window = [2 * int(np.ceil(np.diff(axis.edges).max() * PIXELS_PER_DEGREE)) + 1 for axis in axes]
    rows = Axis.from_centres(TERRAIN_LAT).locate(lat.to_numpy())
    columns = Axis.from_centres(TERRAIN_LON, is_longitude=True).locate(lon.to_numpy(), is_longitude=True)
    lowest, highest = (
        extreme_filter(elevation, window, mode=("nearest", "wrap"))[np.ix_(rows, columns)]
        for extreme_filter in (ndimage.minimum_filter, ndimage.maximum_filter)
    )
    relief = highest - lowest
    return CellTerrain(
        mean,
        np.maximum(lowest - _VALLEY_MARGIN * relief, lowest.clip(max=0)),
        np.minimum(highest + _SUMMIT_MARGIN * relief, _MAX_ELEVATION),
    )


def classify_bands(
    classifier: Classifier, normals: np.ndarray, terrain: CellTerrain
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Return the arrays of `ElevationBands` for (cells, 3, 12) `normals`: those by cell, and those by node."""
    has_elevation = ~np.isnan(terrain.mean)
    first_bands = np.where(has_elevation, (terrain.lowest / BAND_HEIGHT).round(), 0).astype(int)
    last_bands = np.where(has_elevation, np.ceil(terrain.highest / BAND_HEIGHT), 0).astype(int)
    band_counts = last_bands - first_bands + 1
    node_cells = np.arange(len(normals)).repeat(band_counts)
    node_bands = np.arange(len(node_cells)) + (last_bands + 1 - band_counts.cumsum())[node_cells]
    rise = BAND_HEIGHT * node_bands - terrain.mean[node_cells]
    batches = [
        _classify_nodes(classifier, adjust_normals(normals[node_cells[nodes]], rise[nodes]))
        for nodes in np.array_split(np.arange(len(node_cells)), len(node_cells) // _BATCH_SIZE + 1)
    ]
    cell_arrays = {
        "elevation": terrain.mean.astype(np.float32),
        "first_band": first_bands.astype(np.int8),
        "band_count": band_counts.astype(np.uint8),
    }
    return cell_arrays, {name: np.concatenate([batch[name] for batch in batches], axis=-1) for name in batches[0]}


def _classify_nodes(classifier: Classifier, normals: np.ndarray) -> dict[str, np.ndarray]:
    """Return uint8 arrays whose last axis is that of the (nodes, 3, 12) `normals`."""
    features = classifier.extract_features(normals)
    arrays = {}
    for scheme_name in classifier.schemes:
        result = ClassificationResult.from_prediction(normals, classifier.predict_features(features, scheme_name))
        arrays[f"climate_type.{scheme_name}"] = result.climate_type
        arrays[f"confidence.{scheme_name}"] = result.confidence * PROBABILITY_SCALE
    # The other fields are the same for every scheme.
    arrays |= {name: getattr(result, name) for name in ("koppen", "pet_source", "novel")}
    arrays["fraction"] = np.nan_to_num(result.fraction.T) * PROBABILITY_SCALE
    arrays["koppen_stability"] = _compute_koppen_stability(normals, result.koppen - 1) * PROBABILITY_SCALE
    return {name: values.round().astype(np.uint8) for name, values in arrays.items()}


def _compute_koppen_stability(normals: np.ndarray, koppen_indices: np.ndarray) -> np.ndarray:
    temperature_radius, precipitation_radius = _KOPPEN_RADII
    is_same = []
    for angle in _KOPPEN_ANGLES:
        tmp = normals[:, 0] + temperature_radius * np.cos(angle)
        pre = normals[:, 1] * np.exp(precipitation_radius * np.sin(angle))
        is_same.append(classify_koppen(np.stack([tmp, pre], axis=1)) == koppen_indices)
    return np.mean(is_same, axis=0)
