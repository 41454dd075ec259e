"""The description of a model's input and output, from which it is built."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from slt_fairseq.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class ModelInputSpec:
    """The feature settings and vocabularies that determine a model's first and last layers."""

    feature_settings: Mapping[str, Any]  # `kind`, and one of `dim`, `size` and `symbols`
    target_vocabulary: Vocabulary
    gloss_vocabulary: Vocabulary
