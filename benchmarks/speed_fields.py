"""The globe model at level 7, and ten times the usual number of images."""

import io
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from projects import NORMALS, PROGRAM_DIRECTORY, get_data_directory, measure_command
from results import ROOT, Metrics, format_table


def write_images(path: Path, image_count: int) -> None:
    rng = np.random.default_rng(0)
    with zipfile.ZipFile(path, "w") as archive:
        for index in range(image_count):
            image = Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype=np.uint8)).resize((128, 128))
            buffer = io.BytesIO()
            image.save(buffer, "jpeg")
            archive.writestr(f"class{index % 21}/{index}.jpg", buffer.getvalue())


def list_jobs() -> dict[str, tuple[str, list[Any]]]:
    """Return each job's title and command, by the prefix of its metrics."""
    normals = get_data_directory() / NORMALS
    train_globe = [sys.executable, PROGRAM_DIRECTORY / "train_globe_epoch.py", ROOT / "params.yaml", normals]
    split_images = [sys.executable, PROGRAM_DIRECTORY / "split_images.py"]
    return {
        "globe_level7": ("An epoch of four U-Nets at level 7, on random cover", [*train_globe, 7]),
        "images_usual": ("Reading and splitting 2,100 generated images", [*split_images, "2100.zip"]),
        "images_tenfold": ("The same with 21,000", [*split_images, "21000.zip"]),
    }  # fmt: skip


def run_benchmark() -> tuple[Metrics, str]:
    metrics: Metrics = {}
    rows = []
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        write_images(directory / "2100.zip", 2100)
        write_images(directory / "21000.zip", 21_000)
        for key, (title, command) in list_jobs().items():
            cost = measure_command(command, directory)
            metrics |= {f"{key}_seconds": cost.seconds, f"{key}_gigabytes": cost.gigabytes}
            rows.append([title, f"{cost.seconds:.1f} s", f"{cost.gigabytes:.2f} GB"])
    return metrics, f"Whole processes, with their imports.\n\n{format_table(['Job', 'Time', 'Memory'], rows)}"
