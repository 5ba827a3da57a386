"""Typed settings for each kind of climate model. Each class validates one entry of `climate_models` in params.yaml."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    ConfigDict,
    Discriminator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    Tag,
    TypeAdapter,
    model_validator,
)

from icoterra.sections import ConfigSection, UnitFraction
from icoterra.training.config import Device, Schedule, TrainingConfig


class FitFunctionSettings(ConfigSection):
    """A model that a registered function fits in one call. That function's signature validates the other keys."""

    model_config = ConfigDict(extra="allow")
    kind: str


class BaseNetworkSettings(ConfigSection):
    """The settings that all climate networks share."""

    hidden: Annotated[list[PositiveInt], Field(min_length=1)]
    dropout: UnitFraction
    epochs: PositiveInt
    batch_size: Annotated[int, Field(ge=2)]
    learning_rate: PositiveFloat
    schedule: Schedule
    weight_decay: NonNegativeFloat
    noise: NonNegativeFloat = 0  # input noise, as a multiple of the difference between climate data products

    def to_training_config(self, device: Device) -> TrainingConfig:
        training_fields = {"epochs", "batch_size", "learning_rate", "schedule", "weight_decay"}
        return TrainingConfig(**self.model_dump(include=training_fields), device=device)


class RecurrentSettings(BaseNetworkSettings):
    kind: Literal["gru", "lstm"]
    units: PositiveInt


class ThresholdSettings(ConfigSection):
    thresholds: Annotated[list[float], Field(min_length=1)]
    widths: list[PositiveFloat]
    rate_factor: PositiveFloat

    @model_validator(mode="after")
    def _check_width_count(self) -> Self:
        if len(self.widths) not in (1, len(self.thresholds)):
            raise ValueError(
                f"widths must have 1 value, or one for each of the {len(self.thresholds)} thresholds; got {self.widths}"
            )
        return self


class WaterThresholdSettings(ThresholdSettings):
    thresholds: Annotated[list[PositiveFloat], Field(min_length=1)]


class TuningSettings(ConfigSection):
    """The search for initial thresholds."""

    trials: PositiveInt
    epochs: PositiveInt


class ThresholdNetworkSettings(BaseNetworkSettings):
    temperature: ThresholdSettings
    water: WaterThresholdSettings
    tuning: TuningSettings | None


class ConvolutionalSettings(ThresholdNetworkSettings):
    """The network of Van's article."""

    kind: Literal["thresholds"]
    kernels: PositiveInt


class EnsembleSettings(ThresholdNetworkSettings):
    kind: Literal["ensemble"]
    members: PositiveInt
    input_share: Annotated[float, Field(gt=0, le=1)]
    blend_width: NonNegativeFloat = 0  # K; see `alignment`. A classifier sets it in its own copy of the network


NetworkSettings = Annotated[RecurrentSettings | ConvolutionalSettings | EnsembleSettings, Field(discriminator="kind")]
parse_network_settings = TypeAdapter[NetworkSettings](NetworkSettings).validate_python


def _get_union_tag(entry: Any) -> str:
    """Tag every kind that is not a network as a fit function; the registry rejects unknown names."""
    kind = entry.get("kind") if isinstance(entry, dict) else getattr(entry, "kind", None)
    return "network" if kind in ("gru", "lstm", "thresholds", "ensemble") else "fitted"


ClimateModelSettings = Annotated[
    Annotated[NetworkSettings, Tag("network")] | Annotated[FitFunctionSettings, Tag("fitted")],
    Discriminator(_get_union_tag),
]
