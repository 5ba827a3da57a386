"""Device selection, deterministic GPU arithmetic and mixed precision."""

import multiprocessing
import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.utils.deterministic
from torch import nn

from icoterra.errors import InputError, print_warning
from icoterra.training.config import Device, Precision

Network = TypeVar("Network", bound=nn.Module)
_NVIDIA_DRIVER_DIRECTORY = Path("/proc/driver/nvidia")
_CPU_INFO_PATH = Path("/proc/cpuinfo")
_BFLOAT16_CPU_FLAGS = ("avx512_bf16", "amx_bf16", "bf16")
_CUBLAS_WORKSPACE_VARIABLE = "CUBLAS_WORKSPACE_CONFIG"


def resolve_device(device: Device) -> torch.device:
    """Return the torch device for the setting `device`.

    "auto" is CUDA if PyTorch can use it, and otherwise the CPU. It never selects "mps", which lacks float64 and some
    operators.
    """
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if device not in ("cpu", "cuda", "mps"):
        raise InputError(f"device must be one of auto, cpu, cuda, mps; got {device!r}.")
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError(f"device is 'cuda', but {_explain_missing_cuda()}. Set device to cpu or auto.")
    if device == "mps" and not torch.backends.mps.is_available():
        raise InputError("device is 'mps', but PyTorch finds no Apple GPU. Set device to cpu or auto.")
    return torch.device(device)


def log_device(device: Device, gpu_count: int = 1) -> None:
    """Print what the setting `device` resolves to, once, unless it is "cpu" or this is a worker process.

    `gpu_count` is the number of CUDA GPUs in use.
    """
    if device != "cpu" and multiprocessing.parent_process() is None:
        _print_once(f"Device: {_describe_device(device, gpu_count)}.")


@cache
def _print_once(message: str) -> None:
    print_warning(message)


def _describe_device(device: Device, gpu_count: int) -> str:
    device_type = resolve_device(device).type
    if device_type == "cuda":
        return f"cuda ({gpu_count} x {torch.cuda.get_device_name()})"
    if device_type == "cpu" and (_NVIDIA_DRIVER_DIRECTORY.exists() or shutil.which("nvidia-smi")):
        return f"cpu. An NVIDIA driver is installed, but {_explain_missing_cuda()}"
    if device_type == "cpu" and torch.backends.mps.is_available():
        return "cpu. Set device to mps to use the Apple GPU"
    return device_type


def _explain_missing_cuda() -> str:
    if not torch.backends.cuda.is_built():
        return f"PyTorch {torch.__version__} was built without CUDA"
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible_devices is not None:
        return f"PyTorch finds no GPU with CUDA_VISIBLE_DEVICES={visible_devices!r}"
    return f"PyTorch finds no GPU with a driver for CUDA {torch.version.cuda}"


def list_visible_gpus() -> list[str]:
    """Return, for each GPU that PyTorch can use, the value of CUDA_VISIBLE_DEVICES that selects only that GPU."""
    gpu_count = torch.cuda.device_count()
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible_devices is None:
        return [str(index) for index in range(gpu_count)]
    # CUDA ignores the entries from the first invalid one onwards.
    return [identifier.strip() for identifier in visible_devices.split(",")[:gpu_count]]


def move_to_device(network: Network, device: torch.device) -> Network:
    """Move `network` to `device` in place. On "mps", which has no float64, it is cast to float32 first."""
    if device.type == "mps":
        network.float()
    return network.to(device)


@contextmanager
def enable_determinism(device: torch.device) -> Iterator[None]:
    """On a CUDA `device`, use deterministic algorithms and full float32 precision in the block.

    By default CUDA sums in any order, and convolves float32 with the 10-bit mantissa of TF32. All settings are
    restored on exit. On other devices this does nothing.
    """
    with ExitStack() as stack:
        if device.type == "cuda":
            _select_deterministic_algorithms(stack)
            _disable_tf32(stack)
        yield


def _select_deterministic_algorithms(stack: ExitStack) -> None:
    if not torch.are_deterministic_algorithms_enabled():
        was_warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
        stack.callback(torch.use_deterministic_algorithms, False, warn_only=was_warn_only)
        torch.use_deterministic_algorithms(True, warn_only=True)  # a user's layer may have no deterministic form
        # This debugging aid would launch an extra kernel for every allocation.
        _override_attribute(stack, torch.utils.deterministic, "fill_uninitialized_memory", False)
    _override_attribute(stack, torch.backends.cudnn, "deterministic", True)
    _override_attribute(stack, torch.backends.cudnn, "benchmark", False)
    if _CUBLAS_WORKSPACE_VARIABLE not in os.environ:
        stack.callback(os.environ.pop, _CUBLAS_WORKSPACE_VARIABLE, None)
        os.environ[_CUBLAS_WORKSPACE_VARIABLE] = ":4096:8"  # a value for which cuBLAS guarantees reproducibility


def _disable_tf32(stack: ExitStack) -> None:
    """Use only `fp32_precision`: reading the older `allow_tf32` flags raises once a user has set it.

    The settings form a tree, in which "none" inherits, and a getter returns the inherited value. Only operators that
    override their parent are changed, so that inheritance still works afterwards.
    """
    backends: Any = torch.backends
    cuda_precision = backends.cudnn.fp32_precision  # the parent of all CUDA operators, including matrix products
    is_inherited = cuda_precision == backends.fp32_precision
    stack.callback(setattr, backends.cudnn, "fp32_precision", "none" if is_inherited else cuda_precision)
    backends.cudnn.fp32_precision = "ieee"
    for operator in (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn):
        if operator.fp32_precision != "ieee":
            _override_attribute(stack, operator, "fp32_precision", "ieee")


def _override_attribute(stack: ExitStack, target: object, name: str, value: object) -> None:
    """Set the attribute `name` of `target` to `value` until `stack` closes."""
    stack.callback(setattr, target, name, getattr(target, name))
    setattr(target, name, value)


def enable_autocast(device: torch.device, precision: Precision) -> AbstractContextManager[Any]:
    """Return a context in which operators on `device` use mixed precision if `precision` is "bfloat16"."""
    if device.type == "meta":  # torch.autocast rejects it
        return nullcontext()
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16")


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return False if `device` is known to emulate bfloat16, which is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu":
        return True
    if hasattr(torch.cpu, "get_capabilities"):  # only in recent versions of PyTorch
        capabilities = torch.cpu.get_capabilities()
        return any(capabilities.get(flag) for flag in _BFLOAT16_CPU_FLAGS)
    return not _CPU_INFO_PATH.exists() or not set(_CPU_INFO_PATH.read_text().split()).isdisjoint(_BFLOAT16_CPU_FLAGS)
