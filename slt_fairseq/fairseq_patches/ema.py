"""`--store-ema` for models with batch norms, and after pre-training."""

from typing import Any

from fairseq.dataclass.configs import EMAConfig
from fairseq.models.ema import EMA
from torch import Tensor, nn


class ExponentialMovingAverage(EMA):
    def __init__(self, model: nn.Module, config: EMAConfig, device: Any) -> None:
        """fairseq would average a batch norm's counter too, and fail on its integer type."""
        weights = model.state_dict()
        integer_keys = {key for key, weight in weights.items() if not weight.is_floating_point()}
        super().__init__(model, config, device, skip_keys=integer_keys)

    def build_fp32_params(self, state_dict: dict[str, Tensor] | None = None) -> None:
        """fairseq would keep weights that the model no longer has, such as a text encoder's."""
        super().build_fp32_params(state_dict)
        model_keys = self.model.state_dict().keys()
        self.fp32_params: dict[str, Tensor] = {
            key: weight for key, weight in self.fp32_params.items() if key in model_keys
        }
