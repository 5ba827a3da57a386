"""Pretrained weights from the Hugging Face Hub."""

from pathlib import Path

from icoterra.errors import InputError


def download_hub_weights(name: str) -> Path:
    """Download `model.safetensors` of the repository `name`, and return its path in the Hub client's cache."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, "model.safetensors"))
    except Exception as error:  # the client's errors share no base class
        raise InputError(f"Cannot get model.safetensors of {name} from Hugging Face: {type(error).__name__}.") from None
