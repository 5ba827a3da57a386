"""The fraction of cells whose Köppen class differs between the 70% rule of Beck's table and the 30% of his first code."""

import numpy as np
import xarray as xr
from projects import NORMALS, get_data_directory
from results import record_section

from icoterra.climate.data.normals import stack_normals
from icoterra.climate.rules import APRIL_TO_SEPTEMBER, KOPPEN, align_hemispheres, classify_koppen


def main() -> None:
    with xr.open_dataset(get_data_directory() / NORMALS) as dataset:
        normals = stack_normals(dataset).reshape(-1, 3, 12).astype(float)
    normals = normals[np.isfinite(normals[:, :2]).all(axis=(1, 2))]
    tmp, pre = np.moveaxis(align_hemispheres(normals)[:, :2], 1, 0)
    annual_pre = pre.sum(axis=1)
    summer_pre = pre[:, APRIL_TO_SEPTEMBER].sum(axis=1)
    threshold = 2 * tmp.mean(axis=1) + np.where(summer_pre > 0.3 * annual_pre, 28, 0)
    code_classes = np.select([annual_pre < 5 * threshold, annual_pre < 10 * threshold], ["BW", "BS"], "")
    table_classes = np.array([name[:2] if name[0] == "B" else "" for name in KOPPEN])[classify_koppen(normals)]
    changed_fraction = np.mean(table_classes != code_classes)
    text = f"""
Our rules follow the table of Beck et al. (2018). With the 30% in the threshold of aridity of their first published code, {changed_fraction:.1%} of the {len(normals):,} cells
of the CHELSA normals at 0.5° would get another class.
"""
    metrics = {"koppen_rule_difference": changed_fraction}
    record_section("Climate: Köppen's 70% rule", "python benchmarks/koppen.py", metrics, text)


if __name__ == "__main__":
    main()
