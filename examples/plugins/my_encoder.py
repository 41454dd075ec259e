"""A model plugin: an encoder of gated convolutions, between the built-in front end and decoder.

bash egs/demo/run.sh --plugin my_encoder.py --model my_encoder --train_args "--kernel-size 7"
slt translate clip.mp4 --plugin my_encoder.py --model exp/baseline/model
"""

from torch import Tensor, nn

import slt_fairseq


@slt_fairseq.register_encoder("my_encoder")
class GatedConvolutionEncoder(nn.Module):
    # --size sets the first three arguments. kernel_size becomes the option --kernel-size.
    def __init__(
        self, embed_dim: int, encoder_layers: int, dropout: float, kernel_size: int = 5
    ) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(embed_dim) for _ in range(encoder_layers))
        self.convolutions = nn.ModuleList(
            nn.Conv1d(embed_dim, 2 * embed_dim, kernel_size, padding="same")
            for _ in range(encoder_layers)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, steps: Tensor, mask: Tensor) -> Tensor:
        """Encode (B, T, embed_dim) `steps`. The (B, T) `mask` is False at padding."""
        for norm, convolution in zip(self.norms, self.convolutions, strict=True):
            inputs = norm(steps) * mask[..., None]  # padding must not affect the other steps
            steps = steps + self.dropout(nn.functional.glu(convolution(inputs.mT).mT))
        return steps
