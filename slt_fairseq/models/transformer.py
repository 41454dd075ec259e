"""The translator: the encoder, a Transformer decoder, and a gloss output for joint CTC."""

from typing import Any

from torch import Tensor, nn

from slt_fairseq.errors import SltError
from slt_fairseq.models.architectures import register_architectures
from slt_fairseq.models.base import GlossLogits, SignModel
from slt_fairseq.models.config import SignTransformerConfig
from slt_fairseq.models.decoder import TextDecoder
from slt_fairseq.models.input_spec import ModelInputSpec
from slt_fairseq.models.layers import PackedLayout


class SignTransformer(SignModel):
    """The base class of translators. A subclass may set `encoder_class` and `decoder_class`."""

    task_names: tuple[str, ...] = ("slt_translation", "slt_glossing")
    fixed_options = (*SignModel.fixed_options, "decoder_layers")
    decoder_class: type[TextDecoder] = TextDecoder

    def __init__(self, cfg: SignTransformerConfig, spec: ModelInputSpec) -> None:
        super().__init__(cfg, spec)
        if cfg.decoder_layers < 1:
            raise SltError("--decoder-layers must be at least 1")
        self.decoder = self.decoder_class(
            len(spec.target_vocabulary),
            cfg.decoder_layers,
            cfg.embed_dim,
            cfg.ffn_embed_dim,
            cfg.attention_heads,
            cfg.dropout,
        )
        # Always present, so that joint CTC can be enabled in only one training phase.
        self.gloss_output = nn.Linear(cfg.embed_dim, len(spec.gloss_vocabulary))

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor,
        prev_output_tokens: Tensor,
        with_glosses: bool = False,
        target_positions: PackedLayout | None = None,
    ) -> tuple[Tensor, dict[str, Any]]:
        """Map (B, T, ...) input and (B * K, L) tokens to (B * K, L, symbols) logits.

        With `with_glosses`, the second result holds `GlossLogits` under "glosses". For
        `target_positions`, see `TextDecoder.forward`.
        """
        encoded = self.encoder(src_tokens, src_lengths)
        logits, _ = self.decoder(prev_output_tokens, encoded, target_positions=target_positions)
        if not with_glosses:
            return logits, {}
        return logits, {"glosses": GlossLogits(self.gloss_output(encoded.states), encoded.lengths)}

    def max_decoder_positions(self) -> int:
        return self.decoder.max_positions()


register_architectures("slt_transformer", SignTransformer, SignTransformerConfig)
