"""Each command end to end, on small and large inputs."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from projects import CRU_NORMALS, NORMALS, get_data_directory, measure_command
from results import ROOT, Metrics, format_interval, format_table, record_section
from speed_cdo import write_fields
from speed_memory import write_climate

from icoterra.experiments.analysis.result import ForestAnalysis

# Table 1's filter, and Figures 13 and 14, of the grid-quality paper.
PUBLISHED_VALUES = {
    "features kept": 12,
    "R², training rows": 0.82,
    "R², random test rows": 0.8,
    "cwm": 0.47,
    "dis": 0.29,
    "zsc": 0.13,
    "angle": 0.11,
}


def write_stations(path: Path, station_count: int) -> Path:
    rng = np.random.default_rng(0)
    month = np.tile(np.arange(1, 13), station_count)
    tmp = rng.uniform(-5, 25, station_count).repeat(12) - 9 * np.cos(month * np.pi / 6)
    pre = rng.uniform(0, 200, len(month))
    columns = {"station": np.arange(station_count).repeat(12), "month": month, "tmp": tmp, "pre": pre}
    pd.DataFrame(columns).round(1).to_csv(path, index=False)
    return path


def create_jobs(directory: Path) -> dict[str, tuple[str, list[Any]]]:
    """Write the generated inputs to `directory`. Return each job's title and arguments, by the prefix of its metrics."""
    data_directory = get_data_directory()
    cru = data_directory / CRU_NORMALS
    normals = data_directory / NORMALS
    cmip = data_directory / "climate/cmip6_scenario_normals.nc"
    authors_table = data_directory / "paper/exp_data_located.csv"
    images = sorted((data_directory / "ucmerced/original_tiffs").rglob("*.tif"))
    stations = {count: write_stations(directory / f"{count}.csv", count) for count in (1, 200, 20_000)}
    band = write_climate(directory / "band.nc", 0.05, rows=slice(900, 972))
    write_fields(directory / "fine.nc", 0.25)
    periods = "--before", "period=2015-2034", "--after", "period=2080-2099"
    return {
        "help": ("`--help`", ["--help"]),
        "grid_small": ("`grid`, level 5, with metrics, to CSV", ["grid", "isea", "--level", 5, "--metrics", "--out", "a.csv"]),
        "grid_large": ("`grid`, level 9, to NetCDF", ["grid", "isea", "--level", 9, "--out", "a.nc"]),
        "optimised": ("`grid optimised`, level 3, with `--max-area-ratio 1.4`", ["grid", "optimised", "--level", 3, "--max-area-ratio", 1.4, "--out", "a.csv"]),
        "features_small": ("`features`, level 5", ["features", "fuller", "--level", 5, "--out", "a.csv"]),
        "features_large": ("`features`, level 7", ["features", "fuller", "--level", 7, "--out", "a.csv"]),
        "regrid_normals": ("`regrid`, 60 fields of 0.5° to level 7", ["regrid", normals, "--grid", "fuller", "--level", 7, "--out", "a.nc"]),
        "regrid_large": ("`regrid`, 0.25° to level 8", ["regrid", "fine.nc", "--grid", "fuller", "--level", 8, "--out", "a.nc"]),
        "orient": ("`orient`, a 0.5° mask", ["orient", normals, "--variable", "tmp"]),
        "classify_at": ("`classify --at`", ["classify", "--at", 2.35, 48.85]),
        "classify_place": ("`classify --place`", ["classify", "--place", "Quito"]),
        "classify_region": ("`classify --region Brazil`", ["classify", "--region", "Brazil"]),
        "classify_one": ("`classify`, one station", ["classify", stations[1]]),
        "classify_many": ("`classify`, 20,000 stations", ["classify", stations[20_000], "--out", "a.csv"]),
        "classify_explain": ("`classify --explain`, 200 stations", ["classify", stations[200], "--explain", "--out", "a.csv"]),
        "classify_global": ("`classify`, global 0.5°, no PET", ["classify", cru, "--out", "a.nc"]),
        "classify_band": ("`classify`, a fiftieth of a generated 0.05° globe: 173,000 land cells", ["classify", band, "--out", "a.nc"]),
        "analogues_at": ("`analogues --at`", ["analogues", "--at", 2.35, 48.85]),
        "analogues_many": ("`analogues`, 200 stations", ["analogues", stations[200], "--out", "a.csv"]),
        "change": (
            "`change`, two scenarios onto global 0.5° normals, with its figure",
            ["change", cmip, cmip, *periods, "--onto", cru, "--allow-period-mismatch", "--out", "change"],
        ),
        "predict": ("`predict`, nine images, a small network", ["predict", ROOT / "tests/format-2/images.safetensors", *images, "--out", "a.csv"]),
        "weights": (
            "`weights`, the authors' table of 1,023 rows, with figures",
            ["weights", authors_table, "--target", "accs", "--min-correlation", 0.4, "--out", "weights"],
        ),
    }  # fmt: skip


def _get_child_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def run_benchmark() -> tuple[Metrics, str]:
    """It also records the section on the authors' table, from the output of the job `weights`."""
    metrics: Metrics = {}
    rows = []
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        for key, (title, arguments) in create_jobs(directory).items():
            previous_cpu_seconds = _get_child_cpu_seconds()
            cost = measure_command(["icoterra", *arguments], directory)
            cpu_seconds = _get_child_cpu_seconds() - previous_cpu_seconds
            metrics |= {f"{key}_seconds": cost.seconds, f"{key}_gigabytes": cost.gigabytes}
            rows.append([title, f"{cost.seconds:.1f} s", f"{cpu_seconds:.1f} s", f"{cost.gigabytes:.2f} GB"])
        record_authors_table(ForestAnalysis.load(directory / "weights").summary)
    text = """
One run of each as a whole process, with its imports. The goal for `classify --place` is 1 s. On a lattice, the time of
`classify` is proportional to the land cells: most of it is the matrix products of the model's eleven networks.
"""
    return metrics, f"{text}\n{format_table(['Command', 'Time', 'CPU time', 'Memory'], rows)}"


def record_authors_table(summary: Mapping[str, Any]) -> None:
    values = {
        "features kept": len(summary["kept"]),
        "R², training rows": f"{summary['r2_train']:.2f}",
        "R², random test rows": f"{summary['r2_random']:.2f} ± {summary['r2_random_std']:.2f}",
        "R², held-out blocks": f"{summary['r2_blocked']:.2f}",
        "R², position alone": f"{summary['r2_position']:.2f}",
        "R² that the features add to position": format_interval(summary["controls"]["position"]["added"], 1, "z.2f"),
    }
    values |= {name: format_interval(summary["weights"][name], 1, ".2f") for name in ("cwm", "dis", "zsc", "angle")}
    rows = [[name, PUBLISHED_VALUES.get(name, "–"), value] for name, value in values.items()]
    text = f"""
`icoterra weights --min-correlation 0.4` on the table that the grid study's authors published: the accuracy at each viewpoint, and 14 features of the cells in view.
The last four rows are the weights. They show a cause only if the features add to what position alone explains.

{format_table(["", "Published", "Ours"], rows)}
"""
    metrics = {f"authors_{name}": summary[name] for name in ("r2_random", "r2_blocked", "r2_position")}
    record_section(
        "Sources: the grid study's forest on its own table", "python benchmarks/speed.py commands", metrics, text
    )
