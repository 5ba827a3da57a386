"""Stepping a network forward. The state stays on the series' own boxes, and only the network's output is regridded."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from icoterra.experiments.tasks.batches import check_output_shape, copy_to_device
from icoterra.experiments.tasks.fields.encoding import FieldEncoding, ForecastInputs, compute_scaling
from icoterra.experiments.tasks.fields.insolation import compute_insolation
from icoterra.experiments.tasks.fields.regridding import ChannelRegridder, Weights
from icoterra.experiments.tasks.fields.series import SECONDS_PER_DAY
from icoterra.experiments.tasks.fields.timeline import Clock
from icoterra.nn.geometry import GeometryModule

_MEAN_INSOLATION = 0.25  # of the solar constant
_INSOLATION_SCALE = 0.3


class Forecaster(GeometryModule):
    """Converts states to a network's inputs, and its outputs to the next state. It has no parameters."""

    normals: Tensor
    source_indices: Tensor
    target_indices: Tensor
    source_scales: Tensor
    difference_scales: Tensor
    output_scales: Tensor
    target_spreads: Tensor
    normal_means: Tensor
    normal_scales: Tensor
    forcing_means: Tensor
    forcing_scales: Tensor
    static: Tensor
    persisted_sources: Tensor  # (targets, sources) 1 where the target is that source plus an increment
    next_sources: Tensor  # (sources, targets) 1 where they are one variable
    is_non_negative: Tensor

    def __init__(self, encoding: FieldEncoding, weights: Weights) -> None:
        super().__init__()
        self._encoding = encoding
        self._box_centres = weights.box_centres
        settings = encoding.settings
        arrays = encoding.arrays
        self._has_missing_constants = bool(np.isnan(arrays["normals"]).any() or np.isnan(arrays["static"]).any())
        sources = encoding.get_indices("sources")
        targets = encoding.get_indices("targets")
        is_increment = np.isin(settings["targets"], settings["increments"])
        is_same_variable = np.equal.outer(targets, sources)
        normal_means, normal_scales = _compute_normal_scaling(encoding)
        columns = {
            "source_scales": arrays["input_scales"][sources],
            "difference_scales": arrays["change_scales"][sources],
            "output_scales": np.where(is_increment, arrays["change_scales"][targets], arrays["input_scales"][targets]),
            "target_spreads": arrays["spreads"][targets],
            "normal_means": normal_means,
            "normal_scales": normal_scales,
            "forcing_means": arrays["forcing_means"],
            "forcing_scales": arrays["forcing_scales"],
            "is_non_negative": np.isin(settings["targets"], settings["non_negative"]),
        }
        self.register_geometry_buffers(
            normals=arrays["normals"],
            source_indices=np.array(sources),
            target_indices=np.array(targets),
            static=arrays["static"],
            persisted_sources=(is_same_variable & is_increment[:, None]).astype(np.float32),
            next_sources=is_same_variable.T.astype(np.float32),
            **{name: values[:, None] for name, values in columns.items()},
        )
        to_cells = weights.to_cells, weights.cell_centres, weights.box_centres
        to_boxes = weights.to_boxes, weights.box_centres, weights.cell_centres
        target_vectors = encoding.find_vectors(settings["targets"])
        self.to_cells = ChannelRegridder(*to_cells, encoding.in_channels - 1, _list_input_vectors(encoding))
        self.targets_to_cells = ChannelRegridder(*to_cells, len(targets), target_vectors)
        self.to_boxes = ChannelRegridder(*to_boxes, len(targets), target_vectors)

    def get_normals(self, clock: Clock, variable_indices: Tensor) -> Tensor:
        """Return the (..., variables, boxes) normals at the (...) dates of `clock`."""
        indices = self._upload(self._encoding.get_normal_indices(clock))
        return self.normals[indices[..., None], variable_indices]

    def compute_target_anomalies(self, values: np.ndarray, clock: Clock) -> Tensor:
        """Upload the targets' (..., targets, boxes) `values`, and subtract their normals."""
        return self._upload(values) - self.get_normals(clock, self.target_indices)

    def standardize(self, anomalies: Tensor) -> Tensor:
        """Map (batch, steps, targets, boxes) to (batch, steps × targets, boxes), in units of the RMS anomaly."""
        return (anomalies / self.target_spreads).flatten(1, 2)

    def compute_round_trip(self, anomalies: Tensor) -> Tensor:
        """Regrid (batch, steps, targets, boxes) `anomalies` to the cells and back, except those with increments."""
        means, _ = self.targets_to_cells.average_known(anomalies.flatten(0, 1))
        is_increment = self.persisted_sources.any(dim=1, keepdim=True)
        return torch.where(is_increment, anomalies, self.to_boxes(means).view_as(anomalies))

    def iter_anomalies(self, network: Callable[[Tensor], Tensor], inputs: ForecastInputs) -> Iterator[Tensor]:
        """Yield the (batch, targets, boxes) anomalies of each step, in the series' units; 0 without a normal."""
        settings = self._encoding.settings
        history = settings["history"]
        history_normals = self.get_normals(inputs.clock.select(np.s_[:, :history]), self.source_indices)
        states = list((self._upload(inputs.sources) - history_normals).unbind(1))
        forcings = self._encode_forcings(inputs, 0)
        # Masks cost as much as the rest of the encoding, and most series need none.
        has_gaps = self._has_missing_constants or np.isnan(inputs.sources).any() or np.isnan(inputs.forcings).any()
        for step in range(1, inputs.forcings.shape[1]):
            normals = self.get_normals(inputs.clock.select(np.s_[:, history + step - 1]), self.target_indices)
            next_forcings = self._encode_forcings(inputs, step)
            outputs = network(self._encode_inputs(states, normals, [forcings, next_forcings], has_gaps))
            check_output_shape(outputs, (len(normals), len(self.output_scales), self.to_boxes.weights.column_count))
            anomalies = self.to_boxes(outputs.float()) * self.output_scales
            # Products select the channels, since the gradient of indexing is a scatter.
            if settings["increments"]:
                last_state = states[-1].masked_fill(states[-1].isnan(), 0) if has_gaps else states[-1]
                anomalies = anomalies + self.persisted_sources @ last_state
            if settings["non_negative"]:
                anomalies = self._clip_negative_values(anomalies, normals)
            state = self.next_sources @ anomalies
            if has_gaps:
                anomalies = anomalies.masked_fill(normals.isnan(), 0)
                state = state.masked_fill(self.next_sources @ normals.isnan().float() > 0, torch.nan)
            yield anomalies
            states = [*states[1:], state]
            forcings = next_forcings

    def _encode_inputs(self, states: list[Tensor], normals: Tensor, forcings: list[Tensor], has_gaps: bool) -> Tensor:
        """Return the (batch, in_channels, cells) input, whose channels `FieldEncoding.in_channels` lists."""
        if self._encoding.settings["differences"]:
            history = [(later - earlier) / self.difference_scales for earlier, later in pairwise(states)]
            history.append(states[-1] / self.source_scales)
        else:
            history = [state / self.source_scales for state in states]
        scaled_normals = (normals - self.normal_means) / self.normal_scales
        fields = torch.cat([*history, scaled_normals, *forcings, self.static.expand(len(normals), -1, -1)], dim=1)
        means, coverage = self.to_cells.average_known(fields) if has_gaps else self.to_cells.average_all(fields)
        history_coverage = coverage[:, : len(states) * len(self.source_scales)].mean(dim=1, keepdim=True)
        return torch.cat([means, history_coverage], dim=1).contiguous()

    def _encode_forcings(self, inputs: ForecastInputs, step: int) -> Tensor:
        settings = self._encoding.settings
        forcings = (self._upload(inputs.forcings[:, step]) - self.forcing_means) / self.forcing_scales
        if not settings["insolation"]:
            return forcings
        clock = inputs.clock.select(np.s_[:, settings["history"] + step - 1])
        is_daily_mean = not 0 < self._encoding.step.seconds < SECONDS_PER_DAY
        insolation = compute_insolation(self._box_centres, clock.year_fractions, clock.hours, is_daily_mean)
        scaled_insolation = ((insolation[:, None] - _MEAN_INSOLATION) / _INSOLATION_SCALE).astype(np.float32)
        return torch.cat([forcings, self._upload(scaled_insolation)], dim=1)

    def _clip_negative_values(self, anomalies: Tensor, normals: Tensor) -> Tensor:
        """The gradient is that of the identity, so that a box that is wrongly clipped can recover."""
        minima = torch.where(self.is_non_negative, -normals.nan_to_num(), -torch.inf)
        return torch.maximum(anomalies.detach(), minima) + (anomalies - anomalies.detach())

    def _upload(self, values: np.ndarray) -> Tensor:
        return copy_to_device(values, self.normals.device)


def _compute_normal_scaling(encoding: FieldEncoding) -> tuple[np.ndarray, np.ndarray]:
    """Return the (targets,) mean and scale of the normals."""
    normals = encoding.arrays["normals"][:, encoding.get_indices("targets")]
    vectors = encoding.find_vectors(encoding.settings["targets"])
    return compute_scaling(np.nanmean(normals, axis=(0, 2)), np.nanstd(normals, axis=(0, 2)), vectors)


def _list_input_vectors(encoding: FieldEncoding) -> list[tuple[int, int]]:
    settings = encoding.settings
    forcings = [*settings["forcings"], *["insolation"] * settings["insolation"]]
    vectors = []
    offset = 0
    for names in [*[settings["sources"]] * settings["history"], settings["targets"], forcings, forcings]:
        vectors += [(offset + east, offset + north) for east, north in encoding.find_vectors(names)]
        offset += len(names)
    return vectors
