"""Decoding one image to RGB bytes, and the brightness check that training and prediction share."""

import io
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from icoterra.errors import InputError
from icoterra.io.alpha import count_byte_values, is_data_band

MAX_PIXELS = 80_000_000  # in one image
_MIN_BRIGHTNESS = 48  # of 255: if no pixel of any image is brighter, scaling to 8 bits lost most of the precision
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_RANGE_ERROR = "{} pixels have no fixed range; save it with 8 or 16 unsigned bits"


class DecodedImage(NamedTuple):
    pixels: np.ndarray  # (size, size, 3) uint8
    has_16_bits: bool  # per channel, in the source file


def decode_image(content: bytes, size: int) -> DecodedImage:
    """Decode an image file's `content`, resized to `size` × `size`. Transparent and masked pixels are black."""
    if content.startswith(_TIFF_SIGNATURES) and (decoded := _decode_raster(content, size)):
        return decoded
    with Image.open(io.BytesIO(content)) as image:
        _check_size(image.width, image.height)
        if image.mode in ("I", "F"):
            raise ValueError(_RANGE_ERROR.format("32-bit"))
        has_16_bits = ";16" in f"{image.mode}{image.tile}"  # Pillow opens 16-bit colour as RGB
        if image.mode == "RGBA":
            _check_alpha_channel(image)
        return DecodedImage(to_square_rgb(ImageOps.exif_transpose(image), size), has_16_bits)


def to_square_rgb(image: Image.Image, size: int) -> np.ndarray:
    """Return `image` as (size, size, 3) bytes, composited on black."""
    if image.mode.startswith("I;16"):  # Pillow's conversion would clip at 255
        image = Image.fromarray(_to_8_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB").resize((size, size), Image.Resampling.BICUBIC))


def check_brightness(maxima: np.ndarray, has_16_bits: Sequence[bool] = ()) -> None:
    """Raise `InputError` if all images, or all those of 16 bits, are nearly black. `maxima` are from 0 to 255."""
    for subject, values in (("image", maxima), ("16-bit image", maxima[np.flatnonzero(has_16_bits)])):
        if len(values) and values.max() < _MIN_BRIGHTNESS:
            raise InputError(
                f"every {subject} is nearly black, as when 16-bit files use a small part of their range. "
                "Stretch them to the whole range"
            )


def _check_alpha_channel(image: Image.Image) -> None:
    histogram = np.array(image.getchannel("A").histogram())
    has_transparent_pixels = histogram[0] > 0
    if is_data_band(histogram) and not has_transparent_pixels:
        raise ValueError("band 4 is tagged as alpha, but looks like data, such as near infrared; save bands 1 to 3")


def _decode_raster(content: bytes, size: int) -> DecodedImage | None:
    """Decode a TIFF of grey or RGB bands through GDAL, which reads its masks. Return None if Pillow should do it."""
    import rasterio

    try:
        with (
            warnings.catch_warnings(action="ignore"),
            rasterio.MemoryFile(content) as memory_file,
            memory_file.open("GTiff") as file,
        ):
            roles = [role.name for role in file.colorinterp]
            is_masked = any(flag.name != "all_valid" for flag in file.mask_flag_enums[0])
            is_plain = roles in (["gray"], ["red", "green", "blue"]) and not is_masked
            is_unsigned = file.dtypes[0] in ("uint8", "uint16")
            is_cmyk = file.tags(ns="IMAGE_STRUCTURE").get("SOURCE_COLOR_SPACE") == "CMYK"
            if roles[0] == "palette" or is_cmyk or (is_plain and is_unsigned):
                return None
            _check_size(file.width, file.height)
            band_indexes = _select_colour_bands(roles)
            if not is_unsigned:
                raise ValueError(_RANGE_ERROR.format(f"{8 * np.dtype(file.dtypes[0]).itemsize}-bit {file.dtypes[0]}"))
            bands = _to_8_bits(file.read(band_indexes))
            if "alpha" in roles:
                opacity = _to_8_bits(file.read(roles.index("alpha") + 1))
                if len(band_indexes) == 3 and is_data_band(count_byte_values(opacity), allow_constant=True):
                    opacity = np.full_like(opacity, 255)
            else:
                opacity = file.read_masks(band_indexes).max(axis=0)
            image = Image.fromarray(np.dstack([*bands, opacity]))
            return DecodedImage(to_square_rgb(image, size), file.dtypes[0] == "uint16")
    except rasterio.errors.RasterioError as error:
        raise ValueError("it is a truncated or corrupt TIFF image") from error


def _select_colour_bands(roles: list[str]) -> list[int]:
    """Return the 1-based indexes of the grey band, or of the red, green and blue bands."""
    if {"red", "green", "blue"} <= set(roles):
        return [roles.index(colour) + 1 for colour in ("red", "green", "blue")]
    band_indexes = [index for index, role in enumerate(roles, 1) if role != "alpha"]
    if len(band_indexes) not in (1, 3):
        raise ValueError(
            f"it has {len(roles)} bands, and does not say which are red, green and blue. "
            "Select them, as with `gdal_translate -b RED -b GREEN -b BLUE`"
        )
    return band_indexes


def _to_8_bits(values: np.ndarray) -> np.ndarray:
    return values if values.dtype == np.uint8 else np.round(values / 257).astype(np.uint8)


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} × {height} pixels exceed the limit of {MAX_PIXELS:,}")
