import os

import pytest
import torch
from torch import backends, nn

from icoterra import InputError
from icoterra.training import hardware
from icoterra.training.hardware import enable_determinism, has_fast_bfloat16, log_device, resolve_device

CUDA_OPERATORS = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]


@pytest.fixture
def no_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(hardware, "_NVIDIA_DRIVER_DIRECTORY", tmp_path / "nvidia")
    monkeypatch.setenv("PATH", str(tmp_path))
    hardware._print_once.cache_clear()


def read_settings():
    return {
        "precision": [level.fp32_precision for level in (backends, backends.cudnn, *CUDA_OPERATORS)],
        "mode": torch.get_deterministic_debug_mode(),
        "cudnn": (backends.cudnn.deterministic, backends.cudnn.benchmark),
        "workspace": os.environ.get("CUBLAS_WORKSPACE_CONFIG"),
        "fill": torch.utils.deterministic.fill_uninitialized_memory,
    }


@pytest.mark.parametrize("user_level", [None, backends, backends.cuda.matmul], ids=["default", "global", "matmul"])
def test_determinism_disables_tf32_and_restores_settings(monkeypatch, request, user_level):
    monkeypatch.delenv("CUBLAS_WORKSPACE_CONFIG", raising=False)
    monkeypatch.setattr(backends.cudnn, "benchmark", True)
    if user_level:
        request.addfinalizer(lambda: setattr(user_level, "fp32_precision", "none"))  # monkeypatch cannot undo this
        user_level.fp32_precision = "tf32"
    original_settings = read_settings()
    with pytest.raises(KeyboardInterrupt), enable_determinism(torch.device("cuda")):
        settings = read_settings()
        raise KeyboardInterrupt
    assert settings["precision"][2:] == ["ieee"] * 3
    assert (settings["mode"], settings["cudnn"], settings["workspace"]) == (1, (True, False), ":4096:8")
    assert read_settings() == original_settings
    if user_level is backends:  # matrix products still inherit the global setting
        backends.fp32_precision = "ieee"
        assert backends.cuda.matmul.fp32_precision == "ieee"


def test_determinism_keeps_strict_mode():
    torch.set_deterministic_debug_mode("error")
    try:
        with enable_determinism(torch.device("cuda")):
            assert torch.get_deterministic_debug_mode() == 2
        assert torch.get_deterministic_debug_mode() == 2
    finally:
        torch.set_deterministic_debug_mode("default")


@pytest.mark.parametrize("device", ["cuda", "mps", "gpu"])
def test_unavailable_device_is_rejected(no_gpu, device):
    with pytest.raises(InputError, match=f"device .*'{device}'"):
        resolve_device(device)


def test_device_is_logged_once_unless_set_to_cpu(no_gpu, capsys):
    log_device("cpu")
    assert capsys.readouterr().err == ""
    log_device("auto")
    log_device("auto")
    assert capsys.readouterr().err == "Device: cpu.\n"


@pytest.mark.parametrize(("has_cuda_build", "reason"), [(False, "without CUDA"), (True, "CUDA_VISIBLE_DEVICES='-1'")])
def test_auto_reports_unusable_gpu(no_gpu, monkeypatch, tmp_path, capsys, has_cuda_build, reason):
    (tmp_path / "nvidia").mkdir()
    monkeypatch.setattr(backends.cuda, "is_built", lambda: has_cuda_build)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    log_device("auto")
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Device: cpu. An NVIDIA driver is installed")
    assert reason in line


def test_mps_is_used_only_on_request_and_without_float64(no_gpu, monkeypatch, capsys):
    monkeypatch.setattr(backends.mps, "is_available", lambda: True)
    assert [resolve_device(device).type for device in ("auto", "mps")] == ["cpu", "mps"]
    log_device("auto")
    assert "Set device to mps" in capsys.readouterr().err
    monkeypatch.setattr(nn.Module, "to", lambda network, device: network)
    assert hardware.move_to_device(nn.Linear(1, 1).double(), torch.device("mps")).weight.dtype == torch.float32


@pytest.mark.parametrize(("flags", "expected"), [("avx2 avx512_bf16", True), ("avx2 avx512f", False)])
def test_bfloat16_support_is_read_from_cpuinfo_in_older_pytorch(monkeypatch, tmp_path, flags, expected):
    monkeypatch.delattr(torch.cpu, "get_capabilities", raising=False)
    (tmp_path / "cpuinfo").write_text(f"flags\t: {flags}\n")
    monkeypatch.setattr(hardware, "_CPU_INFO_PATH", tmp_path / "cpuinfo")
    assert has_fast_bfloat16(torch.device("cpu")) == expected
