"""The base class of the recogniser and the translator."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import torch
from fairseq.models import MODEL_REGISTRY, BaseFairseqModel
from torch import Tensor

from slt_fairseq.errors import SltError
from slt_fairseq.models.config import FIXED_OPTIONS, EncoderConfig
from slt_fairseq.models.decoder import TextDecoder
from slt_fairseq.models.encoder import SignEncoder
from slt_fairseq.models.input_spec import ModelInputSpec
from slt_fairseq.models.onednn_linear import convert_linear_layers
from slt_fairseq.models.precision import (
    MIN_BF16_DECODING_WIDTH,
    MIN_BF16_TRAINING_WIDTH,
    select_matmul_dtype,
)
from slt_fairseq.models.registry import ARCHITECTURES, find_architecture_plugin


class GlossLogits(NamedTuple):
    logits: Tensor  # (B, T, glosses), with the CTC blank at 0
    lengths: Tensor  # (B,)


class SignModel(BaseFairseqModel):
    """A model that encodes its input with a `SignEncoder`."""

    task_names: tuple[str, ...]
    fixed_options: tuple[str, ...] = FIXED_OPTIONS
    encoder_class = SignEncoder

    def __init__(self, cfg: EncoderConfig, spec: ModelInputSpec) -> None:
        super().__init__()
        self.cfg = cfg
        self.num_updates = 0
        self.precision = "auto"  # the value of --precision
        self.encoder = self.encoder_class(cfg, spec.feature_settings)

    @classmethod
    def build_model(cls, cfg: EncoderConfig, task: object) -> Self:
        """Reject fairseq's own tasks. A `SignTask` calls the constructor instead."""
        raise SltError(f"the model {cfg._name} needs --task {cls.task_names[0]}")

    def set_num_updates(self, num_updates: int) -> None:
        self.num_updates = num_updates  # no submodule needs it, so skip fairseq's traversal

    def get_matmul_dtype(self, min_bf16_width: int = MIN_BF16_TRAINING_WIDTH) -> torch.dtype:
        """Return the dtype of matrix products for `precision` on the model's device."""
        is_wide = self.cfg.embed_dim >= min_bf16_width
        return select_matmul_dtype(self.precision, next(self.parameters()), is_wide)

    def prepare_for_inference_(self, cfg: object = None) -> None:
        """Irreversibly convert the linear layers for speed. Call it after moving to the device."""
        self.eval().requires_grad_(False)
        weight, decoder = next(self.parameters()), getattr(self, "decoder", None)
        if weight.is_cpu and weight.dtype == torch.float32 and torch.backends.mkldnn.is_available():
            # A recogniser stays in float32, since later stages read its stored output.
            allows_bf16 = decoder is not None and torch.ops.mkldnn._is_mkldnn_bf16_supported()
            dtype = self.get_matmul_dtype(MIN_BF16_DECODING_WIDTH) if allows_bf16 else torch.float32
            # A plugin's modules may depend on the types of their layers.
            if not find_architecture_plugin(self.cfg._name):
                convert_linear_layers(self, dtype)
            elif type(decoder) is TextDecoder:
                convert_linear_layers(decoder, dtype)

    def check_saved_config(self, saved: Mapping[str, Any], source: str) -> None:
        """Raise unless weights that were trained with the config `saved` suit this model."""
        saved_encoder_class = getattr(MODEL_REGISTRY.get(saved["_name"]), "encoder_class", None)
        if saved_encoder_class is not self.encoder_class:
            raise SltError(f"{source} has --arch {saved['_name']}, not {self.cfg._name}")
        for name in (*self.fixed_options, *ARCHITECTURES.get(self.cfg._name, ())):
            if saved.get(name) != self.cfg[name]:
                raise SltError(
                    f"{source} has --{name.replace('_', '-')} {saved.get(name)}, "
                    f"not {self.cfg[name]}; repeat its --arch {saved['_name']} and size options"
                )
