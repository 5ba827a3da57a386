"""The schema of params.yaml. It only validates: with no defaults but empty ones, it cannot change a result."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from icoterra.climate.models.settings import BaseNetworkSettings, ClimateModelSettings
from icoterra.climate.spatial_context.settings import GlobeSettings
from icoterra.errors import InputError
from icoterra.pipeline.experiment_params import (
    SECTION_NAMES,
    ExperimentEntry,
    ExperimentParams,
    ForestParams,
    GridParams,
    Seed,
    SweepParams,
    TrainParams,
    Unique,
)
from icoterra.pipeline.layout import PARAMS_FILE
from icoterra.pipeline.yaml_io import merge_mappings, read_yaml, validate_document
from icoterra.sections import ConfigSection
from icoterra.training.config import Device

GridName = Literal[
    "fuller", "isea", "gnomonic", "optimised", "healpix", "cubed-sphere",
    "triacontahedron", "hexagons", "triangles", "qtm", "disdyakis", "latlon",
]  # fmt: skip
Name = Annotated[str, Field(pattern="^[a-z][a-z0-9_]*$")]  # it becomes part of a command and of a path


class DataParams(ConfigSection):
    images: str
    pretrained: str
    normals: str
    land_cover: str


class ImagesParams(ConfigSection):
    size: Annotated[int, Field(ge=8, le=1024)]


class SplitParams(ConfigSection):
    folds: Annotated[int, Field(ge=2, le=20)]
    seed: Seed


class OptimisedParams(ConfigSection):
    weights: str
    max_area_ratio: Annotated[float, Field(gt=1)]


class NormalsParams(ConfigSection):
    years: PositiveInt
    periods: Annotated[list[PositiveInt], Field(min_length=1), Unique]
    variables: dict[str, str] = Field(default_factory=dict)
    units: dict[str, str] = Field(default_factory=dict)


class ClimateParams(ConfigSection):
    enabled: bool
    models: Annotated[list[Name], Unique]
    folds: Annotated[list[Annotated[int, Field(ge=0, le=4)]], Field(min_length=1), Unique]
    seed: Seed
    device: Device

    @field_validator("models")
    @classmethod
    def _check_not_empty(cls, models: list[str]) -> list[str]:
        if not models:
            raise ValueError("name at least one; to switch the climate stages off, set climate.enabled: false")
        return models


class TypesParams(ConfigSection):
    networks: Annotated[list[Name], Unique]
    counts: Annotated[list[Annotated[int, Field(ge=2, le=45)]], Field(min_length=1), Unique]


class ClassifierParams(ConfigSection):
    network: Name
    layer: Literal["joint", "climate", "biome", "cover"]
    algorithm: Literal["som", "kmeans"]
    noise_epochs: NonNegativeInt
    pet_epochs: PositiveInt

    @model_validator(mode="after")
    def _check_algorithm(self) -> Self:
        if (self.layer, self.algorithm) == ("joint", "som"):
            raise ValueError("joint types are made by kmeans; for a som, choose the layer climate, biome or cover")
        return self


class GlobeParams(ConfigSection):
    grids: Annotated[list[Literal[GridName, "none"]], Field(min_length=1), Unique]


class Params(ConfigSection):
    data: DataParams
    projections: Annotated[list[GridName], Field(min_length=1), Unique]
    experiments: Annotated[list[Name], Unique]
    experiment_settings: dict[Name, ExperimentEntry]
    images: ImagesParams
    split: SplitParams
    grid: GridParams
    optimised: OptimisedParams
    train: TrainParams
    sweep: SweepParams
    forest: ForestParams
    normals: NormalsParams
    climate: ClimateParams
    types: TypesParams
    classifier: ClassifierParams
    globe: GlobeParams
    globe_model: GlobeSettings
    climate_models: dict[Name, ClimateModelSettings]

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        """Check the names that one section takes from another, before any stage runs."""
        if unknown := set(self.experiments) - set(self.experiment_settings):
            raise ValueError(f"experiments: {', '.join(sorted(unknown))} is not defined under experiment_settings")
        if unknown := set(self.climate.models) - set(self.climate_models):
            raise ValueError(f"climate.models: {', '.join(sorted(unknown))} is not defined under climate_models")
        networks = [name for name in self.climate.models if isinstance(self.climate_models[name], BaseNetworkSettings)]
        for key, names in (
            ("types.networks", self.types.networks),
            ("globe_model.network", [self.globe_model.network]),
        ):
            if not set(names) <= set(networks):
                raise ValueError(f"{key} must be among the networks in climate.models: {', '.join(networks)}")
        if self.classifier.network not in self.types.networks:
            raise ValueError("classifier.network must be one of types.networks")
        return self


def resolve_experiment_params(params: Params, name: str) -> ExperimentParams:
    """Merge the entry of the experiment `name` with the shared sections."""
    shared_sections: dict[str, Any] = {key: getattr(params, key).model_dump() for key in SECTION_NAMES}
    merged = merge_mappings(shared_sections, params.experiment_settings[name].model_dump())
    return validate_document(merged, ExperimentParams, f"{PARAMS_FILE}: experiment {name}")


def load_params() -> Params:
    content = read_yaml(PARAMS_FILE)
    if "roll_experiment" in content and "experiments" not in content:
        raise InputError(f"{PARAMS_FILE} is that of icoterra 0.1.0. Run `icoterra upgrade`.")
    params = validate_document(content, Params, PARAMS_FILE)
    for name in params.experiments:
        resolve_experiment_params(params, name)
    return params
