"""The schema of the sections of params.yaml that an experiment's entry can override."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from icoterra.sections import ConfigSection, UnitFraction
from icoterra.training.config import Device, Optimizer, Precision, Schedule

SECTION_NAMES = ("grid", "train", "sweep", "forest")
_UNION_MESSAGES = {
    "folds": "give all, or a list of different folds such as [0, 2]",
    "seeds": "give auto, a count, or a list of different seeds such as [0, 7]",
}


def _check_unique(items: list[Any]) -> list[Any]:
    if len(set(items)) < len(items):
        raise ValueError("has an entry twice")
    return items


Unique = AfterValidator(_check_unique)
Seed = Annotated[int, Field(ge=0, lt=2**31)]
TunableKey = Literal["learning_rate", "final_learning_rate", "weight_decay", "batch_size"]


class OrientationParams(ConfigSection):
    lon: float
    lat: Annotated[float, Field(ge=-90, le=90)]
    turn: float


class GridParams(ConfigSection):
    level: Annotated[int, Field(ge=2, le=8)]
    fov: Annotated[float, Field(gt=0, le=140)]
    orientation: OrientationParams


class TuningParams(ConfigSection):
    trials: PositiveInt
    ranges: dict[TunableKey, tuple[PositiveFloat, PositiveFloat]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for key, (low, high) in self.ranges.items():
            if low >= high:
                raise ValueError(f"ranges.{key} must be [lowest, highest]; got [{low}, {high}]")
        return self


class TrainParams(ConfigSection):
    folds: Literal["all"] | Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1), Unique]
    network: str
    options: dict[str, Any]
    unfold: bool
    width: Annotated[int, Field(ge=2, le=1024)]
    blocks: Annotated[list[PositiveInt], Field(min_length=1)]
    optimizer: Optimizer
    schedule: Schedule
    learning_rate: PositiveFloat
    final_learning_rate: NonNegativeFloat
    pretrained_rate: NonNegativeFloat
    weight_decay: NonNegativeFloat
    gradient_clip_norm: PositiveFloat | None = None
    label_smoothing: UnitFraction
    batch_size: PositiveInt
    epochs: PositiveInt
    steps: PositiveInt | None
    patience: PositiveInt
    flips: bool
    roll: bool
    crop: Annotated[float, Field(gt=0, le=1)]
    jitter: Annotated[float, Field(ge=0, le=1)]
    seed: Seed
    seeds: Literal["auto"] | PositiveInt | Annotated[list[Seed], Field(min_length=1), Unique]
    device: Device
    precision: Precision
    compile: bool = False
    tuning: TuningParams | None

    @field_validator(*_UNION_MESSAGES, mode="wrap")
    @classmethod
    def _validate_union(cls, value: Any, validate: Callable[[Any], Any], info: ValidationInfo) -> Any:
        """pydantic would report one error for each member of the union."""
        try:
            return validate(value)
        except ValueError:
            raise ValueError(_UNION_MESSAGES[str(info.field_name)]) from None


class SweepParams(ConfigSection):
    stride: PositiveInt
    shared_views: PositiveInt


class ForestParams(ConfigSection):
    min_correlation: UnitFraction
    response: Literal["accuracy", "probability"]
    trees: Annotated[int, Field(ge=10, le=5000)]
    trials: PositiveInt
    repeats: Annotated[int, Field(ge=2)]
    seed: Seed


class ExperimentEntry(ConfigSection):
    """An entry of `experiment_settings`: its task, and the keys in which it overrides the shared sections."""

    task: str = "images"
    data: str | list[str] | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, Any] = Field(default_factory=dict)
    train: dict[str, Any] = Field(default_factory=dict)
    sweep: dict[str, Any] = Field(default_factory=dict)
    forest: dict[str, Any] = Field(default_factory=dict)


class ExperimentParams(ConfigSection):
    """An `ExperimentEntry` merged with the shared sections."""

    task: str
    data: str | list[str] | None
    options: dict[str, Any]
    grid: GridParams
    train: TrainParams
    sweep: SweepParams
    forest: ForestParams
