"""The gloss recogniser: the encoder and a CTC output layer."""

from typing import Any

from torch import Tensor, nn

from slt_fairseq.models.architectures import register_architectures
from slt_fairseq.models.base import GlossLogits, SignModel
from slt_fairseq.models.config import EncoderConfig, override_config_defaults
from slt_fairseq.models.encoder import EncoderOutput
from slt_fairseq.models.input_spec import ModelInputSpec

# With a wide attention window the recogniser memorises whole sentences. With frame layers it tends
# to emit a clip's last gloss at the last step. Both degrade the sign bank's alignments.
CONFIG_DEFAULTS = {"attention_window": 1, "frame_layers": 0}


class SignRecognizer(SignModel):
    task_names = ("slt_recognition",)

    def __init__(self, cfg: EncoderConfig, spec: ModelInputSpec) -> None:
        super().__init__(cfg, spec)
        self.gloss_output = nn.Linear(cfg.embed_dim, len(spec.gloss_vocabulary))

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor,
        encoded: EncoderOutput | None = None,
        **_: Any,
    ) -> GlossLogits:
        """Map (B, T, ...) features or frames, or their `encoded` states, to gloss logits."""
        encoded = encoded or self.encoder(src_tokens, src_lengths)
        return GlossLogits(self.gloss_output(encoded.states), encoded.lengths)


class BnTin(SignRecognizer):
    """SignBT's recogniser, in which each step attends to the whole clip."""


register_architectures(
    "slt_recognizer", SignRecognizer, override_config_defaults(EncoderConfig, CONFIG_DEFAULTS)
)
register_architectures(
    "slt_bn_tin", BnTin, override_config_defaults(EncoderConfig, {"frame_layers": 0})
)
