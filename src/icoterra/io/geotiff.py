"""Reading and writing GeoTIFFs on a latitude–longitude lattice."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio
import xarray as xr
from rasterio.enums import MaskFlags
from rasterio.errors import NodataShadowWarning
from rasterio.windows import Window
from xarray.core import indexing

from icoterra.errors import InputError
from icoterra.files import write_atomically
from icoterra.io.alpha import count_byte_values, is_data_band

Legend = Mapping[str, Sequence[int]]  # class name → red, green and blue, from 0 to 255
_MAX_PIXEL_OFFSET = 0.05  # as a fraction of a pixel; a Gaussian lattice is within it
_DEFAULT_BYTE_ROLES = ["red", "green", "blue", "alpha"]  # what GDAL assigns to any four bands of bytes


def open_geotiff(path: Path) -> xr.Dataset:
    """Return the lazy variable `values` on (band, lat, lon), with scale, offset, no-data value and masks applied."""
    with warnings.catch_warnings(action="ignore"), rasterio.open(path, driver="GTiff") as file:
        transform = file.transform
        is_geographic = file.crs and file.crs.is_geographic and "ob_tran" not in file.crs.to_proj4()
        if not (is_geographic and transform.is_rectilinear):
            raise InputError("it must lie on a north-up latitude–longitude lattice; reproject it to EPSG:4326")
        band_indexes = _select_data_bands(file)
        if len({(file.scales[index - 1], file.offsets[index - 1]) for index in band_indexes}) != 1:
            raise InputError(f"its bands differ in scale or offset; got scales {file.scales}, offsets {file.offsets}")
        attributes: dict[str, Any] = {"units": file.units[0]} if file.units[0] else {}
        if (file.scales[0], file.offsets[0]) != (1, 0):
            attributes |= {"scale_factor": file.scales[0], "add_offset": file.offsets[0]}
        stored_dtype = np.dtype(file.dtypes[0])
        bands = _LazyBandArray(path, band_indexes, file.shape, np.result_type(stored_dtype, np.float32))
        lat = transform.f + transform.e * (np.arange(file.height) + 0.5)
        lon = transform.c + transform.a * (np.arange(file.width) + 0.5)
    values = xr.Variable(("band", "lat", "lon"), indexing.LazilyIndexedArray(bands), attributes)
    dataset = xr.decode_cf(xr.Dataset({"values": values}, {"lat": lat, "lon": lon}), decode_timedelta=False)
    dataset["values"].encoding["dtype"] = stored_dtype
    return dataset


def _select_data_bands(file: rasterio.DatasetReader) -> list[int]:
    """Return the 1-based indexes of the bands that store data, as opposed to opacity."""
    roles = [role.name for role in file.colorinterp]
    if roles == _DEFAULT_BYTE_ROLES and file.dtypes[0] == "uint8":
        blocks = (file.read(4, window=window) for _, window in file.block_windows(4))
        if is_data_band(count_byte_values(blocks), allow_constant=True):
            return list(file.indexes)
    return [index for index, role in enumerate(roles, 1) if role != "alpha"]


class _LazyBandArray(xr.backends.BackendArray):
    """The data bands of a GeoTIFF. The file is open only during a read; closing it also empties GDAL's cache."""

    def __init__(self, path: Path, band_indexes: list[int], shape: tuple[int, int], dtype: np.dtype) -> None:
        self.path = path
        self.band_indexes = np.array(band_indexes)
        self.shape = (len(band_indexes), *shape)
        self.dtype = dtype

    def __getitem__(self, key: Any) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self._read_window)

    def _read_window(self, key: tuple[int | slice, ...]) -> np.ndarray:
        axis_indices = [np.arange(size)[indexer] for size, indexer in zip(self.shape, key, strict=True)]
        bands, rows, columns = map(np.atleast_1d, axis_indices)
        window = Window.from_slices((rows[0], rows[-1] + 1), (columns[0], columns[-1] + 1))
        with (
            warnings.catch_warnings(action="ignore", category=NodataShadowWarning),
            rasterio.open(self.path, driver="GTiff") as file,
        ):
            # GDAL would mask by an alpha band that stores data, and only in files of 2 or 4 bands.
            use_gdal_mask = MaskFlags.alpha not in file.mask_flag_enums[0]
            stored = file.read(self.band_indexes[bands].tolist(), window=window, masked=use_gdal_mask)
            values = np.ma.filled(stored.astype(self.dtype, copy=False), np.nan)
            for opacity_index in set(file.indexes) - set(self.band_indexes):
                values[:, file.read(opacity_index, window=window) == 0] = np.nan
        row_step, column_step = (getattr(indexer, "step", 1) for indexer in key[1:])
        shape = [len(indices) for indices in axis_indices if indices.ndim]
        return values[:, ::row_step, ::column_step].reshape(shape)


def compute_pixel_indices(centres: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the pixel index of each box along one axis, and the pixel size. Gaps between boxes are empty pixels."""
    step = float(np.median(np.diff(edges)))
    indices = ((centres - centres[0]) / (step or 1)).round().astype(int)
    step = (centres[-1] - centres[0]) / indices[-1] if indices[-1] else step
    max_offset = np.abs(centres - centres[0] - indices * step).max()
    if not step or max_offset > _MAX_PIXEL_OFFSET * step or 0 in np.diff(indices):
        raise InputError("a GeoTIFF needs evenly spaced boxes, and these are not; write a .nc file")
    return indices, step


def write_class_geotiff(
    path: Path, classes: np.ndarray, corner: tuple[float, float], steps: tuple[float, float], legend: Legend, tags: dict
) -> None:
    """Write a (rows, columns) map of `classes`, north first, numbered from 1 and with 0 for no data.

    `corner` is the north-west corner and `steps` the pixel size, both as (lon, lat) in degrees. TIFF cannot store
    class names, so they go into GDAL's `.aux.xml` sidecar, where GIS programs read them.
    """
    transform = rasterio.Affine(steps[0], 0, corner[0], 0, -steps[1], corner[1])
    profile = {"height": classes.shape[0], "width": classes.shape[1], "count": 1, "dtype": "uint8", "nodata": 0}
    colours = {0: (0, 0, 0, 0)} | {code: (*rgb, 255) for code, rgb in enumerate(legend.values(), 1)}
    sidecar = ElementTree.Element("PAMDataset")
    categories = ElementTree.SubElement(ElementTree.SubElement(sidecar, "PAMRasterBand", band="1"), "CategoryNames")
    for name in ["", *legend]:
        ElementTree.SubElement(categories, "Category").text = name
    # GDAL may report a failed write only in its log, so it writes to memory, and Python writes to the disk.
    with rasterio.MemoryFile() as memory_file:
        with memory_file.open("GTiff", crs="EPSG:4326", transform=transform, compress="deflate", **profile) as file:
            file.write_colormap(1, colours)
            file.write(classes, 1)
            file.update_tags(**tags)
            file.update_tags(1, **{f"CLASS_{code:02}": name for code, name in enumerate(legend, 1)})
        content = memory_file.read()
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
        with write_atomically(path.with_name(f"{path.name}.aux.xml")) as sidecar_path:
            ElementTree.ElementTree(sidecar).write(sidecar_path, "utf-8")
