"""Output datasets that are written blockwise, to memory or to a NetCDF file."""

import math
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import netCDF4
import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from icoterra.errors import InputError
from icoterra.files import write_atomically

MAX_VALUES = 2**30  # of a variable in memory
Sizes = Mapping[Hashable, int]


class Output(Protocol):
    """A dataset under construction. `attributes` are its global attributes."""

    attributes: dict[str, Any]

    def add_variable(self, name: str, sizes: Sizes, dtype: DTypeLike, attributes: Mapping[str, Any]) -> Any:
        """Return a new, uninitialised variable that supports slice assignment. The caller must assign all of it."""


class MemoryOutput:
    """An `Output` that collects its `variables` in memory."""

    def __init__(self) -> None:
        self.variables: dict[str, xr.Variable] = {}
        self.attributes: dict[str, Any] = {}

    def add_variable(self, name: str, sizes: Sizes, dtype: DTypeLike, attributes: Mapping[str, Any]) -> np.ndarray:
        value_count = math.prod(sizes.values())
        if value_count > MAX_VALUES:
            raise InputError(
                f"{name} would have {value_count:,} values, over the limit of {MAX_VALUES:,} values in memory; "
                "the command writes to a file, and has no limit"
            )
        values = np.empty(tuple(sizes.values()), dtype)
        self.variables[name] = xr.Variable(list(sizes), values, attributes)
        return values


class _NetcdfOutput:
    """An `Output` that writes to an open NetCDF file."""

    def __init__(self, file: netCDF4.Dataset, chunk_rows: int | None) -> None:
        self._file = file
        self._chunk_rows = chunk_rows
        self.attributes: dict[str, Any] = {}

    def add_variable(self, name: str, sizes: Sizes, dtype: DTypeLike, attributes: Mapping[str, Any]) -> Any:
        if name in self._file.variables:
            raise InputError(f"the result has a variable named {name} already; rename that field")
        for dim in set(sizes) - set(self._file.dimensions):
            self._file.createDimension(str(dim), sizes[dim])
        options: dict[str, Any] = {"fill_value": attributes.get("_FillValue")}
        if np.dtype(dtype).kind == "f":
            options["fill_value"] = np.nan
        if self._chunk_rows:
            *leading_sizes, row_count, column_count = sizes.values()
            options |= {"compression": "zlib", "complevel": 1}
            options["chunksizes"] = [1] * len(leading_sizes) + [min(row_count, self._chunk_rows), column_count]
        variable = self._file.createVariable(name, np.dtype(dtype).str[1:], tuple(map(str, sizes)), **options)
        variable.setncatts({key: value for key, value in attributes.items() if key != "_FillValue"})
        variable.set_auto_maskandscale(False)
        return variable


@contextmanager
def open_netcdf_output(path: Path, template: xr.Dataset, chunk_rows: int | None = None) -> Iterator[Output]:
    """Yield an `Output` that writes `template` and the added variables to `path`, atomically.

    With `chunk_rows`, added variables are compressed in chunks of that many rows.
    """
    with write_atomically(path) as temporary_path:
        template.drop_encoding().to_netcdf(temporary_path, engine="netcdf4")
        with netCDF4.Dataset(temporary_path, "a") as file:
            file.set_fill_off()
            output = _NetcdfOutput(file, chunk_rows)
            yield output
            file.setncatts(output.attributes)
