"""One epoch of four U-Nets on random cover: python train_globe_epoch.py PARAMS_FILE NORMALS_FILE LEVEL"""

import sys
from pathlib import Path

import numpy as np

from icoterra import Grid
from icoterra.climate.data.gridded import read_normals
from icoterra.climate.data.land_cover import build_cover_dataset
from icoterra.climate.data.samples import build_samples
from icoterra.climate.models.networks import ClimateNetwork
from icoterra.climate.models.settings import parse_network_settings
from icoterra.climate.spatial_context.land import LandCells
from icoterra.climate.spatial_context.settings import GlobeSettings
from icoterra.climate.spatial_context.training import GlobeTrainingModule
from icoterra.pipeline.yaml_io import read_yaml
from icoterra.training.checkpoints import override_checkpoint_interval
from icoterra.training.loop import Trainer


def main(params_file: Path, normals_file: Path, level: int) -> None:
    params = read_yaml(params_file)
    normals = read_normals([normals_file], [0])
    fractions = np.random.default_rng(0).dirichlet(np.ones(17), (normals.sizes["lat"], normals.sizes["lon"]))
    cover = build_cover_dataset({0: fractions.astype("f4")}, normals)
    pointwise = ClimateNetwork(parse_network_settings(params["climate_models"]["ensemble"]))
    settings = GlobeSettings(**params["globe_model"] | {"members": 4})
    land = LandCells.from_normals(normals.isel(period=0))
    training, validation, _ = build_samples(normals, cover).split(0)
    module = GlobeTrainingModule(settings, pointwise, Grid("fuller", level), land, training, validation)
    with override_checkpoint_interval(0):  # stop after one epoch
        Trainer(module, 0).run_until_checkpoint(None)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
