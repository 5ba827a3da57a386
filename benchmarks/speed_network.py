"""The grid study's network at level 5 on one thread, against Algorithm A.1, a flat CNN and DISCO."""

from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from flat import build_flat_network
from oracle import build_reference_network
from results import Metrics, format_table
from timing import measure_median_seconds
from torch import Tensor, nn

from icoterra import Grid
from icoterra.experiments.tasks.images.scoring import prepare_images, score_images
from icoterra.experiments.tasks.images.sweep import select_viewpoints
from icoterra.grid.sphere import view_frames
from icoterra.nn import ImageProjection, SphereConv, SphereResNet, ToFaces
from icoterra.pipeline.executor import run_tasks
from icoterra.training.config import Precision
from icoterra.training.hardware import enable_autocast, has_fast_bfloat16

GRID = Grid("fuller", 5)
BATCH_SIZE = 8
CPU = torch.device("cpu")

SecondsByMode = dict[str, dict[str, float]]  # per sample; by `train` or `infer`, and then by implementation


def run_training_step(network: nn.Module, x: Tensor, precision: Precision = "float32") -> None:
    network.zero_grad()
    with enable_autocast(CPU, precision):
        loss = network(x).float().square().mean()
    loss.backward()


def run_inference(network: nn.Module, x: Tensor, precision: Precision = "float32") -> None:
    with torch.inference_mode(), enable_autocast(CPU, precision):
        network(x)


def time_network(all_baselines: bool) -> SecondsByMode:
    resnet = SphereResNet(GRID, 21)
    cells = torch.randn(BATCH_SIZE, 3, len(GRID))
    image = torch.randn(BATCH_SIZE, 3, 80, 128).contiguous(memory_format=torch.channels_last)
    seconds_by_mode = {}
    for mode, run_step, network in (("train", run_training_step, resnet), ("infer", run_inference, resnet.frozen())):
        functions = {
            "ours": partial(run_step, network, cells),
            "A.1": partial(run_step, build_reference_network(resnet).train(mode == "train"), cells),
        }
        if all_baselines:
            functions["flat"] = partial(run_step, build_flat_network(network), image)
        if all_baselines and has_fast_bfloat16(CPU):
            functions["bfloat16"] = partial(run_step, network, cells, "bfloat16")
        batch_seconds = measure_median_seconds(functions, rounds=5 if all_baselines else 3)
        seconds_by_mode[mode] = {name: seconds / BATCH_SIZE for name, seconds in batch_seconds.items()}
    return seconds_by_mode


def _run_worker_job(is_timed: bool) -> SecondsByMode:
    torch.set_num_threads(1)
    return time_network(all_baselines=False) if is_timed else {}


def time_network_in_worker() -> SecondsByMode:
    """The second job is empty: with only one, `run_tasks` would not start worker processes."""
    return run_tasks(_run_worker_job, [True, False], local=True)[0]


def time_sweep() -> tuple[float, float]:
    """Return the seconds for one image and model over the whole sphere: ours, and Algorithm A.1's."""
    network = SphereResNet(GRID, 21).eval()
    projection = ImageProjection(GRID)
    image_count = 12
    reference_count = 4  # Algorithm A.1 is fastest in small batches
    pixels = np.random.default_rng(0).integers(256, size=(image_count, 128, 128, 3), dtype=np.uint8)
    images = prepare_images(pixels, projection)
    labels = np.zeros(image_count, int)
    views = view_frames(*GRID.centres[[5000]].T)
    reference = build_reference_network(network)
    functions = {
        "ours": partial(score_images, [network.frozen()], projection, images, labels, views),
        "A.1": partial(
            score_images, [reference], projection, images[:reference_count], labels[:reference_count], views
        ),
    }
    seconds = measure_median_seconds(functions, 3)
    viewpoint_count = len(select_viewpoints(GRID, 1).distinct)
    return seconds["ours"] * viewpoint_count / image_count, seconds["A.1"] * len(GRID) / reference_count


def time_layer() -> tuple[float, float, bool]:
    """Return our seconds per sample, DISCO's, and whether DISCO used its compiled kernel."""
    from torch_harmonics import DiscreteContinuousConvS2, as_grid

    lattice = as_grid("equiangular", nlat=72, nlon=144)
    disco = DiscreteContinuousConvS2(lattice, lattice, 64, 64, kernel_shape=(3, 3), basis_type="harmonic")
    assert disco.weight.shape == (64, 64, 9)
    faces = ToFaces(GRID)(torch.randn(BATCH_SIZE, 64, len(GRID))).requires_grad_()
    points = torch.randn(BATCH_SIZE, 64, 72, 144, requires_grad=True)
    functions = {
        "ours": partial(run_training_step, SphereConv(GRID, 64, 64), faces),
        "DISCO": partial(run_training_step, disco, points),
    }
    seconds = measure_median_seconds(functions, 3)
    return seconds["ours"] / BATCH_SIZE, seconds["DISCO"] / BATCH_SIZE, disco.optimized_kernel


def run_benchmark() -> tuple[Metrics, str]:
    torch.set_num_threads(1)
    metrics = {}
    rows = []

    def add_row(key: str, job: str, baseline: str, seconds: float, baseline_seconds: float, unit: str = "ms") -> None:
        metrics[key] = baseline_seconds / seconds
        scale = {"ms": 1e3, "s": 1}[unit]
        durations = [f"{scale * value:,.1f} {unit}" for value in (seconds, baseline_seconds)]
        rows.append([job, baseline, *durations, f"{metrics[key]:.2f}×"])

    for mode, seconds in time_network(all_baselines=True).items():
        job = mode.capitalize()
        add_row(f"{mode}_speedup", f"{job}, float32", "Algorithm A.1", seconds["ours"], seconds["A.1"])
        add_row(f"{mode}_speed_of_flat", f"{job}, float32", "a flat CNN", seconds["ours"], seconds["flat"])
        if "bfloat16" in seconds:
            add_row(
                f"{mode}_speedup_bfloat16", f"{job}, bfloat16", "A.1 in float32", seconds["bfloat16"], seconds["A.1"]
            )
    add_row("sweep_speedup", "Sweep, one image and model", "A.1 at every viewpoint", *time_sweep(), unit="s")
    if find_spec("torch_harmonics"):
        layer_seconds, disco_seconds, is_compiled = time_layer()
        baseline = f"DISCO, {'compiled' if is_compiled else 'PyTorch'} kernel"
        add_row("layer_speedup", "One 64-channel layer", baseline, layer_seconds, disco_seconds)
    for mode, seconds in time_network_in_worker().items():
        job = f"{mode.capitalize()}, in a worker"
        add_row(f"{mode}_speedup_in_worker", job, "A.1 there too", seconds["ours"], seconds["A.1"])
    text = f"""
The grid study's network at level 5, per sample, on dense input in batches of {BATCH_SIZE} on one thread. Training is a forward and a
backward pass. Inference uses `frozen()`, as does the flat CNN. The sweep is timed on one viewpoint, and scaled.
The pipeline's workers keep freed memory, which helps Algorithm A.1 more than us: the last rows allow for that.

{format_table(["Job", "Baseline", "Ours", "Theirs", "Speed-up"], rows)}
"""
    if not has_fast_bfloat16(CPU):
        text += "\nThis processor only emulates bfloat16, so that was not timed."
    return metrics, text
