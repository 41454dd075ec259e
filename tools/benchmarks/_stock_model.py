"""Our Transformer at width 512, built from fairseq's own layers."""

import re
from argparse import Namespace
from typing import Any

import torch
from fairseq.models import FairseqEncoder, FairseqEncoderDecoderModel
from fairseq.models.speech_to_text.s2t_transformer import (
    S2TTransformerEncoder,
    TransformerDecoderScriptable,
    base_architecture,
)
from fairseq.models.transformer import Embedding
from fairseq.modules import TransformerEncoderLayer
from torch import Tensor, nn

from benchmarks._phoenix import FEATURE_DIM
from slt_fairseq.models.layers import build_length_mask, compute_sinusoidal_positions

WIDTH = 512
STOCK_NAME_BY_PATTERN = {  # converts our weight names
    r"frontend\.": "",
    r"embedding": "embed_tokens",
    r"coder\.norm": "coder.layer_norm",
    r"(?<=\d\.)(self_)?norm": "self_attn_layer_norm",
    r"(?<=\d\.)(self_)?attention": "self_attn",
    r"cross_norm": "encoder_attn_layer_norm",
    r"cross_attention": "encoder_attn",
    r"query": "q_proj",
    r"(?<=attn\.)output": "out_proj",
    r"feed_forward\.0": "final_layer_norm",
    r"feed_forward\.1": "fc1",
    r"feed_forward\.3": "fc2",
}


class Positions(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.max_positions = 1024
        self.register_buffer(
            "table", compute_sinusoidal_positions(0, self.max_positions, torch.empty(WIDTH)), False
        )

    def forward(self, tokens: Tensor, incremental_state: Any = None) -> Tensor:
        return self.table[None, : tokens.size(1)]


class Encoder(FairseqEncoder):
    reorder_encoder_out = S2TTransformerEncoder.reorder_encoder_out

    def __init__(self, args: Namespace) -> None:
        super().__init__(None)
        self.projection, self.positions = nn.Linear(FEATURE_DIM, WIDTH), Positions()
        self.layers = nn.ModuleList(TransformerEncoderLayer(args) for _ in range(3))
        self.dropout, self.layer_norm = nn.Dropout(args.dropout), nn.LayerNorm(WIDTH)

    def forward(self, src_tokens: Tensor, src_lengths: Tensor) -> dict[str, list[Tensor]]:
        padding = ~build_length_mask(src_lengths, src_tokens.size(1))
        x = self.dropout(self.projection(src_tokens) + self.positions(src_tokens)).transpose(0, 1)
        for layer in self.layers:
            x = layer(x, padding)
        unused = {name: [] for name in ("encoder_embedding", "encoder_states")}
        return {"encoder_out": [self.layer_norm(x)], "encoder_padding_mask": [padding], **unused}


class StockTransformer(FairseqEncoderDecoderModel):
    @classmethod
    def build_model(cls, _: Any, task: Any) -> StockTransformer:
        # Like ours, it has no dropout inside attention or between the feed-forward products.
        args = Namespace(encoder_layers=3, decoder_layers=3, share_decoder_input_output_embed=True)
        args.attention_dropout = args.activation_dropout = 0.0
        args.max_target_positions = 1024
        base_architecture(args)
        arguments = task.target_dictionary
        decoder = TransformerDecoderScriptable(
            args, arguments, Embedding(len(arguments), WIDTH, arguments.pad())
        )
        decoder.embed_positions = Positions()
        return cls(Encoder(args), decoder)

    def copy_weights_from(self, slt_model: Any) -> None:
        weights = {"decoder.version": self.decoder.version}
        for name, weight in slt_model.named_parameters():
            for pattern, replacement in STOCK_NAME_BY_PATTERN.items():
                name = re.sub(pattern, replacement, name)
            if "key_value" in name:
                for part, half in zip(("k_proj", "v_proj"), weight.chunk(2), strict=True):
                    weights[name.replace("key_value", part)] = half
            elif "gloss_output" not in name:
                weights[name] = weight
        weights["decoder.output_projection.weight"] = weights["decoder.embed_tokens.weight"]
        standardizer = slt_model.encoder.frontend.standardizer  # folded into the first layer
        projection_weight = weights["encoder.projection.weight"] * standardizer.scale
        bias = weights["encoder.projection.bias"] - projection_weight @ standardizer.mean
        weights |= {"encoder.projection.weight": projection_weight, "encoder.projection.bias": bias}
        nn.Module.load_state_dict(self, weights)
