"""What a task declares about itself. The pipeline and the report read this, and never a task's name."""

import re
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self, get_args

from icoterra.errors import InputError

TaskInputs = Literal["data", "project_images"]
FeatureSet = Literal["cell_quality", "view_quality"]
CellSection = Literal[
    "score_table", "forecasts", "error_maps", "paired_differences", "validation_curves", "cell_forest", "across_grids"
]
ViewSection = Literal[
    "accuracy_table", "paired_differences", "latitude_profiles", "accuracy_maps", "training_curves", "view_forest",
    "area_against_response",
]  # fmt: skip
SECTIONS_BY_FEATURES: dict[FeatureSet, tuple[str, ...]] = {
    "cell_quality": get_args(CellSection),
    "view_quality": get_args(ViewSection),
}


@dataclass(frozen=True)
class Metric:
    """The score by which a task selects its best epoch and ranks the grids.

    Args:
        name: In lower case. It is logged as `test_<name>` and `val_<name>`.
        higher_is_better: If true, values must lie in [0, 1]. Otherwise they must not be negative.
        unit: `"%"` shows fractions as percentages. Any other text, such as `"K"`, is printed after the value.

    Example:
        >>> icoterra.Metric("mean_absolute_error", unit="K")
    """

    name: str = "error"
    higher_is_better: bool = False
    unit: str = "%"

    def __post_init__(self) -> None:
        if not re.fullmatch("[a-z][a-z0-9_]*", self.name) or self.name == "loss":
            raise InputError(f"Metric name must be a lower-case identifier other than 'loss'; got {self.name!r}.")

    @property
    def label(self) -> str:
        return self.name.replace("_", " ")

    @property
    def test_key(self) -> str:
        return f"test_{self.name}"

    @property
    def validation_key(self) -> str:
        return f"val_{self.name}"

    @property
    def display_scale(self) -> int:
        """The factor from a stored value to a displayed one."""
        return 100 if self.unit == "%" else 1

    def from_error(self, error: Any) -> Any:
        """Convert an error, for which lower is better, to this metric. The conversion is its own inverse."""
        return 1 - error if self.higher_is_better else error

    def format_value(self, value: float) -> str:
        if self.unit == "%":
            return f"{value:.{self._decimal_count}%}"
        return f"{value:.4g} {self.unit}".rstrip()

    def format_difference(self, value: float, low: float, high: float) -> str:
        """Format a difference between two values with its interval."""
        is_percentage = self.unit == "%"
        style = f"z.{self._decimal_count}f" if is_percentage else "z.3g"
        value_text, low_text, high_text = (format(self.display_scale * number, style) for number in (value, low, high))
        quantity = f"{value_text} {'points' if is_percentage else self.unit}".rstrip()
        return f"{quantity} (95% interval {low_text} to {high_text})"

    @property
    def _decimal_count(self) -> int:
        return 1 if self.higher_is_better else 2  # errors are often close to 0


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    """The declaration in a task's class attribute `task_spec`.

    Args:
        metric: What ranks the grids. For another than the default, write `Task.score_samples`.
        inputs: `"data"` is the experiment's own `data`, if it has any. `"project_images"` is `data.images` with its
            folds and any pretrained weights; it is for subclasses of the built-in image task.
        features: What the forest explains the score by: `"cell_quality"`, the quality around each cell, or for
            images `"view_quality"`, the quality in each field of view.
        report_sections: The sections that the report draws, in order; by default, all. With `"cell_quality"` they are
            `score_table`, `forecasts` (of the task `fields`), `error_maps`, `paired_differences`, `validation_curves`,
            `cell_forest` and `across_grids`.
        batch_size: The default of `compare_grids`.
        description: What the network is trained on, as a noun phrase for the report, such as `"radar images of rain"`.

    Example:
        >>> icoterra.TaskSpec(metric=icoterra.Metric("iou", higher_is_better=True))
    """

    metric: Metric = Metric()
    inputs: TaskInputs = "data"
    features: FeatureSet = "cell_quality"
    report_sections: tuple[str, ...] | None = None
    batch_size: int = 4
    description: str = ""

    def __post_init__(self) -> None:
        _check_choice("inputs", self.inputs, get_args(TaskInputs))
        _check_choice("features", self.features, get_args(FeatureSet))
        if self.features == "view_quality" and not self.uses_project_images:
            raise InputError(f"TaskSpec features 'view_quality' requires inputs 'project_images'; got {self.inputs!r}.")
        for section in self.sections:
            _check_choice("report_sections", section, SECTIONS_BY_FEATURES[self.features])

    @property
    def sections(self) -> tuple[str, ...]:
        return SECTIONS_BY_FEATURES[self.features] if self.report_sections is None else tuple(self.report_sections)

    @property
    def uses_project_images(self) -> bool:
        return self.inputs == "project_images"

    @property
    def has_folds(self) -> bool:
        return self.uses_project_images

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"report_sections": list(self.sections)}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        values: dict[str, Any] = dict(content, metric=Metric(**content["metric"]))
        values["report_sections"] = tuple(content["report_sections"])
        return cls(**values)


def get_task_spec(task_factory: Any) -> TaskSpec:
    """Return the declaration of a task's class. A function that returns a task has the default one."""
    return getattr(task_factory, "task_spec", TaskSpec())


def _check_choice(parameter: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"TaskSpec {parameter} must be among {', '.join(choices)}; got {value!r}.")
