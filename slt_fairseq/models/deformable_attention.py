"""Signformer's local, deformable attention. Padding does not affect the other steps."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slt_fairseq.models.layers import build_length_mask

QUERY_POOL_SIZE = 7  # neighbouring queries that are averaged
BASE_OFFSETS = (-3, -2, -1, 0, 1)  # relative sampling positions, to which offsets are added


class DeformableAttention(nn.Module):
    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.salience = nn.Linear(width, 1, bias=False)
        self.offsets = nn.Linear(width, head_count * len(BASE_OFFSETS))
        self.output = nn.Linear(width, width)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Map (B, T, width) to the same shape."""
        query = self._pool_queries(self.query(x), lengths)
        keys, values = self._interpolate_keys_values(
            self.key_value(x), self._compute_sampling_positions(query, lengths)
        )
        query = query.unflatten(-1, (self.head_count, 1, -1))  # (B, T, heads, 1, head width)
        scores = (query * keys).sum(-1, keepdim=True).float() * keys.size(-1) ** -0.5
        return self.output((scores.softmax(-2).to(values.dtype) * values).sum(-2).flatten(2))

    def _pool_queries(self, query: Tensor, lengths: Tensor) -> Tensor:
        """Replace each query by a weighted mean of the unpadded queries around it."""
        step_count, radius = query.size(1), QUERY_POOL_SIZE // 2
        length_mask = build_length_mask(lengths, step_count)
        scores = self.salience(query)[..., 0].float()
        scores = scores.masked_fill(~length_mask, torch.finfo(scores.dtype).min)
        windows = F.pad(scores, (radius, radius), value=-math.inf).unfold(1, QUERY_POOL_SIZE, 1)
        weights = windows.softmax(-1).to(query.dtype)  # (B, T, QUERY_POOL_SIZE)
        padded = F.pad(query, (0, 0, radius, radius))
        terms = (
            weights[..., i, None] * padded[:, i : i + step_count] for i in range(QUERY_POOL_SIZE)
        )
        return sum(terms, torch.zeros_like(query))

    def _compute_sampling_positions(self, query: Tensor, lengths: Tensor) -> Tensor:
        """Return (B, T, heads, samples) fractional positions, modulo each clip's last index."""
        offsets = self.offsets(query).float().unflatten(-1, (self.head_count, -1))
        steps = torch.arange(query.size(1), device=query.device)[:, None, None]
        last_indices = (lengths - 1)[:, None, None, None]
        return (
            (steps + offsets.new_tensor(BASE_OFFSETS) + offsets)
            % last_indices.clamp(min=1)
            * (last_indices > 0)
        )

    def _interpolate_keys_values(self, key_value: Tensor, positions: Tensor) -> tuple[Tensor, ...]:
        """Return the keys and values at `positions`: each (B, T, heads, samples, head width)."""
        batch_size, step_count = key_value.shape[:2]
        table = key_value.view(batch_size * step_count * self.head_count, -1)
        clip_offsets = (
            torch.arange(batch_size, device=positions.device)[:, None, None, None] * step_count
        )
        head_indices = torch.arange(self.head_count, device=positions.device)[:, None]
        finite_positions = (
            positions.detach().nan_to_num()
        )  # an overflow must reach the loss, not the index
        lower, upper = (
            F.embedding((clip_offsets + step.long()) * self.head_count + head_indices, table)
            for step in (finite_positions.floor(), finite_positions.ceil())
        )
        return lower.lerp(upper, positions.frac()[..., None].to(table.dtype)).chunk(2, -1)
