"""Labelled images: read from one directory per class, or an archive of those, and stored as one array."""

import re
import tarfile
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath, PurePosixPath
from typing import NamedTuple

import numpy as np
from PIL import Image

from icoterra.errors import InputError, format_truncated_list, prefix_errors
from icoterra.files import IGNORED_FILE_PATTERN, list_files, write_atomically
from icoterra.io.pixels import DecodedImage, check_brightness, decode_image, to_square_rgb

FORMAT = 1
MAX_FILE_BYTES = 2**29
MAX_SET_BYTES = 2**33  # of all images, once resized
MAX_SOURCE_BYTES = 2**38  # of an archive, and of all its files once unpacked
_IMAGE_SUFFIXES = {".bmp", ".gif", ".jp2", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_SIDECAR_SUFFIXES = {".jgw", ".ovr", ".pgw", ".prj", ".tfw", ".xml"}  # georeferencing that GIS programs add


@dataclass(frozen=True)
class ImageSet:
    """Resized images with their class labels."""

    pixels: np.ndarray  # (images, size, size, 3) uint8
    labels: np.ndarray  # (images,) index into `classes`
    classes: np.ndarray  # (classes,) names
    names: np.ndarray  # (images,)

    def save(self, path: Path) -> None:
        with write_atomically(path) as temporary_path:
            np.savez(temporary_path, format=FORMAT, **vars(self))

    @classmethod
    def load(cls, path: Path) -> "ImageSet":
        with np.load(path) as arrays:
            return cls(*(arrays[name] for name in cls.__dataclass_fields__))


class _FileEntry(NamedTuple):
    """A file in a directory or an archive."""

    path: PurePosixPath  # relative to that directory or archive
    byte_count: int
    read_bytes: Callable[[], bytes]


def load_digit_images(size: int) -> ImageSet:
    """Return scikit-learn's 1,797 handwritten digits, resized to `size` × `size`."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = [to_square_rgb(Image.fromarray(np.uint8(np.round(image * 255 / 16))), size) for image in digits.images]
    names = [f"{label}/{index:04}" for index, label in enumerate(digits.target)]
    return ImageSet(np.stack(pixels), digits.target, digits.target_names.astype(str), np.array(names))


def read_images(source: Path, size: int) -> ImageSet:
    """Read each image in a directory, zip or tar, resized to `size` × `size`. Its parent directory is its class."""
    with _open_entries(source) as entries:
        images = _select_labelled_images(source, entries)
        if len(images) * size * size * 3 > MAX_SET_BYTES:
            raise InputError(
                f"{source}: {len(images):,} images of {size} × {size} exceed the limit of "
                f"{MAX_SET_BYTES / 2**30:g} GiB. Use a smaller size."
            )
        # Read in archive order, which a compressed tar needs, but store in sorted order.
        paths = sorted(entry.path for entry in images)
        row_by_path = {path: row for row, path in enumerate(paths)}
        pixels = np.empty((len(images), size, size, 3), np.uint8)
        has_16_bits = [False] * len(images)
        for entry in images:
            row = row_by_path[entry.path]
            pixels[row], has_16_bits[row] = _decode_file(entry.read_bytes, size, f"{source}: cannot read {entry.path}")
    with prefix_errors(source):
        check_brightness(pixels.max(axis=(1, 2, 3)), has_16_bits)
    classes, labels = np.unique([path.parent.name for path in paths], return_inverse=True)
    return ImageSet(pixels, labels, classes, np.array([str(path) for path in paths]))


def expand_image_paths(paths: Sequence[Path]) -> list[Path]:
    """Return `paths`, with each directory replaced by the images under it."""
    files = []
    for path in paths:
        matches = [
            file
            for file in list_files(path)
            if file.suffix.lower() in _IMAGE_SUFFIXES and not _is_ignored(file.relative_to(path))
        ]
        if path.is_dir() and not matches:
            raise InputError(f"{path} holds no image ({', '.join(sorted(_IMAGE_SUFFIXES))}).")
        files += matches or [path]
    return files


def read_image(path: Path, size: int) -> DecodedImage:
    """Read one image, decoded as in `read_images`."""
    return _decode_file(path.read_bytes, size, f"Cannot read {path}")


def _is_ignored(relative_path: PurePath) -> bool:
    """Return whether a component of `relative_path` is hidden, or matches `IGNORED_FILE_PATTERN`."""
    return any(re.match(r"\.[^.]", name) or IGNORED_FILE_PATTERN.fullmatch(name) for name in relative_path.parts)


def _decode_file(read_bytes: Callable[[], bytes], size: int, error_prefix: str) -> DecodedImage:
    try:
        return decode_image(read_bytes(), size)
    except (OSError, ValueError, SyntaxError, zipfile.BadZipFile, Image.DecompressionBombError) as error:
        reason = "it is not an image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(f"{error_prefix}: {reason}.") from error


@contextmanager
def _open_entries(source: Path) -> Iterator[list[_FileEntry]]:
    """Yield the files in `source`. An archive is not extracted, so its member names never reach the file system."""
    if source.is_dir():
        yield [
            _FileEntry(PurePosixPath(*file.relative_to(source).parts), file.stat().st_size, file.read_bytes)
            for file in list_files(source)
        ]
    elif not source.exists():
        raise InputError(f"{source} does not exist.")
    elif source.stat().st_size > MAX_SOURCE_BYTES:
        raise InputError(f"{source} passes the limit of {MAX_SOURCE_BYTES // 2**30} GiB for an archive.")
    elif tarfile.is_tarfile(source):
        with tarfile.open(source) as tar:
            yield [
                _FileEntry(PurePosixPath(member.name), member.size, partial(_read_tar_member, tar, member))
                for member in tar
                if not member.isdir()
            ]
    elif zipfile.is_zipfile(source):
        with zipfile.ZipFile(source) as archive:
            yield [
                _FileEntry(PurePosixPath(member.filename), member.file_size, partial(archive.read, member))
                for member in archive.infolist()
                if not member.is_dir()
            ]
    else:
        raise InputError(f"{source} must be a directory of class directories, or a whole zip or tar archive of them.")


def _read_tar_member(tar: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    file = tar.extractfile(member) if member.isfile() or member.islnk() else None
    if file is None:
        raise ValueError("it is a link, not a file")
    return file.read()


def _select_labelled_images(source: Path, entries: list[_FileEntry]) -> list[_FileEntry]:
    """Return the images among `entries`. Raise `InputError` unless they form two or more class directories."""
    if sum(entry.byte_count for entry in entries) > MAX_SOURCE_BYTES:
        raise InputError(f"{source} passes the limit of {MAX_SOURCE_BYTES // 2**30} GiB once unpacked.")
    entries = [entry for entry in entries if not _is_ignored(entry.path)]
    images = [entry for entry in entries if entry.path.suffix.lower() in _IMAGE_SUFFIXES]
    class_directories = {entry.path.parent for entry in images}
    class_count = len({directory.name for directory in class_directories})
    if class_count < 2:
        raise InputError(
            f"{source} needs two or more class directories with images ({', '.join(sorted(_IMAGE_SUFFIXES))}); "
            f"got {class_count}."
        )
    modal_depth = Counter(len(entry.path.parts) for entry in images).most_common(1)[0][0]
    accepted_suffixes = _IMAGE_SUFFIXES | _SIDECAR_SUFFIXES
    paths_by_error = {
        "images lie outside the class directories": [
            entry.path for entry in images if len(entry.path.parts) != modal_depth
        ],
        "files in class directories are not images of a known kind": [
            entry.path
            for entry in entries
            if entry.path.parent in class_directories and entry.path.suffix.lower() not in accepted_suffixes
        ],
        f"files exceed the limit of {MAX_FILE_BYTES // 2**20} MiB": [
            entry.path for entry in images if entry.byte_count > MAX_FILE_BYTES
        ],
        "names occur twice": [path for path, count in Counter(entry.path for entry in images).items() if count > 1],
    }
    for message, paths in paths_by_error.items():
        if paths:
            raise InputError(f"{source}: these {message}: {format_truncated_list(sorted(paths))}.")
    return images
