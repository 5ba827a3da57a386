"""Read-only geometry tables that all layers built for one grid share."""

import copy
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor, nn

Table = np.ndarray | Tensor | int | None
Tables = Mapping[str, Table]

_MAX_RETAINED_BYTES = 2**22


class _Geometry:
    """Tables on the CPU, and at most one conversion of each for every device and dtype in use."""

    def __init__(self, tables: Tables) -> None:
        self.constants = {name: value for name, value in tables.items() if isinstance(value, int)}
        self.sources = {name: _to_tensor(value) for name, value in tables.items() if not isinstance(value, int)}
        self._conversions: WeakValueDictionary[Hashable, Tensor] = WeakValueDictionary()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[type, tuple[Tables]]:
        return _Geometry, (self.constants | self.sources,)

    def count_bytes(self) -> int:
        return sum(source.nbytes for source in self.sources.values() if source is not None)

    def convert_table(self, name: str, device: torch.device, dtype: torch.dtype) -> Tensor:
        """Convert from the source table, so that a cast to half precision and back loses nothing."""
        source = self.sources[name]
        assert source is not None
        key = name, device, dtype
        table = self._conversions.get(key)
        if table is None:
            with torch.inference_mode(False):
                table = self._conversions[key] = source.to(device=device, dtype=dtype)
        return table


# An entry lives as long as a layer uses it. The most recent small ones are retained, for loops that rebuild a network.
_geometry_cache: WeakValueDictionary[Hashable, _Geometry] = WeakValueDictionary()
_retained_geometry: deque[_Geometry] = deque(maxlen=32)


def _to_tensor(table: np.ndarray | Tensor | None) -> Tensor | None:
    if not isinstance(table, np.ndarray):
        return table
    tensor = torch.from_numpy(np.require(table, requirements=["C_CONTIGUOUS", "WRITEABLE"]))
    return tensor.to(torch.get_default_dtype()) if tensor.is_floating_point() else tensor


class GeometryModule(nn.Module):
    """A module with geometry: buffers that are never saved, never written to, and shared with other modules.

    To register geometry, write a top-level function of hashable arguments that returns the tables by name, and pass
    it to `register_shared_geometry` in `__init__`:

        def _compute_area_tables(grid):
            return {"areas": grid.areas[grid.layout]}

        self.register_shared_geometry(_compute_area_tables, grid)  # defines self.areas

    All modules that pass the same function and equal arguments hold the same tensors. They still do after
    `.to(device)`, a dtype cast or `copy.deepcopy`. Store indices as int32.
    """

    _geometries: tuple[_Geometry, ...] = ()

    def register_shared_geometry(self, compute_tables: Callable[..., Tables], *arguments: Hashable) -> None:
        """Register the tables of `compute_tables(*arguments)`, which is not called if they already exist.

        A floating-point array is cast to the default dtype. Other arrays and tensors keep theirs, and are not copied.
        None gives an empty buffer, and an int a plain attribute.
        """
        key = compute_tables, arguments, torch.get_default_dtype()
        geometry = _geometry_cache.get(key)
        if geometry is None:
            # The tables outlive the caller's default device and inference mode.
            with torch.device("cpu"), torch.inference_mode(False):
                geometry = _geometry_cache[key] = _Geometry(compute_tables(*arguments))
            if geometry.count_bytes() <= _MAX_RETAINED_BYTES:
                _retained_geometry.append(geometry)
        self._attach_geometry(geometry)

    def register_geometry_buffers(self, **tables: Table) -> None:
        """Register tables that only this module and its copies use, with the dtypes of `register_shared_geometry`."""
        with torch.inference_mode(False):
            self._attach_geometry(_Geometry(tables))

    def _attach_geometry(self, geometry: _Geometry) -> None:
        self._geometries = (*self._geometries, geometry)
        device = torch.empty(0).device
        for name, value in geometry.constants.items():
            setattr(self, name, value)
        for name, source in geometry.sources.items():
            table = None if source is None else geometry.convert_table(name, device, source.dtype)
            self.register_buffer(name, table, persistent=False)

    def _get_geometry_buffers(self) -> dict[str, Tensor]:
        names = [name for geometry in self._geometries for name in geometry.sources]
        return {name: table for name in names if (table := self._buffers.get(name)) is not None}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Implement `.to()` and the casts. The base class would give each module its own copy of every table."""
        tables = self._get_geometry_buffers()
        self._buffers.update(dict.fromkeys(tables))
        try:
            super()._apply(fn, recurse)
        finally:
            self._buffers.update(tables)
        for geometry in self._geometries:
            for name in tables.keys() & geometry.sources.keys():
                probe = fn(tables[name].new_empty(0))
                self._buffers[name] = geometry.convert_table(name, probe.device, probe.dtype)
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        for table in self._get_geometry_buffers().values():
            memo[id(table)] = table
        clone = memo[id(self)] = type(self).__new__(type(self))
        clone.__setstate__(copy.deepcopy(nn.Module.__getstate__(self), memo))
        return clone
