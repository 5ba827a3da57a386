"""What the channels of a network of the task `fields` mean. A saved network stores all of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from icoterra.experiments.tasks.base import Arrays
from icoterra.experiments.tasks.fields.regridding import Boxes
from icoterra.experiments.tasks.fields.series import TimeStep
from icoterra.experiments.tasks.fields.timeline import Clock
from icoterra.fields.lattice import Axis
from icoterra.grid import Grid


class ForecastInputs(NamedTuple):
    """What a batch of forecasts starts from, in the series' units. The arrays are on the host."""

    sources: np.ndarray  # (batch, history, sources, boxes)
    forcings: np.ndarray  # (batch, 1 + steps, forcings, boxes): at the start, and at each target's date
    clock: Clock  # (batch, history + steps)


@dataclass(frozen=True)
class FieldEncoding:
    """A network works on anomalies: departures from each box's normal for the month and the hour.

    Settings:
        variables, units, scalar_levels: The channels of a series: those that have normals, and then `forcings`.
        sources, targets: The variables that the network reads, and those that it predicts.
        increments: The targets for which it gives the change of the anomaly. For others, it gives the anomaly.
        differences: Whether each earlier step of the sources is given as its difference from the next.
        forcings, insolation: What it reads at the last step and at the target's.
        vectors, non_negative: Pairs of eastward and northward components, and targets that are clipped at 0.
        history, lead, step: As the task's options, and the `TimeStep`.
        seasonal, hours: Whether normals are by month, and their hours of the day.
        cell_grid: The settings of the grid that the series lies on, or None for a lattice.

    Arrays:
        normals: (normal indices, variables without forcings, boxes).
        spreads, input_scales, change_scales: (variables without forcings,) the RMS anomaly; the same, but equal for
            the components of a vector; and likewise the RMS change of the anomaly.
        forcing_means, forcing_scales: (forcings,).
        static: (fields, boxes), standardised.
        lat, lon, lat_edges, lon_edges: Those of a lattice.
    """

    settings: dict[str, Any]
    arrays: Arrays

    @classmethod
    def from_stored(cls, settings: dict[str, Any], arrays: Arrays) -> "FieldEncoding":
        """Open the usage of a saved network. Format 2 had no increments, vectors, forcings or static fields."""
        if "increments" in settings:
            return cls(settings, arrays)
        added_settings: dict[str, Any] = {name: [] for name in ("increments", "forcings", "vectors", "non_negative")}
        added_settings |= {"differences": False, "insolation": False, "cell_grid": None}
        added_settings["scalar_levels"] = [None] * len(settings["variables"])
        added_arrays = dict.fromkeys(["input_scales", "change_scales"], arrays["spreads"])
        added_arrays |= dict.fromkeys(["forcing_means", "forcing_scales"], np.zeros(0, np.float32))
        added_arrays["static"] = np.zeros((0, arrays["normals"].shape[-1]), np.float32)
        return cls(settings | added_settings, arrays | added_arrays)

    def get_indices(self, role: str) -> list[int]:
        """Return the index in `variables` of each name in the setting `role`, such as `sources`."""
        return [self.settings["variables"].index(name) for name in self.settings[role]]

    def find_vectors(self, names: Sequence[str]) -> list[tuple[int, int]]:
        """Return the indices in `names` of each vector that has both components there."""
        pairs = [pair for pair in self.settings["vectors"] if set(pair) <= set(names)]
        return [(names.index(east), names.index(north)) for east, north in pairs]

    @property
    def step(self) -> TimeStep:
        return TimeStep(*self.settings["step"])

    @property
    def in_channels(self) -> int:
        """The sources at each step, the targets' normals, the forcings twice, the static fields and the coverage."""
        settings = self.settings
        source_count = settings["history"] * len(settings["sources"])
        forcing_count = 2 * (len(settings["forcings"]) + settings["insolation"])
        return source_count + len(settings["targets"]) + forcing_count + len(self.arrays["static"]) + 1

    @cached_property
    def boxes(self) -> Boxes:
        if self.settings["cell_grid"]:
            return Grid.from_settings(self.settings["cell_grid"])
        return self._build_axis("lat"), self._build_axis("lon")

    def list_offsets(self, step_count: int) -> np.ndarray:
        """Return the steps of a window, counted from its start: those of the history, and then each target's."""
        return list_window_offsets(self.settings["history"], self.settings["lead"], step_count)

    def select_inputs(self, windows: np.ndarray, clock: Clock) -> ForecastInputs:
        """Return the part of the (batch, history + steps, variables, boxes) `windows` that a forecast may read."""
        history = self.settings["history"]
        sources = windows[:, :history, self.get_indices("sources")]
        return ForecastInputs(sources, windows[:, history - 1 :, self.get_indices("forcings")], clock)

    def get_normal_indices(self, clock: Clock) -> np.ndarray:
        return get_normal_indices(clock, self.settings["seasonal"], self.settings["hours"])

    def _build_axis(self, name: str) -> Axis:
        order = np.arange(len(self.arrays[name]))
        return Axis(self.arrays[name], self.arrays[f"{name}_edges"], order, order, True)


def list_window_offsets(history: int, lead: int, step_count: int) -> np.ndarray:
    return np.r_[1 - history : 1, lead * np.arange(1, step_count + 1)]


def get_normal_indices(clock: Clock, seasonal: bool, known_hours: Sequence[int]) -> np.ndarray:
    """Return the index into `normals` of each date's month, and of the nearest of `known_hours`."""
    nearest_hour = np.abs((np.floor(clock.hours)[..., None] - np.array(known_hours) + 12) % 24 - 12).argmin(axis=-1)
    return (clock.months - 1) * seasonal * len(known_hours) + nearest_hour


def find_rollout_obstacle(sources: Sequence[str], targets: Sequence[str], history: int, lead: int) -> str | None:
    """Return why a network's forecast cannot be its next input, or None if it can."""
    if not lead:
        return "lead is 0"
    if unpredicted := [name for name in sources if name not in targets]:
        return f"the input {unpredicted[0]} is not a target; add it to targets, or make it one of forcings"
    if lead > 1 and history > 1:
        return f"its history is 1 step apart and its forecasts {lead}; keep 1 step in {lead} of the series, with lead 1"
    return None


def compute_scaling(
    means: np.ndarray, deviations: np.ndarray, vectors: Sequence[tuple[int, int]]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets and scales that standardise channels with these `means` and standard `deviations`.

    The two channels of each of `vectors` get no offset and one scale, so that standardising commutes with rotation.
    """
    offsets = means.copy()
    scales = deviations.copy()
    for pair in map(list, vectors):
        scales[pair] = np.sqrt(np.mean(deviations[pair] ** 2 + means[pair] ** 2))
        offsets[pair] = 0
    return offsets, np.where(scales > 0, scales, 1)
