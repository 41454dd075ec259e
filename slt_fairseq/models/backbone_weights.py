"""A backbone's initial weights: downloaded, or read from a file."""

import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from slt_fairseq.errors import SltError, format_truncated_list
from slt_fairseq.models.image_networks import TIMM_PREFIX, build_image_network

TIMEOUT_SECONDS = 15  # torchvision sets none, and would block indefinitely behind a firewall


def download_weights(name: str) -> dict[str, Tensor]:
    """Return the network's ImageNet weights, through its library's cache."""
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT_SECONDS)
    try:
        if name.startswith(TIMM_PREFIX):
            _check_hub_connection(name)
        return build_image_network(name, pretrained=True).module.state_dict()
    except Exception as error:  # each library, and each HTTP client, has errors of its own
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise SltError(
            f"cannot get the ImageNet weights of {name} ({cause}); download them elsewhere and "
            "give --backbone-weights FILE, or --backbone-weights random"
        ) from None
    finally:
        socket.setdefaulttimeout(timeout)


def _check_hub_connection(name: str) -> None:
    """Send one request for an uncached model, since a download would retry for minutes."""
    import huggingface_hub as hub
    import timm

    config = timm.get_pretrained_cfg(name.removeprefix(TIMM_PREFIX))
    repository = (getattr(config, "hf_hub_id", None) or "").partition("@")[0]
    cache_directory = Path(hub.constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
    if repository and not cache_directory.exists():
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, "config.json"), timeout=TIMEOUT_SECONDS)


def read_weights(path: Path) -> dict[str, Tensor]:
    """Return the state dict in a weights file or training checkpoint, without running code."""
    from safetensors.torch import load_file

    if not path.is_file():
        raise SltError(f"--backbone-weights {path} is not imagenet, random or an existing file")
    try:
        if path.suffix == ".safetensors":
            state: Any = load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
        state = state.get("state_dict", state.get("model", state))
        return {name.removeprefix("module."): weight.detach() for name, weight in state.items()}
    except Exception:  # an untrusted file can raise any exception
        raise SltError(
            f"--backbone-weights {path} is damaged, or is neither a .safetensors file nor a "
            "PyTorch file of plain tensors"
        ) from None


def find_state_dict_mismatch(module: nn.Module, weights: Mapping[str, Tensor]) -> str | None:
    """Describe why `weights` cannot be loaded into `module`, or return None."""
    expected = module.state_dict()
    required_names = [name for name in expected if not name.endswith("num_batches_tracked")]
    mismatches = {
        "it lacks": [name for name in required_names if name not in weights],
        "it also has": [name for name in weights if name not in expected],
        "it has other shapes for": [
            name
            for name in required_names
            if weights.get(name, expected[name]).shape != expected[name].shape
        ],
        "it has NaN or infinity in": [
            name for name, weight in weights.items() if not weight.isfinite().all()
        ],
    }
    return next(
        (
            f"{description} {format_truncated_list(names)}"
            for description, names in mismatches.items()
            if names
        ),
        None,
    )
