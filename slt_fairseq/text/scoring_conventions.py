"""Corpus-specific rewrites of hypotheses and references, which make scores comparable."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from slt_fairseq.errors import SltError


@dataclass(frozen=True)
class ScoringConventions:
    """The rewrites that are applied to hypotheses and references before scoring."""

    gloss_rules: Sequence[tuple[str, str]] = ()  # `re.sub` patterns and replacements, in upper case
    both_dot_forms: bool = False  # score the text both without and with a final " ."

    def __post_init__(self) -> None:
        try:
            rules = tuple(map(tuple, self.gloss_rules))
            for pattern, replacement in rules:
                if not (isinstance(pattern, str) and isinstance(replacement, str)):
                    raise TypeError(f"got {pattern!r} and {replacement!r}")
                re.sub(pattern, replacement, "")
        except (TypeError, ValueError, IndexError, re.PatternError) as error:
            raise SltError(
                f"gloss_rules must be (pattern, replacement) pairs of strings: {error}"
            ) from None
        object.__setattr__(self, "gloss_rules", rules)

    def clean_glosses(self, glosses: str) -> str:
        """Apply the rules in order and merge repeats. Some code bases write in lower case."""
        glosses = glosses.upper()
        for pattern, replacement in self.gloss_rules:
            glosses = " ".join(re.sub(pattern, replacement, glosses).split())
        return " ".join(gloss for gloss, _ in groupby(glosses.split()))


def remove_final_dot(text: str) -> str:
    return text.removesuffix(".").rstrip()


def add_final_dot(text: str) -> str:
    return f"{remove_final_dot(text)} .".lstrip()
