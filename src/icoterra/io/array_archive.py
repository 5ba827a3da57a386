"""NumPy archives whose large byte arrays are stored in chunks, so that reading a few entries decompresses little."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import numpy as np

_CHUNK_LENGTH_KEY = "chunk_length"


def write_array_archive(
    file: Path | IO[bytes],
    arrays: Mapping[str, np.ndarray],
    chunked_arrays: Mapping[str, np.ndarray],
    chunk_length: int,
) -> None:
    """Write an .npz archive. Each of the uint8 `chunked_arrays` is split along its last axis."""
    with zipfile.ZipFile(file, "w") as archive:

        def write_member(name: str, array: np.ndarray, compression: int) -> None:
            info = zipfile.ZipInfo(f"{name}.npy")  # with a fixed date, so that equal arrays give equal files
            info.compress_type = compression
            with archive.open(info, "w") as member:
                np.save(member, array, allow_pickle=False)

        for name, array in {**arrays, _CHUNK_LENGTH_KEY: np.array(chunk_length)}.items():
            write_member(name, array, zipfile.ZIP_DEFLATED)  # faster to read than LZMA
        for name, array in chunked_arrays.items():
            write_member(f"{name}/shape", np.array(array.shape), zipfile.ZIP_STORED)
            for index, start in enumerate(range(0, array.shape[-1], chunk_length)):
                # Differences, modulo 256, compress better than the values.
                differences = np.diff(array[..., start : start + chunk_length], prepend=np.uint8(0))
                write_member(f"{name}/{index}", np.ascontiguousarray(differences), zipfile.ZIP_LZMA)


class ArrayArchive:
    """Reads any .npz archive, or one from `write_array_archive`. Each member is decompressed once, on first use."""

    def __init__(self, file: IO[bytes]) -> None:
        self._members = np.load(file, allow_pickle=False)
        self._arrays: dict[str, np.ndarray] = {}
        self._loaded_chunks: set[tuple[str, int]] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def __getitem__(self, name: str) -> np.ndarray:
        """Return an array that is not chunked."""
        if name not in self._arrays:
            self._arrays[name] = self._members[name]
        return self._arrays[name]

    def take(self, name: str, indices: np.ndarray) -> np.ndarray:
        """Return `array[..., indices]` of the chunked array `name`, for non-negative `indices`."""
        if name not in self._arrays:
            self._arrays[name] = np.empty(self[f"{name}/shape"], np.uint8)
        array = self._arrays[name]
        chunk_length = int(self[_CHUNK_LENGTH_KEY])
        for index in np.flatnonzero(np.bincount(indices.ravel() // chunk_length)).tolist():
            if (name, index) not in self._loaded_chunks:
                chunk = self._members[f"{name}/{index}"].cumsum(axis=-1, dtype=np.uint8)
                array[..., index * chunk_length : (index + 1) * chunk_length] = chunk
                self._loaded_chunks.add((name, index))
        return array[..., indices]
