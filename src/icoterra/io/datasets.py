"""Opening NetCDF, Zarr and GeoTIFF lazily, as xarray datasets."""

import gzip
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import netCDF4
import xarray as xr

from icoterra.errors import InputError
from icoterra.io.blocks import get_stored_dtype

GEOTIFF_SUFFIXES = (".tif", ".tiff")
SUFFIXES = (".nc", ".nc4", ".nc.gz", ".zarr", *GEOTIFF_SUFFIXES)
_GRIB_SUFFIXES = (".grib", ".grib2", ".grb", ".grb2")
CHUNK_CACHE_BYTES = 2**22  # per variable of each open file, where the default of 64 MiB adds up
# Times are not decoded: files often have a time axis that is unused, or that xarray cannot decode.
_OPEN_OPTIONS: dict[str, Any] = {"decode_times": False, "decode_timedelta": False, "cache": False}


def is_zarr(path: Path) -> bool:
    return (path / "zarr.json").is_file() or (path / ".zgroup").is_file()


def is_grib(path: Path) -> bool:
    with path.open("rb") as file:
        return re.match(rb"GRIB...[\x01\x02]", file.read(8), re.DOTALL) is not None


def find_data_files(directory: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """Yield the non-hidden files with `suffixes` under `directory`, sorted. A Zarr store is one `.zarr` file."""
    for path in sorted(directory.glob("[!.]*")):
        if path.is_dir() and not is_zarr(path):
            yield from find_data_files(path, suffixes)
        elif (".zarr" if path.is_dir() else path.name.lower()).endswith(suffixes):
            yield path


def expand_data_paths(paths: Sequence[Path], suffixes: tuple[str, ...]) -> list[Path]:
    """Return `paths`, with each directory replaced by its files with `suffixes`."""
    files = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        matches = list(find_data_files(path, suffixes)) if path.is_dir() and not is_zarr(path) else [path]
        if not matches:
            if grib_files := list(find_data_files(path, _GRIB_SUFFIXES)):
                return grib_files  # opening them raises an error that says how to convert them
            raise InputError(f"{path} holds no {', '.join(suffixes)} file.")
        files += matches
    return files


@contextmanager
def open_dataset(path: Path, scratch_directory: Path | None = None) -> Iterator[xr.Dataset]:
    """Open `path` lazily. A gzipped file is decompressed in `scratch_directory` for as long as it is open."""
    with ExitStack() as stack:
        if path.suffix.lower() == ".gz":
            temporary_directory = stack.enter_context(tempfile.TemporaryDirectory(dir=scratch_directory))
            path = _decompress_gzip(path, Path(temporary_directory, path.stem))
        if path.suffix.lower() in GEOTIFF_SUFFIXES:
            from icoterra.io.geotiff import open_geotiff

            yield open_geotiff(path)
        else:
            stack.callback(netCDF4.set_chunk_cache, *netCDF4.get_chunk_cache())
            netCDF4.set_chunk_cache(CHUNK_CACHE_BYTES)
            yield stack.enter_context(_open_zarr(path) if path.is_dir() else _open_netcdf(path))


def _decompress_gzip(path: Path, target_path: Path) -> Path:
    try:
        with gzip.open(path) as source, target_path.open("wb") as target:
            shutil.copyfileobj(source, target, 2**22)
    except zlib.error as error:
        raise InputError("the compressed data is damaged") from error
    return target_path


def _open_netcdf(path: Path) -> xr.Dataset:
    if is_grib(path):
        raise InputError("it is a GRIB file. Convert it to NetCDF, as with `cdo -f nc4 copy IN.grib OUT.nc`")
    with path.open("rb") as file:
        is_classic = file.read(3) == b"CDF"
    dataset = xr.open_dataset(path, engine="netcdf4", **_OPEN_OPTIONS)
    # The library reads zeros past the end of a truncated classic file.
    data_bytes = sum(variable.size * get_stored_dtype(variable).itemsize for variable in dataset.variables.values())
    file_bytes = path.stat().st_size
    if is_classic and file_bytes < data_bytes:
        dataset.close()
        raise InputError(f"the file is cut short: its variables need {data_bytes:,} bytes; got {file_bytes:,}")
    return dataset


def _open_zarr(path: Path) -> xr.Dataset:
    import zarr

    # A store chooses its codecs, and one of the available codecs unpickles.
    for name, array in zarr.open_group(path, mode="r", use_consolidated=False).arrays():
        if any("pickle" in repr(codec).lower() for codec in (*array.filters, *array.compressors)):
            raise InputError(f"{name} is pickled, and opening it could run code")
    return xr.open_dataset(path, engine="zarr", consolidated=False, **_OPEN_OPTIONS)
