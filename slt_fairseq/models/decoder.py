"""The Transformer decoder, with its output layer tied to its embeddings."""

import math
from typing import Any, cast

from fairseq.models import FairseqIncrementalDecoder
from torch import Tensor, nn
from torch.nn import functional as F

from slt_fairseq.models.decoder_cache import DecoderCache
from slt_fairseq.models.encoder import EncoderOutput
from slt_fairseq.models.layers import (
    PADDED_LAYOUT,
    DecoderLayer,
    Dropout,
    KeysValues,
    PackedLayout,
    compute_sinusoidal_positions,
)

MIN_ROW_OCCUPANCY = 0.8  # below this fraction of non-empty rows, removing the others is faster


class TextDecoder(FairseqIncrementalDecoder):
    def __init__(
        self,
        vocabulary_size: int,
        layer_count: int,
        width: int,
        ffn_width: int,
        head_count: int,
        dropout: float,
    ) -> None:
        super().__init__(None)
        self.embedding = nn.Embedding(vocabulary_size, width)
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        self.layers = nn.ModuleList(
            DecoderLayer(width, ffn_width, head_count, dropout) for _ in range(layer_count)
        )
        self.norm = nn.LayerNorm(width)
        self.dropout = Dropout(dropout)
        self.output: nn.Module | None = None  # None ties the output layer to the embeddings

    def forward(
        self,
        prev_output_tokens: Tensor,
        encoder_out: EncoderOutput,
        incremental_state: dict[str, DecoderCache] | None = None,
        target_positions: PackedLayout | None = None,
        **_: Any,
    ) -> tuple[Tensor, None]:
        """Map (N, L) tokens to (N, L, symbols) logits; when decoding, for the last token only.

        Targets are padded on the right, where the causal mask already hides the padding. Given
        `target_positions`, the logits are (positions, symbols). N may be a multiple of the
        encoder's batch size: consecutive targets then share one encoder row.
        """
        if incremental_state is not None:
            if not incremental_state:
                incremental_state["cache"] = self.create_cache(encoder_out)
            cache = incremental_state["cache"]
            for step_tokens in prev_output_tokens[:, cache.step_count :].T:  # several for a prefix
                logits = self.decode_step(step_tokens, cache)
            return logits[:, None], None

        tokens, mask, positions = prev_output_tokens, encoder_out.mask, target_positions
        sources = self._project_encoder_output(encoder_out)
        rows_per_clip, min_row_count = len(tokens) // len(mask), MIN_ROW_OCCUPANCY * len(tokens)
        if positions and tokens.is_cpu and positions.mask[:, 0].sum() < min_row_count:
            rows = positions.mask[:, 0].nonzero()[:, 0]  # the others pad for missing paraphrases
            tokens, positions = tokens[rows], PackedLayout(positions.mask[rows])
            clips = rows // rows_per_clip
            sources = [(k.index_select(0, clips), v.index_select(0, clips)) for k, v in sources]
            mask = mask[clips]
        # A GPU computes padding faster than it removes it, unless clips have several targets.
        layout = positions if positions and (rows_per_clip > 1 or tokens.is_cpu) else PADDED_LAYOUT
        x = self.dropout(layout.pack(self.embed_tokens(tokens, 0)))
        for layer, source in zip(self.layers, sources, strict=True):
            x, _keys_values = layer(x, source, mask, layout=layout)
        if positions and layout is PADDED_LAYOUT:
            x = positions.pack(x)
        return self.compute_logits(self.norm(x)), None

    def _project_encoder_output(self, encoded: EncoderOutput) -> list[KeysValues]:
        layers = cast(list[DecoderLayer], self.layers)
        return [layer.cross_attention.project_keys_values(encoded.states) for layer in layers]

    def create_cache(self, encoded: EncoderOutput) -> DecoderCache:
        return DecoderCache(self._project_encoder_output(encoded), encoded.mask)

    def decode_step(self, tokens: Tensor, cache: DecoderCache) -> Tensor:
        """Map each beam's last token, (N,), to the (N, symbols) logits of its next token."""
        x = self.embed_tokens(tokens[:, None], cache.step_count)
        x = x.view(cache.sentence_count, -1, x.size(2))  # (sentences, beams, width)
        self_mask = cache.begin_step(x.size(1))
        for index, layer in enumerate(self.layers):
            source, past = cache.sources[index], cache.past[index]
            x, cache.past[index] = layer(x, source, cache.source_mask, past, self_mask)
        return self.compute_logits(self.norm(x.flatten(0, 1)))

    def embed_tokens(self, tokens: Tensor, first_position: int) -> Tensor:
        """Map (N, L) tokens, at the positions from `first_position` on, to (N, L, width)."""
        x = self.embedding(tokens) * math.sqrt(self.embedding.embedding_dim)
        return x + compute_sinusoidal_positions(first_position, x.size(1), x)

    def compute_logits(self, x: Tensor) -> Tensor:
        return self.output(x) if self.output else F.linear(x, self.embedding.weight)

    def reorder_incremental_state(
        self, incremental_state: dict[str, DecoderCache], new_order: Tensor
    ) -> None:
        incremental_state["cache"].reorder_beams(new_order.cpu())

    # fairseq's own version searches every submodule for state, at every step.
    reorder_incremental_state_scripting = reorder_incremental_state

    def max_positions(self) -> int:
        return 1_000_000  # sinusoids have no limit
