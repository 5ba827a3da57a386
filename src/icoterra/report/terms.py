"""The page's glossary: the names of this run's experiments, grids and models, and the terms that its text uses."""

from collections.abc import Mapping
from typing import Any

from icoterra.experiments.study import ExperimentResults
from icoterra.report.inputs import ClimateStudyInputs, GridStudyInputs, ReportInputs

PLAIN_KERNELS = "plain kernels"
_SHAPE_AWARE_KERNELS = "shape-aware kernels"
GRID_DEFINITIONS = {
    "fuller": "Diamonds on an icosahedron, in Buckminster Fuller's projection, which distorts shape and area a little.",
    "isea": "Diamonds of equal area on an icosahedron, in Snyder's projection (Icosahedral Snyder Equal Area).",
    "gnomonic": "Diamonds on an icosahedron, projected from the sphere's centre. Their areas differ about twofold.",
    "optimised": "Diamonds on an icosahedron, with their corners moved so that cell quality is more even.",
    "healpix": "HEALPix: twelve faces of equal-area cells, whose centres lie on circles of latitude.",
    "cubed-sphere": "Squares on the six faces of a cube.",
    "triacontahedron": "Rhombi of equal area on a solid with 30 faces.",
    "hexagons": "Hexagons on an icosahedron, with twelve pentagons at its corners.",
    "triangles": "Triangles of equal area on an icosahedron: the diamonds of isea, halved.",
    "qtm": "The quaternary triangular mesh: triangles on an octahedron.",
    "disdyakis": "Triangles of equal area on a solid with 120 faces.",
    "latlon": "Equal steps of latitude and longitude, so the cells narrow towards the poles.",
}
# What each built-in network is, and the layers that it has unless its option `shape_aware` is false.
NETWORK_DEFINITIONS = {
    "scnn": ("the grid study's ResNet", PLAIN_KERNELS),
    "lifted": ("a flat ResNet on the cells that an image covers", PLAIN_KERNELS),
    "swin": ("a transformer", "attention in windows"),
    "dense_swin": ("a transformer with an answer in every cell", "attention in windows"),
    "dense": ("a few gated layers with an answer in every cell", _SHAPE_AWARE_KERNELS),
    "unet": ("a U-Net", _SHAPE_AWARE_KERNELS),
    "forecast": ("gated layers on several levels of the grid", _SHAPE_AWARE_KERNELS),
    "spectral": ("a neural operator", "spectral filters and shape-aware kernels"),
}
_CLIMATE_MODEL_DEFINITIONS = {
    "koppen": "A baseline, which predicts the mean land cover of a place's Köppen class.",
    "trees": "An ensemble of decision trees on the monthly normals.",
    "thresholds": "The network of Van's article, which compares each month's climate with thresholds that it learns.",
    "gru": "A variant of Van's network, which reads the months in turn with gated recurrent units.",
    "lstm": "A variant of Van's network, which reads the months in turn with long short-term memory.",
    "ensemble": "Several small networks, which each read a part of many learned thresholds.",
}
_GRID_TERMS = {
    PLAIN_KERNELS: "The filters of an ordinary convolution, which treat all cells as if they had one size and shape.",
    _SHAPE_AWARE_KERNELS: "Filters that allow for the true distance and direction of each cell's neighbours.",
    "test error": "How far a network is off on samples that it did not train on: the share of wrong answers, or the "
    "root mean square error as a share of the target's.",
    "cell quality": "Four measures of how regular a cell is, from the grid study. They are the next four terms.",
    "dis": "The distance from a cell's centre to its neighbours'.",
    "angle": "The angle between the directions to neighbouring cells.",
    "cwm": "The cell wall midpoint: how far a wall's middle lies from halfway between the two centres.",
    "zsc": "Zone standardised compactness: how nearly round a cell is.",
    "features": "Statistics of those measures over a field of view, or over the cells near a place (near): the mean, "
    "the standard deviation (std) and a cell's largest value over its smallest (mmr). A family is those of a measure.",
    "forest": "A random forest, which predicts from the features how well a network does in each place.",
    "seam": "A border between two faces of a grid, at which a convolution's kernel turns.",
}
_IMAGE_TERMS = {
    "viewpoint": "The place on the sphere at which an image is centred.",
    "latitude gap": "Accuracy within 20° of the equator, less that beyond 60°.",
}
_CLIMATE_TERMS = {
    "normals": "Long-term monthly means of temperature, precipitation and potential evapotranspiration (PET).",
    "loss": "The cross-entropy of the predicted shares of land cover. Lower is better.",
}
_SHARED_TERMS = {
    "fold": "One of the parts into which the data is divided, each of which is held out in turn.",
    "held-out blocks": "Whole regions that a model did not train on. It is tested there, since places next to each "
    "other are too alike for a fair test.",
    "R²": "The share of the variation that a model predicts: 1 is all, and 0 is no better than the mean.",
}


def build_glossary(inputs: ReportInputs) -> dict[str, dict[str, str]]:
    """Return the definitions by heading and by term. A heading without terms is omitted."""
    grid_names = [*(inputs.grids.qualities if inputs.grids else [])]
    grid_names += inputs.climate.summary.globe_comparison["models"] if inputs.climate else []
    glossary = {
        "Experiments": _define_experiments(inputs.grids) if inputs.grids else {},
        "Grids": {name: GRID_DEFINITIONS[name] for name in grid_names if name in GRID_DEFINITIONS},
        "Models of land cover": _define_climate_models(inputs.climate) if inputs.climate else {},
        "Other terms": _select_terms(inputs),
    }
    return {heading: definitions for heading, definitions in glossary.items() if definitions}


def describe_layers(train_settings: Mapping[str, Any]) -> str | None:
    """Return the kind of layers of the network in an experiment's `train` settings, or None if it is the user's."""
    if train_settings["network"] not in NETWORK_DEFINITIONS:
        return None
    is_plain = not train_settings.get("options", {}).get("shape_aware", True)
    return PLAIN_KERNELS if is_plain else NETWORK_DEFINITIONS[train_settings["network"]][1]


def describe_task(results: ExperimentResults) -> str:
    return results.task_spec.description or f"the task {results.settings['task']}"


def _define_experiments(study: GridStudyInputs) -> dict[str, str]:
    definitions = {}
    for name, results in study.experiments.items():
        train_settings = results.settings["train"]
        network = train_settings["network"]
        if layers := describe_layers(train_settings):
            network += f" ({NETWORK_DEFINITIONS[network][0]}, with {layers})"
        level = results.settings["grid"]["level"]
        task = describe_task(results)
        definitions[name] = f"The network {network} is trained on {task}, on each grid at refinement level {level}."
    return definitions


def _define_climate_models(study: ClimateStudyInputs) -> dict[str, str]:
    return {
        name: _CLIMATE_MODEL_DEFINITIONS.get(kind, f"A model that {kind} fits.")
        for name, kind in study.model_kinds.items()
    }


def _select_terms(inputs: ReportInputs) -> dict[str, str]:
    terms: dict[str, str] = {}
    if inputs.grids:
        terms |= _GRID_TERMS
        if any("accuracy_table" in results.task_spec.sections for results in inputs.grids.experiments.values()):
            terms |= _IMAGE_TERMS
    if inputs.climate:
        terms |= _CLIMATE_TERMS
    return terms | _SHARED_TERMS
