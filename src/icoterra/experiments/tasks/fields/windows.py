"""Reading windows of a series: from memory, or in blocks that a thread reads ahead of training."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from icoterra.arrays import split_by_size
from icoterra.experiments.tasks.fields.series import FieldSeries
from icoterra.experiments.tasks.fields.timeline import NO_STEP
from icoterra.training.config import TrainingConfig
from icoterra.training.loop import draw_batches

MAX_VALUES_IN_MEMORY = 2**28  # a larger series is streamed
_VALUES_PER_CHUNK = 2**23
_VALUES_PER_BUFFER = 2**26
_MAX_SAMPLES_PER_BUFFER = 512
_MAX_SAMPLES_PER_BLOCK = 32


class WindowReader:
    """Reads the (..., channels, boxes) values of steps of `series`. NO_STEP gives NaN."""

    def __init__(self, series: FieldSeries) -> None:
        self._series = series
        self.values_per_step = len(series.names) * series.box_count
        step_count = len(series.dates)
        self.is_streamed = step_count * self.values_per_step > MAX_VALUES_IN_MEMORY
        self._all_steps = None if self.is_streamed else _Buffer(series, np.arange(step_count))

    def read(self, steps: np.ndarray) -> np.ndarray:
        return self._all_steps.select(steps) if self._all_steps else read_steps(self._series, steps)

    def split_into_chunks(self, steps: np.ndarray) -> list[np.ndarray]:
        return split_by_size(steps, max(1, _VALUES_PER_CHUNK // self.values_per_step))

    def iter_batches(
        self, windows: np.ndarray, config: TrainingConfig, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield one epoch's shuffled batches of the (samples, length) `windows` of steps: their indices and values."""
        if not self.is_streamed:
            for indices in draw_batches(len(windows), config, rng):
                yield indices, self.read(windows[indices])
            return
        groups = self._draw_batch_groups(windows, config, rng)

        def read_group(batches: Sequence[np.ndarray]) -> _Buffer:
            return _Buffer(self._series, windows[np.concatenate(batches)])

        with ThreadPoolExecutor(1) as executor:
            pending = executor.submit(read_group, groups[0])
            for batches, next_batches in zip(groups, [*groups[1:], None], strict=True):
                buffer = pending.result()
                if next_batches:
                    pending = executor.submit(read_group, next_batches)
                for indices in batches:
                    yield indices, buffer.select(windows[indices])

    def _draw_batch_groups(
        self, windows: np.ndarray, config: TrainingConfig, rng: np.random.Generator
    ) -> list[list[np.ndarray]]:
        """Shuffle blocks of consecutive samples, and then the samples of as many blocks as fit in a buffer.

        Consecutive samples share most of their steps, and a file's compressed chunks.
        """
        sample_count, window_length = windows.shape
        steps_per_block = _VALUES_PER_BUFFER // self.values_per_step // config.batch_size
        block_size = int(np.clip(steps_per_block - window_length + 1, 1, _MAX_SAMPLES_PER_BLOCK))
        blocks_per_buffer = _VALUES_PER_BUFFER // self.values_per_step // (block_size + window_length - 1)
        batches_per_buffer = max(1, min(blocks_per_buffer * block_size, _MAX_SAMPLES_PER_BUFFER) // config.batch_size)

        index_count = config.count_samples_per_epoch(sample_count)
        order: list[int] = []
        while len(order) < index_count:
            samples = np.roll(np.arange(sample_count), rng.integers(block_size))
            blocks = split_by_size(samples, block_size)
            order += np.concatenate([blocks[index] for index in rng.permutation(len(blocks))]).tolist()
        groups = split_by_size(np.array(order[:index_count]), batches_per_buffer * config.batch_size)
        return [split_by_size(rng.permutation(group), config.batch_size) for group in groups]


def read_steps(series: FieldSeries, steps: np.ndarray) -> np.ndarray:
    """Return the (..., channels, boxes) values of the (...) `steps`, from the files. NO_STEP gives NaN."""
    return _Buffer(series, steps).select(steps)


class _Buffer:
    def __init__(self, series: FieldSeries, steps: np.ndarray) -> None:
        self._steps = np.setdiff1d(steps, [NO_STEP])
        self._values = series.read(self._steps)

    def select(self, steps: np.ndarray) -> np.ndarray:
        if not len(self._steps):
            return np.full((*steps.shape, *self._values.shape[1:]), np.nan, np.float32)
        values = self._values[np.searchsorted(self._steps, steps)]
        values[steps == NO_STEP] = np.nan
        return values
