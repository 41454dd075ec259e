"""The models' layers, batch first. Padding never affects the other steps."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import rnn

KeysValues = tuple[Tensor, Tensor]  # each (B, heads, T, width / heads)
MAX_UNFUSED_ATTENTION_LENGTH = 1024  # above this, the full score matrix takes too much memory


def compute_sinusoidal_positions(first_position: int, count: int, like: Tensor) -> Tensor:
    """Return (count, width) encodings from `first_position` on, matching the tensor `like`."""
    half_width = like.size(-1) // 2
    frequencies = torch.exp(
        torch.arange(half_width, device=like.device) * (-math.log(10_000) / half_width)
    )
    angles = (
        torch.arange(first_position, first_position + count, device=like.device)[:, None]
        * frequencies
    )
    return torch.cat([angles.sin(), angles.cos()], 1).to(like.dtype)


def build_length_mask(lengths: Tensor, size: int) -> Tensor:
    """Return a (B, size) mask that is False at padding."""
    return torch.arange(size, device=lengths.device) < lengths[:, None]


class Dropout(nn.Dropout):
    """On the CPU, draws its mask from NumPy's raw random bits, which is much faster."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not 0 < self.p < 1 or x.device.type != "cpu":
            return super().forward(x)
        random_bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(x.numel() // 4 + 1)
        keep_mask = random_bits.view(np.uint16)[: x.numel()] >= round(self.p * 2**16)
        mask = torch.from_numpy(keep_mask.view(np.uint8)).view(x.shape).to(x.dtype)
        return x * mask.mul_(1 / (1 - self.p))


class TimeStepBatchNorm(nn.BatchNorm1d):
    """Batch norm over (N, width) steps. If N is 1, it uses the running statistics."""

    def forward(self, steps: Tensor) -> Tensor:
        if len(steps) > 1:
            return super().forward(steps)
        statistics = self.running_mean, self.running_var
        return F.batch_norm(steps, *statistics, self.weight, self.bias, eps=self.eps)


class TemporalBlock(nn.Module):
    """Convolution, layer norm and ReLU. Each output step is centred on its `stride` inputs."""

    def __init__(self, dim: int, width: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.kernel_size = stride + 4
        self.convolution = nn.Linear(self.kernel_size * dim, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Map (B, T, dim) to (B, ceil(T / stride), width). Padding is zeroed first."""
        x = x * build_length_mask(lengths, x.size(1))[..., None].to(x.dtype)
        x = F.pad(x, (0, 0, 2, 2 + -x.size(1) % self.stride))
        step_count = (x.size(1) - 4) // self.stride
        # Concatenating each window's frames makes the convolution one matrix product.
        groups = x.view(len(x), -1, self.stride * x.size(2))
        windows = torch.cat(
            [groups[:, i : i + step_count] for i in range(self.kernel_size // self.stride)], 2
        )
        return F.relu(self.norm(self.convolution(windows))), -(-lengths // self.stride)


class BatchLayout:
    """The layout of a batch's steps outside attention. This class leaves them padded."""

    def pack(self, x: Tensor) -> Tensor:
        return x

    def unpack(self, x: Tensor) -> Tensor:
        return x


class PackedLayout(BatchLayout):
    """Stores only the steps in an (N, L) `mask`, as (steps, width), to skip the padding."""

    def __init__(self, mask: Tensor, step_count: int | None = None) -> None:
        """Passing the number of True entries as `step_count` avoids a GPU synchronisation."""
        self.mask, flat_mask = mask, mask.flatten()
        if step_count is None or flat_mask.is_cpu:
            self.indices = flat_mask.nonzero()[:, 0]
        else:
            self.indices = flat_mask.byte().argsort(descending=True, stable=True)[:step_count]

    def pack(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1).index_select(0, self.indices)

    def unpack(self, x: Tensor) -> Tensor:
        padded = x.new_zeros(self.mask.numel(), x.size(1)).index_copy_(0, self.indices, x)
        return padded.unflatten(0, self.mask.shape)


PADDED_LAYOUT = BatchLayout()


class Attention(nn.Module):
    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)

    def project_keys_values(
        self, source: Tensor, layout: BatchLayout = PADDED_LAYOUT
    ) -> KeysValues:
        """Return the keys and values of a (B, T, width) source."""
        keys_values = layout.unpack(self.key_value(source)).unflatten(-1, (2, self.head_count, -1))
        keys, values = keys_values.unbind(2)
        return keys.transpose(1, 2), values.transpose(1, 2)

    def forward(
        self,
        x: Tensor,
        source: KeysValues,
        mask: Tensor | None = None,
        causal: bool = False,
        layout: BatchLayout = PADDED_LAYOUT,
    ) -> Tensor:
        """Attend from (N, L, width) to a source of B rows.

        N may be a multiple of B: each N / B consecutive rows, such as a clip's beams or targets,
        then share one source row without a copy.
        """
        source_count, _, _, head_width = source[0].shape
        x = layout.unpack(self.query(x))
        query = x.view(source_count, -1, self.head_count, head_width).transpose(1, 2)
        # The CPU's fused kernel is slow in bfloat16, at the lengths of sentences.
        use_unfused = (
            query.is_cpu
            and query.dtype == torch.bfloat16
            and source[0].size(2) <= MAX_UNFUSED_ATTENTION_LENGTH
        )
        attend = _compute_unfused_attention if use_unfused else F.scaled_dot_product_attention
        attended = attend(query, *source, attn_mask=mask, is_causal=causal)
        return self.output(layout.pack(attended.transpose(1, 2).reshape(x.shape)))


def _compute_unfused_attention(
    query: Tensor, keys: Tensor, values: Tensor, attn_mask: Tensor | None, is_causal: bool
) -> Tensor:
    scores = (query * query.size(-1) ** -0.5) @ keys.contiguous().mT
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None:
        scores += torch.where(attn_mask, 0, -math.inf).to(scores.dtype)
    return scores.softmax(-1) @ values


def build_feed_forward(width: int, ffn_width: int) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(width),
        nn.Linear(width, ffn_width),
        nn.ReLU(inplace=True),
        nn.Linear(ffn_width, width),
    )


class EncoderLayer(nn.Module):
    def __init__(self, width: int, ffn_width: int, head_count: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = Attention(width, head_count)
        self.feed_forward = build_feed_forward(width, ffn_width)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor, layout: BatchLayout = PADDED_LAYOUT) -> Tensor:
        """Map (B, T, width) to the same shape. `mask` broadcasts to (B, heads, T, T)."""
        normed = self.norm(x)
        keys_values = self.attention.project_keys_values(normed, layout)
        x = x + self.dropout(self.attention(normed, keys_values, mask, layout=layout))
        return x + self.dropout(self.feed_forward(x))


class RecurrentLayer(nn.Module):
    """A bidirectional GRU with a residual connection."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.gru = nn.GRU(width, width // 2, batch_first=True, bidirectional=True)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Map (B, T, width) to the same shape."""
        # On a GPU, autocast would run it in float16 even under bfloat16, with no loss scaling.
        with torch.autocast(x.device.type, enabled=False):
            normed = self.norm(x.to(self.norm.weight.dtype))
            packed = rnn.pack_padded_sequence(normed, lengths.cpu(), True, enforce_sorted=False)
            states, _ = rnn.pad_packed_sequence(self.gru(packed)[0], True, total_length=x.size(1))
        return x + self.dropout(states)


class ConvolutionLayer(nn.Module):
    """A convolution over five steps with a residual connection."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.block = TemporalBlock(width, width, 1)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Map (B, T, width) to the same shape."""
        return x + self.dropout(self.block(x, lengths)[0])


class DecoderLayer(nn.Module):
    def __init__(self, width: int, ffn_width: int, head_count: int, dropout: float) -> None:
        super().__init__()
        self.self_norm = nn.LayerNorm(width)
        self.self_attention = Attention(width, head_count)
        self.cross_norm = nn.LayerNorm(width)
        self.cross_attention = Attention(width, head_count)
        self.feed_forward = build_feed_forward(width, ffn_width)
        self.dropout = Dropout(dropout)

    def forward(
        self,
        x: Tensor,
        source: KeysValues,
        source_mask: Tensor,
        past: KeysValues | None = None,
        self_mask: Tensor | None = None,
        layout: BatchLayout = PADDED_LAYOUT,
    ) -> tuple[Tensor, KeysValues]:
        """Map (N, L, width) to the same shape, and return all self-attention keys and values.

        Self-attention is causal, unless `self_mask` selects among the `past` and current steps.
        """
        normed = self.self_norm(x)
        keys_values = self.self_attention.project_keys_values(normed, layout)
        if past is not None:
            keys_values = (
                torch.cat([past[0], keys_values[0]], 2),
                torch.cat([past[1], keys_values[1]], 2),
            )
        x = x + self.dropout(
            self.self_attention(normed, keys_values, self_mask, self_mask is None, layout)
        )
        normed = self.cross_norm(x)
        x = x + self.dropout(self.cross_attention(normed, source, source_mask, layout=layout))
        return x + self.dropout(self.feed_forward(x)), keys_values
