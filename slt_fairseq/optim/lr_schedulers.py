"""Learning rate schedules.

`slt_linear` warms up, then decays to zero at --max-update. fairseq's own decaying schedules
need their length specified twice, or fail on short runs.

`slt_plateau` lowers the rate whenever validation stalls. fairseq's `reduce_lr_on_plateau` sees only
validations at an epoch's end, has no floor, and resets its counter on resume.
"""

import logging
import math
from dataclasses import dataclass, field
from typing import Any, List  # noqa: UP035

from fairseq.dataclass import FairseqDataclass
from fairseq.optim import FairseqOptimizer
from fairseq.optim.lr_scheduler import FairseqLRScheduler, register_lr_scheduler
from omegaconf import II

from slt_fairseq.errors import SltError

logger = logging.getLogger(__name__)


@dataclass
class LinearScheduleConfig(FairseqDataclass):
    warmup_updates: int = field(
        default=-1, metadata={"help": "warm-up updates (-1: a tenth of --max-update)"}
    )
    lr: List[float] = II("optimization.lr")  # noqa: UP006  (fairseq cannot read `list[float]`)
    max_update: int = II("optimization.max_update")


@register_lr_scheduler("slt_linear", dataclass=LinearScheduleConfig)
class LinearSchedule(FairseqLRScheduler):
    def __init__(self, cfg: LinearScheduleConfig, optimizer: FairseqOptimizer) -> None:
        super().__init__(cfg, optimizer)
        if cfg.max_update < 1:
            raise SltError("--lr-scheduler slt_linear needs --max-update")
        self.peak_lr, self.total_updates = cfg.lr[0], cfg.max_update
        self.warmup_updates = cfg.max_update // 10 if cfg.warmup_updates < 0 else cfg.warmup_updates
        self.step_update(0)

    def step_update(self, num_updates: int) -> float:
        if num_updates < self.warmup_updates:
            scale = (num_updates + 1) / self.warmup_updates
        else:
            scale = (self.total_updates - num_updates) / max(
                self.total_updates - self.warmup_updates, 1
            )
        # Never 0, at which fairseq would stop at the end of an epoch.
        self.optimizer.set_lr(self.peak_lr * max(scale, 1e-6))
        return self.optimizer.get_lr()


@dataclass
class PlateauScheduleConfig(FairseqDataclass):
    lr_patience: int = field(
        default=3,
        metadata={"help": "validations with no new --best-checkpoint-metric before a decay"},
    )
    lr_shrink: float = field(default=0.5, metadata={"help": "the factor of each decay"})
    lr_floor: float = field(default=2e-6, metadata={"help": "the minimum learning rate"})
    warmup_updates: int = field(default=0, metadata={"help": "warm-up updates"})
    lr: List[float] = II("optimization.lr")  # noqa: UP006


@register_lr_scheduler("slt_plateau", dataclass=PlateauScheduleConfig)
class PlateauSchedule(FairseqLRScheduler):
    def __init__(self, cfg: PlateauScheduleConfig, optimizer: FairseqOptimizer) -> None:
        super().__init__(cfg, optimizer)
        if cfg.lr_patience < 1 or not 0 < cfg.lr_shrink < 1 or cfg.lr_floor < 0:
            raise SltError(
                "--lr-scheduler slt_plateau needs --lr-patience of at least 1, --lr-shrink "
                "between 0 and 1, and no negative --lr-floor"
            )
        self.best_cost, self.stalled_count, self.decay_count = math.inf, 0, 0
        self.step_update(0)

    def state_dict(self) -> dict[str, Any]:
        state = self.best_cost, self.stalled_count, self.decay_count
        return {**super().state_dict(), "plateau": state}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state = state_dict.get("plateau", (math.inf, 0, 0))
        self.best_cost, self.stalled_count, self.decay_count = state

    @property
    def learning_rate(self) -> float:
        peak_lr = self.cfg.lr[0]
        return max(peak_lr * self.cfg.lr_shrink**self.decay_count, min(self.cfg.lr_floor, peak_lr))

    def record_validation(self, cost: float, num_updates: int) -> None:
        """Record a validation's `cost` (lower is better). The patched training loop calls this."""
        resets_count = cost < self.best_cost or num_updates < self.cfg.warmup_updates
        self.best_cost = min(self.best_cost, cost)
        self.stalled_count = 0 if resets_count else self.stalled_count + 1
        if self.stalled_count >= self.cfg.lr_patience:
            self.stalled_count, self.decay_count = 0, self.decay_count + 1
            logger.info(
                f"validation has stalled; the learning rate is now {self.learning_rate:.3g}"
            )
        self.step_update(num_updates)

    def step_update(self, num_updates: int) -> float:
        scale = min(1, (num_updates + 1) / max(self.cfg.warmup_updates, 1))
        self.optimizer.set_lr(self.learning_rate * scale)
        return self.optimizer.get_lr()
