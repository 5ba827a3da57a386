"""`icoterra predict`."""

from pathlib import Path

import pandas as pd

from icoterra.cli.printing import print_table
from icoterra.errors import InputError
from icoterra.experiments.prediction import predict
from icoterra.files import check_outputs, expand_pattern, write_atomically
from icoterra.io.datasets import SUFFIXES, expand_data_paths
from icoterra.io.tables import write_csv
from icoterra.io.tensors import read_header


def predict_files(
    model_path: Path,
    files: list[Path],
    output_path: Path | None,
    network: str | None,
    accept_changed_code: bool,
    steps: int | None,
    start: str | None,
) -> None:
    """Apply the network in `model_path` to `files`, and print or write its predictions."""
    input_kind = read_header(model_path).get("settings", {}).get("usage", {}).get("inputs")
    predicts_fields = input_kind in ("fields", "cells")
    if predicts_fields and output_path is None:
        raise InputError("This network predicts fields. Name a .nc file for them with --out.")
    series_files = []
    if input_kind == "fields":
        files = [path for pattern in files for path in expand_pattern(pattern)]
        series_files = expand_data_paths(files, SUFFIXES)
    check_outputs([model_path, *files, *series_files], {output_path: (".nc",) if predicts_fields else (".csv",)})
    result = predict(model_path, files, network, accept_changed_code=accept_changed_code, steps=steps, start=start)
    if isinstance(result, pd.DataFrame) and output_path:
        write_csv(result, output_path)
    elif isinstance(result, pd.DataFrame):
        top_probability = result.iloc[:, 2:].max(axis=1)
        print_table(result[["file", "class"]].assign(probability=top_probability.map("{:.2f}".format)))
    elif output_path:
        with write_atomically(output_path) as temporary_path:
            result.to_netcdf(temporary_path)
