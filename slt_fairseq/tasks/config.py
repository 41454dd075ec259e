"""The options that all tasks share."""

from argparse import SUPPRESS
from dataclasses import dataclass, field

from fairseq.dataclass import FairseqDataclass
from omegaconf import II, MISSING

from slt_fairseq.corpus.data_directory import CONFIG_FILE


@dataclass
class SignTaskConfig(FairseqDataclass):
    data: str = field(default=MISSING, metadata={"help": "data directory, from slt prepare"})
    config_yaml: str = field(
        default=CONFIG_FILE, metadata={"help": "the data directory's configuration file"}
    )
    init_model: str = field(
        default="", metadata={"help": "start from the weights of this packed model"}
    )
    max_frames: int = field(
        default=3000,
        metadata={"help": "subsample longer training samples to this many frames"},
    )
    speed_jitter: float = field(
        default=0.0,
        metadata={"help": "scale each training sample's speed by a random factor within 1 ± this"},
    )
    frame_drop: float = field(
        default=0.0, metadata={"help": "probability of dropping a training frame or gloss"}
    )
    frame_repeat: float = field(
        default=0.0, metadata={"help": "probability of repeating a training frame"}
    )
    no_frame_shift: bool = field(
        default=False,
        metadata={"help": "for RGB: train on the frames' centre, not on a random crop per sample"},
    )
    frame_affine: float = field(
        default=0.0,
        metadata={
            "help": "for RGB: probability of each of rotating, rescaling and shifting a training "
            "sample (GFSLT-VLP: 0.5)"
        },
    )
    pose_affine: float = field(
        default=0.1,
        metadata={
            "help": "for poses: a training sample's maximum rotation (radians), shear, "
            "stretch and shift (shoulder widths)"
        },
    )
    pose_mirror: float = field(
        default=0.0, metadata={"help": "for poses: probability of swapping left and right"}
    )
    precision: str = field(
        default="auto",
        metadata={
            "help": "of matrix products in training and in CPU decoding: fp32, bf16, or auto "
            "for bf16 if the hardware supports it and the model is wide enough to benefit"
        },
    )
    # Each epoch has its own loader, and stopping its persistent workers takes seconds.
    persistent_workers: bool = field(default=False, metadata={"help": SUPPRESS})
    seed: int = II("common.seed")
    train_subset: str = II("dataset.train_subset")
