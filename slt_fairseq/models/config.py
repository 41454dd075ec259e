"""The models' options."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, make_dataclass
from pathlib import Path
from typing import Any

from fairseq.dataclass import FairseqDataclass
from omegaconf import II

from slt_fairseq.errors import SltError

ENCODER_TYPES = ("transformer", "bigru", "conv")


@dataclass
class EncoderConfig(FairseqDataclass):
    embed_dim: int = field(default=512, metadata={"help": "width of all layers"})
    ffn_embed_dim: int = field(default=2048, metadata={"help": "inner feed-forward width"})
    attention_heads: int = field(default=8, metadata={"help": "heads in each attention"})
    encoder_type: str = field(
        default="transformer", metadata={"help": "the encoder's layers: transformer, bigru or conv"}
    )
    encoder_layers: int = field(default=3, metadata={"help": "number of those layers"})
    frame_layers: int = field(
        default=2, metadata={"help": "per-frame layers before the convolutions"}
    )
    downsample: int = field(
        default=4, metadata={"help": "input frames per encoder step: 1, 2, 4, 8 or 16"}
    )
    attention_window: int = field(
        default=0,
        metadata={
            "help": "restrict encoder attention to this many steps on either side (0: all), "
            "which keeps CTC alignments local"
        },
    )
    dropout: float = field(default=0.1, metadata={"help": "dropout after each block"})
    backbone: str = field(
        default="googlenet",
        metadata={"help": "for RGB: the image network: a torchvision name, timm/NAME or tiny"},
    )
    backbone_weights: str = field(
        default="imagenet",
        metadata={"help": "for RGB: its initial weights: imagenet (a download), random or a file"},
    )
    freeze_backbone: bool = field(default=False, metadata={"help": "for RGB: do not train it"})
    frame_chunk: int = field(
        default=64, metadata={"help": "for RGB: frames per forward pass of the backbone"}
    )
    checkpoint_activations: bool = field(
        default=False,
        metadata={"help": "for RGB: run each chunk twice, and keep only one chunk's activations"},
    )
    temporal_norm: str = field(
        default="batch",
        metadata={"help": "for RGB: after each temporal convolution: batch or none"},
    )
    checkpoints: Any = II("checkpoint")


@dataclass
class SignTransformerConfig(EncoderConfig):
    decoder_layers: int = field(default=3, metadata={"help": "Transformer layers in the decoder"})


# Options that determine how the weights are interpreted, so they cannot change after training.
FIXED_OPTIONS = (
    "embed_dim",
    "ffn_embed_dim",
    "attention_heads",
    "encoder_type",
    "encoder_layers",
    "frame_layers",
    "downsample",
    "backbone",
    "temporal_norm",
)
RGB_OPTIONS = ("backbone", "backbone_weights", "freeze_backbone", "temporal_norm")


def override_config_defaults[T: EncoderConfig](
    config_class: type[T], defaults: Mapping[str, Any]
) -> type[T]:
    """Return a subclass of `config_class` with these `defaults`. Unknown names are ignored."""
    overridden_fields = [
        (option.name, option.type, field(default=defaults[option.name], metadata=option.metadata))
        for option in fields(config_class)
        if option.name in defaults
    ]
    return make_dataclass(config_class.__name__, overridden_fields, bases=(config_class,))


def will_load_checkpoint(cfg: EncoderConfig) -> bool:
    """Return whether fairseq-train will load a checkpoint into the new model."""
    checkpoint_config = cfg.checkpoints
    last_path = Path(
        checkpoint_config.save_dir, f"checkpoint_last{checkpoint_config.checkpoint_suffix}.pt"
    )
    source_path = checkpoint_config.finetune_from_model or checkpoint_config.continue_once
    return (
        bool(source_path)
        or checkpoint_config.restore_file != "checkpoint_last.pt"
        or last_path.exists()
    )


def validate_encoder_config(cfg: EncoderConfig, kind: str, defaults: type[EncoderConfig]) -> None:
    """Raise for invalid options. `kind` is the feature kind of the model's input."""
    for name in RGB_OPTIONS:
        if kind != "rgb" and getattr(cfg, name) != getattr(defaults, name):
            raise SltError(f"--{name.replace('_', '-')} is for RGB frames, not for {kind} input")
    if cfg.temporal_norm not in ("batch", "none"):
        raise SltError("--temporal-norm must be batch or none")
    if cfg.frame_chunk < 1:
        raise SltError("--frame-chunk must be at least 1")
    if cfg.downsample not in (1, 2, 4, 8, 16):
        raise SltError(f"--downsample is {cfg.downsample}; it must be 1, 2, 4, 8 or 16")
    if cfg.encoder_type not in ENCODER_TYPES:
        raise SltError(f"--encoder-type must be one of {', '.join(ENCODER_TYPES)}")
    if min(cfg.embed_dim, cfg.ffn_embed_dim, cfg.attention_heads) < 1:
        raise SltError("--embed-dim, --ffn-embed-dim and --attention-heads must be positive")
    if cfg.embed_dim % 2 or cfg.embed_dim % cfg.attention_heads:
        raise SltError(
            f"--embed-dim {cfg.embed_dim} must be even and a multiple of "
            f"--attention-heads {cfg.attention_heads}"
        )
    if not 0 <= cfg.dropout < 1:
        raise SltError("--dropout must be at least 0 and below 1")
    if min(cfg.attention_window, cfg.encoder_layers, cfg.frame_layers) < 0:
        raise SltError("--attention-window and the numbers of layers cannot be negative")
