"""oneDNN linear layers for CPU inference, whose weights are reordered once for its kernels.

In float32 PyTorch would call MKL, which on AMD processors is half as fast.
"""

import torch
from torch import Tensor, nn

from slt_fairseq.models.decoder import TextDecoder
from slt_fairseq.models.layers import Attention

BATCH_SIZE_HINT = 256  # for choosing the weight layout; any batch size works


class OneDnnLinear(nn.Module):
    """Multiplies in `dtype`. The result is float32, unless `keep_dtype` is set."""

    def __init__(
        self, layer: nn.Module, dtype: torch.dtype, keep_dtype: bool = False, relu: bool = False
    ) -> None:
        super().__init__()
        self.weight, self.bias = layer.get_parameter("weight"), getattr(layer, "bias", None)
        self._weight = torch.ops.mkldnn._reorder_linear_weight(
            self.weight.to(dtype), BATCH_SIZE_HINT
        )
        self._bias = None if self.bias is None else self.bias.to(dtype)
        self._keep_dtype, self._activation = keep_dtype, "relu" if relu else "none"

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self._weight.dtype)
        x = torch.ops.mkldnn._linear_pointwise(
            x, self._weight, self._bias, self._activation, [], ""
        )
        return x if self._keep_dtype else x.float()


def convert_linear_layers(module: nn.Module, dtype: torch.dtype) -> None:
    """Replace `module`'s linear layers. Residuals, norms and text logits stay in float32."""
    if isinstance(module, TextDecoder):
        module.output = OneDnnLinear(module.output or module.embedding, torch.float32)
    children = list(module.named_children())
    for (name, child), (next_name, next_child) in zip(children, [*children[1:], ("", None)]):  # noqa: B905
        if not isinstance(child, nn.Linear):
            if name != "backbone":  # third-party code may read the weights directly
                convert_linear_layers(child, dtype)
        elif isinstance(module, nn.Sequential) and isinstance(next_child, nn.ReLU):
            setattr(module, name, OneDnnLinear(child, dtype, keep_dtype=True, relu=True))
            setattr(module, next_name, nn.Identity())
        else:
            keep_dtype = isinstance(module, Attention) and child is not module.output
            setattr(module, name, OneDnnLinear(child, dtype, keep_dtype))
