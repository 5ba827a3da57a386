"""Selection of perceptually distinct colours."""

from collections.abc import Sequence

import numpy as np

_MIN_DISTANCE = 20  # in CIELAB, where the just-noticeable difference is about 2
_SEA_COLOUR = "#ffffff"
# From linear sRGB to CIE XYZ, with each row divided by its value at the D65 white point.
_RGB_TO_XYZ = np.array([[0.4339, 0.3762, 0.1899], [0.2126, 0.7152, 0.0722], [0.0177, 0.1095, 0.8728]])


def to_rgb(colours: Sequence[str]) -> np.ndarray:
    """Convert hex `colours`, such as `#ff9600`, to (colours, 3) integers from 0 to 255."""
    return np.array([list(bytes.fromhex(colour[1:])) for colour in colours])


def to_lab(rgb: np.ndarray) -> np.ndarray:
    """Convert (colours, 3) `rgb` from 0 to 255 to CIELAB, where distance approximates perceived difference."""
    srgb = rgb / 255
    linear_rgb = np.where(srgb > 0.04045, ((srgb + 0.055) / 1.055) ** 2.4, srgb / 12.92)
    xyz = linear_rgb @ _RGB_TO_XYZ.T
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116).T
    return np.column_stack([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def assign_distinct_colours(preferred_colours: Sequence[str], priorities: Sequence[float]) -> list[str]:
    """Map each of `preferred_colours` to the nearest hex colour that is distinct from all of higher priority."""
    rgb_cube = 17 * np.indices((16, 16, 16)).reshape(3, -1).T
    candidates = np.vstack([to_rgb(preferred_colours), rgb_cube])
    lab = to_lab(candidates)
    is_available = np.linalg.norm(lab - to_lab(to_rgb([_SEA_COLOUR])), axis=1) >= _MIN_DISTANCE / 2
    colours = list(preferred_colours)
    for index in np.argsort(priorities, kind="stable")[::-1]:
        nearest = np.where(is_available, np.linalg.norm(lab - lab[index], axis=1), np.inf).argmin()
        # CIELAB overstates the differences between colours of high chroma.
        chroma_scale = 1 + np.linalg.norm(lab[nearest, 1:]) / 100
        is_available &= np.linalg.norm((lab - lab[nearest]) / [1, chroma_scale, chroma_scale], axis=1) >= _MIN_DISTANCE
        colours[index] = "#" + bytes(candidates[nearest].tolist()).hex()
    return colours
