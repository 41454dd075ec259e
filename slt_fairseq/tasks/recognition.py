"""Gloss recognition with CTC."""

import logging
from typing import Any

from fairseq.tasks import register_task
from omegaconf import DictConfig

from slt_fairseq.decoding.ctc import CtcGenerator
from slt_fairseq.errors import SltError, format_truncated_list
from slt_fairseq.tasks.base import SignTask
from slt_fairseq.tasks.config import SignTaskConfig

logger = logging.getLogger(__name__)


@register_task("slt_recognition", dataclass=SignTaskConfig)
class SignRecognitionTask(SignTask):
    target_column = "gloss"
    criterions = ("slt_ctc",)

    def check_training(self, cfg: DictConfig) -> None:
        super().check_training(cfg)
        from slt_fairseq.signs.alignment import compute_min_step_count  # loads Numba

        clips = [clip for clip in self.data.read_clips(self.cfg.train_subset) if clip.gloss]
        store, stride = self.train_store, self.train_store.stride * cfg.model.downsample
        indices = store.get_clip_indices([clip.id for clip in clips], "the manifest")
        step_counts = -(-store.n_frames[indices] // stride)
        short_ids = [
            clip.id
            for clip, step_count in zip(clips, step_counts, strict=True)
            if step_count
            < compute_min_step_count(self.target_vocabulary.encode(clip.gloss), blanks=True)
        ]
        cause = f"too short for a CTC path of their glosses at --downsample {cfg.model.downsample}"
        if len(short_ids) == len(clips):
            hint = "store more frames a second" if store.settings["kind"] == "rgb" else "lower it"
            raise SltError(f"all training clips are {cause}; {hint}")
        if short_ids:
            logger.warning(
                f"{len(short_ids)} training clips are {cause}: {format_truncated_list(short_ids)}"
            )

    def build_generator(self, models: Any, args: Any, **_: Any) -> CtcGenerator:
        if not 1 <= getattr(args, "nbest", 1) <= args.beam:
            raise SltError("--beam must be at least --nbest, and both at least 1")
        if getattr(args, "sampling", False) or getattr(args, "score_reference", False):
            raise SltError("CTC decoding has no --sampling and no --score-reference")
        return CtcGenerator(args.beam)
