"""The memory that BN-TIN's front end needs in training, measured on the CPU.

Usage: python tools/experiments/video_memory.py [--backbone NAME] [--step]
"""

import argparse
import resource
from dataclasses import replace

import torch

from slt_fairseq.models.config import EncoderConfig
from slt_fairseq.models.video_frontend import VideoFrontend

SIZE, CLIPS, FRAMES = 256, 2, 475  # the paper's batch, of PHOENIX-2014T's longest clip


def create_batch(clip_count: int, frame_count: int) -> tuple[torch.Tensor, torch.Tensor]:
    pixels = torch.randint(256, (clip_count, frame_count, SIZE, SIZE, 3), dtype=torch.uint8)
    return pixels, torch.full((clip_count,), frame_count)


def measure_saved_bytes(frontend: VideoFrontend, frame_count: int, bf16: bool) -> int:
    """Return the size of the tensors that the forward pass saves for the backward pass."""
    storages = {}

    def record_storage(tensor: torch.Tensor) -> torch.Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    hooks = torch.autograd.graph.saved_tensors_hooks(record_storage, lambda tensor: tensor)
    with hooks, torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        frontend(*create_batch(1, frame_count))
    return sum(storage.nbytes() for storage in storages.values())


def measure_bytes_per_frame(cfg: EncoderConfig, bf16: bool) -> float:
    frontend = VideoFrontend(cfg, {"size": SIZE})
    # The difference between two lengths excludes the weights.
    return (measure_saved_bytes(frontend, 16, bf16) - measure_saved_bytes(frontend, 8, bf16)) / 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default=EncoderConfig.backbone)
    parser.add_argument(
        "--step", action="store_true", help="also run the batch, checkpointed and in fp32 (minutes)"
    )
    args = parser.parse_args()
    plain = EncoderConfig(backbone=args.backbone)
    checkpointed = replace(plain, checkpoint_activations=True)
    for precision in ("fp32", "bf16"):
        plain_bytes, checkpointed_bytes = (
            measure_bytes_per_frame(cfg, precision == "bf16") for cfg in (plain, checkpointed)
        )
        for name, frame_bytes, recomputed_frames in (
            ("plain", plain_bytes, 0),
            ("checkpointed", checkpointed_bytes, plain.frame_chunk),
        ):
            total = CLIPS * FRAMES * frame_bytes + recomputed_frames * plain_bytes
            print(
                f"{precision} {name}: {frame_bytes / 1e6:.2f} MB a frame, "
                f"{total / 1e9:.1f} GB for {CLIPS} clips of {FRAMES} frames"
            )
    if args.step:
        frontend = VideoFrontend(checkpointed, {"size": SIZE})
        frontend(*create_batch(CLIPS, FRAMES))[0].sum().backward()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux counts in KiB
        print(f"peak resident memory of the process: {peak / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
