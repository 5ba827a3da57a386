"""The signatures and loaders of icoterra's MLflow models. Logged models store this module's path as their loader."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from icoterra.climate.data.classes import CLASSES
from icoterra.climate.data.variables import VARIABLES, Overrides
from icoterra.climate.types.metadata import KIND as CLASSIFIER_KIND
from icoterra.errors import InputError
from icoterra.io.tensors import read_header

_CLIMATE_NETWORK_KIND = "climate network"
_GLOBE_NETWORK_KIND = "globe network"
_TEXT_COLUMNS = ("climate_code", "climate_name", "koppen", "land_cover", "reason")  # of the classifier's output
_FLOAT32 = np.dtype(np.float32)
_Params = Mapping[str, Any] | None


def describe_model(file: Path, lattice_shape: list[int] | None = None) -> tuple[Any, dict[str, Any] | None]:
    """Return the MLflow signature of the model in `file`, and its default `model_config`.

    `lattice_shape` is the (lat, lon) size of the normals that a globe network was trained on.
    """
    header = read_header(file)
    if header["kind"] == CLASSIFIER_KIND:
        outputs = dict.fromkeys(_TEXT_COLUMNS, "string") | {"confidence": "double", "novel": "boolean"}
        return _build_table_signature(outputs, requires_pet=False), None
    if header["kind"] == _CLIMATE_NETWORK_KIND:
        return _build_table_signature(dict.fromkeys(CLASSES, "float") | {"reason": "string"}, requires_pet=True), None
    if header["kind"] == _GLOBE_NETWORK_KIND:
        return _build_globe_signature(*lattice_shape or (-1, -1)), None
    # A user-defined network is built by the code that the caller names on loading, never by what the file names.
    return _build_network_signature(file, header["settings"]["usage"]), {"network": None, "accept_changed_code": False}


def _build_table_signature(output_types: Mapping[str, str], requires_pet: bool) -> Any:
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, Schema

    # A `double` column would refuse integers. The reader of station tables checks the values.
    inputs = [
        ColSpec(AnyType(), f"{name}_{month:02}", required=requires_pet or name != "pet")
        for name in VARIABLES
        for month in range(1, 13)
    ]
    outputs = [ColSpec(column_type, name, required=False) for name, column_type in output_types.items()]
    return ModelSignature(Schema([*inputs]), Schema([*outputs]), _build_unit_schema())


def _build_globe_signature(lat_count: int, lon_count: int) -> Any:
    from mlflow.models import ModelSignature
    from mlflow.types import Schema, TensorSpec

    inputs = [TensorSpec(_FLOAT32, (12, lat_count, lon_count), name) for name in VARIABLES]
    inputs += [TensorSpec(np.dtype(float), (count,), name) for name, count in (("lat", lat_count), ("lon", lon_count))]
    output = TensorSpec(_FLOAT32, (len(CLASSES), lat_count, lon_count))
    return ModelSignature(Schema([*inputs]), Schema([output]), _build_unit_schema())


def _build_unit_schema() -> Any:
    from mlflow.types import ParamSchema, ParamSpec

    return ParamSchema([ParamSpec(f"{name}_units", "string", "") for name in VARIABLES])


def _build_network_signature(file: Path, usage: dict[str, Any]) -> Any:
    from mlflow.models import ModelSignature
    from mlflow.types import Schema, TensorSpec

    match usage["inputs"]:
        case "images":
            inputs = [TensorSpec(np.dtype(np.uint8), (-1, usage["size"], usage["size"], 3))]
        case "fields":
            inputs = [TensorSpec(_FLOAT32, (-1, usage["history"], len(usage["sources"]), *usage["places"]), "values")]
            date_names = ["months", "hours", "days_of_year"] if usage.get("insolation") else ["months", "hours"]
            inputs += [TensorSpec(np.dtype(np.int64), (-1, usage["history"] + 1), name) for name in date_names]
            if forcings := usage.get("forcings"):
                inputs.append(TensorSpec(_FLOAT32, (-1, 2, len(forcings), *usage["places"]), "forcings"))
        case "cells":
            inputs = [TensorSpec(_FLOAT32, (-1, usage["in_channels"], usage["cells"]))]
        case input_kind:
            raise InputError(f"{file}: the kind of its inputs must be images, fields or cells; got {input_kind!r}.")
    output = TensorSpec(_FLOAT32, (-1, usage["out_channels"], *usage["places"]))
    return ModelSignature(Schema([*inputs]), Schema([output]))


def _read_units(params: _Params) -> dict[str, str]:
    return {name: unit for name in VARIABLES if (unit := (params or {}).get(f"{name}_units"))}


def _add_station_names(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(station=[f"row {index}" for index in range(len(table))])


def _format_table(table: pd.DataFrame, index: pd.Index) -> pd.DataFrame:
    """Return `table` on `index`, with None for missing text. MLflow would serve NaN, which is not valid JSON."""
    text = table.filter(_TEXT_COLUMNS)
    return table.assign(**text.astype(object).where(text.notna(), None)).set_axis(index)


class _ClassifierModel:
    def __init__(self, file: Path) -> None:
        self._file = file

    def predict(self, model_input: pd.DataFrame, params: _Params = None) -> pd.DataFrame:
        from icoterra.climate.classification import classify

        result = pd.DataFrame(classify(_add_station_names(model_input), self._file, units=_read_units(params)))
        return _format_table(result[[*_TEXT_COLUMNS, "confidence", "novel"]], model_input.index)


class _ClimateNetworkModel:
    def __init__(self, file: Path) -> None:
        from icoterra.climate.models.networks import ClimateNetwork

        self._network = ClimateNetwork.load(file)

    def predict(self, model_input: pd.DataFrame, params: _Params = None) -> pd.DataFrame:
        """Return each row's fractions of land cover, or NaN with a `reason`."""
        from icoterra.climate.data.stations import read_stations, read_table_cells

        cells = read_table_cells([_add_station_names(model_input)])
        stations = read_stations(cells, None, Overrides({}, _read_units(params)))
        reasons = pd.Series(stations.rejection_reasons, dtype="str").mask(stations.is_valid)
        lacks_pet = np.isnan(stations.normals).any(axis=(1, 2)) & stations.is_valid
        reasons[lacks_pet] = "this network needs 12 months of pet"
        is_valid = reasons.isna().to_numpy()
        fractions = np.full((len(reasons), len(CLASSES)), np.nan, np.float32)
        if is_valid.any():
            fractions[is_valid] = self._network.predict(stations.normals[is_valid])
        return _format_table(pd.DataFrame(fractions, columns=CLASSES).assign(reason=reasons), model_input.index)


class _GlobeNetworkModel:
    def __init__(self, file: Path) -> None:
        from icoterra.climate.spatial_context.network import GlobeNetwork

        self._network = GlobeNetwork.load(file)

    def predict(self, model_input: Mapping[str, np.ndarray], params: _Params = None) -> np.ndarray:
        """Return (14, lat, lon) fractions in the order of the input's axes; NaN where a box has no valid normals."""
        from icoterra.climate.data.samples import find_valid_cells
        from icoterra.climate.spatial_context.land import LandCells

        normals, lat, lon = _read_lattice_normals(model_input, _read_units(params))
        is_land = find_valid_cells(normals, lat.centres)
        if not is_land.any():
            raise InputError("The model's input must have a box north of 60°S with 12 months of tmp, pre and pet.")
        land = LandCells(normals[is_land], np.flatnonzero(is_land), lat.centres, lon.centres)
        fractions = np.full((len(CLASSES), *is_land.shape), np.nan, np.float32)
        fractions[:, is_land] = self._network.predict(land).T
        return fractions[:, lat.box_indices[:, None], lon.box_indices]


def _read_lattice_normals(arrays: Mapping[str, np.ndarray], units: Mapping[str, str]) -> tuple[np.ndarray, Any, Any]:
    """Check `arrays` as `classify` does. Return their (lat, lon, 3, 12) normals, and the two sorted `Axis` objects."""
    import xarray as xr

    from icoterra.climate.data.gridded import GriddedClimate
    from icoterra.climate.data.normals import UNITS

    variables = {name: (("month", "lat", "lon"), arrays[name], {"units": UNITS[name]}) for name in VARIABLES}
    dataset = xr.Dataset(variables, {"month": np.arange(1, 13), "lat": arrays["lat"], "lon": arrays["lon"]})
    climate = GriddedClimate([("The model's input", dataset)], Overrides({}, units))
    normals = np.empty((*climate.sizes.values(), len(VARIABLES), 12), np.float32)
    for tile, tile_normals, is_valid in climate.iter_checked_tiles(None):
        normals[*tile.values()] = np.where(is_valid[..., None, None], tile_normals, np.nan)
    return normals, climate.lat, climate.lon


class _NetworkModel:
    def __init__(self, file: Path, network: str | None, accept_changed_code: bool) -> None:
        from icoterra.experiments.prediction import load_predictor

        predictor = load_predictor(file, network, accept_changed_code)  # it rejects an unknown kind of inputs
        match predictor.usage["inputs"]:
            case "images":
                self._predict: Callable[..., np.ndarray] = predictor.predict_images
            case "fields":
                self._predict = predictor.fields.predict_arrays
            case "cells":
                self._predict = predictor.predict_cells

    def predict(self, model_input: Any, params: _Params = None) -> np.ndarray:
        return self._predict(**model_input) if isinstance(model_input, dict) else self._predict(model_input)


_CLIMATE_MODELS_BY_KIND = {
    CLASSIFIER_KIND: _ClassifierModel,
    _CLIMATE_NETWORK_KIND: _ClimateNetworkModel,
    _GLOBE_NETWORK_KIND: _GlobeNetworkModel,
}


def _load_pyfunc(path: str, model_config: dict[str, Any] | None = None) -> Any:
    """MLflow calls this function by name."""
    file = Path(path)
    if model_class := _CLIMATE_MODELS_BY_KIND.get(read_header(file)["kind"]):
        return model_class(file)
    config = model_config or {}
    return _NetworkModel(file, config.get("network"), bool(config.get("accept_changed_code")))
