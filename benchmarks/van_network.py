"""Train Van's network on all blocks, and record its thresholds and accuracy beside those that he published."""

from pathlib import Path
from tempfile import TemporaryDirectory

from projects import LAND_COVER, NORMALS, get_data_directory
from results import ROOT, format_table, record_section

from icoterra.climate.data.gridded import read_normals
from icoterra.climate.data.land_cover import read_land_cover
from icoterra.climate.data.samples import build_samples
from icoterra.climate.data.variables import Overrides
from icoterra.climate.models.metrics import compute_cover_metrics
from icoterra.climate.models.settings import parse_network_settings
from icoterra.climate.models.training import CoverTrainingModule
from icoterra.memory import configure_malloc
from icoterra.pipeline.yaml_io import read_yaml
from icoterra.training.loop import Trainer

EPOCH_COUNT = 20  # as Van's


def format_thresholds(thresholds: dict[str, float], prefix: str) -> str:
    return ", ".join(f"{value:.1f}" for name, value in thresholds.items() if name.startswith(prefix)).replace("-", "−")


def main() -> None:
    configure_malloc()
    with TemporaryDirectory() as directory:
        normals = read_normals([get_data_directory() / NORMALS], [2018], 30, Path(directory), Overrides({}, {}))
        samples = build_samples(normals, read_land_cover([get_data_directory() / LAND_COVER], normals))
    entry = read_yaml(ROOT / "params.yaml")["climate_models"]["article"]
    settings = parse_network_settings(entry | {"epochs": EPOCH_COUNT})
    network, _ = Trainer(CoverTrainingModule(settings, samples), 0).run()
    scores = compute_cover_metrics(network.predict(samples.normals), samples)
    thresholds = {name: value for name, value in network.get_named_thresholds().items() if "threshold" in name}
    rows = [
        ["Thresholds of temperature, °C", "−16.9, 0.6, 10.7, 25.3", format_thresholds(thresholds, "temperature")],
        ["Thresholds of water, mm a month", "7.7, 37.2, 105.7", format_thresholds(thresholds, "water")],
        ["Accuracy of the dominant class", "82.84%", f"{scores['accuracy']:.1%}"],
        ["Cohen's κ", "0.8036", f"{scores['kappa']:.3f}"],
    ]
    text = f"""
The model `article` is Van's network, which learns thresholds of temperature and water. Both are tested on cells that they trained on.
[His figures](https://peace-van.github.io/climate/2023/11/11/sec2.html) are for 21 periods of CRU TS with percentages of cover.
Ours are for one period of CHELSA with counts of majority pixels, and so for a twentieth of his training steps.

{format_table(["", "Van", "Our `article`"], rows)}
"""
    metrics = {f"article_{name}": value for name, value in thresholds.items()}
    record_section("Sources: Van's network", "python benchmarks/van_network.py", metrics, text)


if __name__ == "__main__":
    main()
