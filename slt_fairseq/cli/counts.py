"""Formats the counts that a filtering command prints."""

from collections.abc import Mapping
from typing import Any


def format_filter_counts(summary: Mapping[str, Any], item_name: str) -> str:
    """Format a `summary` with the counts `read`, `kept`, and `dropped` by reason."""
    dropped = ", ".join(
        f"{count:,} {reason}" for reason, count in summary["dropped"].items() if count
    )
    kept = f"kept {summary['kept']:,} of {summary['read']:,} {item_name}"
    return f"{kept}; dropped {dropped}" if dropped else kept
