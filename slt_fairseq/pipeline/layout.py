"""The directories that all experiments of a run share, relative to the workdir.

Experiments share the recogniser and the text-to-gloss model. A run with another seed, or other
options for one of them, gets its own directory, with a suffix. So do discovered glosses.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from slt_fairseq.pipeline.configuration import Configuration
from slt_fairseq.pipeline.corpus_statistics import CorpusStatistics
from slt_fairseq.pipeline.option_types import format_value

_RECOGNIZER_OPTIONS = (
    *("ctc_updates", "max_passes", "ctc_batch_size", "ctc_interval"),
    *("recipe_ctc_args", "ctc_args"),
)
_GLOSSER_OPTIONS = ("glosser_updates", "max_passes", "glosser_args", "glosser_checkpoint")


@dataclass(frozen=True)
class SharedPaths:
    """Each field is a variable of the stage files."""

    data: str  # the data directory of all experiments
    discovery: str  # the output of slt discover, or empty if the run has no such step
    gloss_suffix: str  # of every directory that depends on the glosses; empty for given ones
    seed_suffix: str
    dictionary_suffix: str  # of the directories that depend on --sign_dictionary
    boundary_suffix: str  # of the banks that depend on --sign_boundaries
    tag_suffix: str
    recognizer_suffix: str
    recognizer: str
    embeddings_directory: str
    glosser: str
    glosser_link: str  # a link to --glosser_checkpoint, whose own path fairseq might misread
    selected: str  # monolingual sentences
    glossed: str  # their back-translations
    recombined: str
    generated: str  # pairs from an LLM
    rephrased: str  # paraphrases from an LLM
    init_copy: str

    @classmethod
    def from_configuration(cls, configuration: Configuration, statistics: CorpusStatistics) -> Self:
        options = configuration.options
        seed_suffix = "" if options.seed == 1 else f"_seed{options.seed}"
        tag_suffix = f"_{options.tag}" if options.tag else ""
        is_forced = options.glosses == "discovered"
        runs_discovery = is_forced or (
            options.glosses == "auto"
            and options.feats != "gloss"
            and statistics.lacks_given_glosses
        )
        discovery_suffix = "_discovered_only" if is_forced else "_discovered"
        discovery = f"data{discovery_suffix}{seed_suffix}" if runs_discovery else ""
        gloss_suffix = discovery_suffix if statistics.has_discovered_glosses else ""

        def get_suffix(names: Sequence[str]) -> str:
            usual = " ".join(configuration.usual_texts[name] for name in names)
            chosen = " ".join(format_value(getattr(options, name)) for name in names)
            option_suffix = "" if chosen == usual else f"_{_hash_text(chosen.rstrip('\n'))}"
            return gloss_suffix + seed_suffix + option_suffix

        recognizer_suffix = get_suffix(_RECOGNIZER_OPTIONS)
        glosser_suffix = get_suffix(_GLOSSER_OPTIONS)
        selection = (
            f"{options.amount}x_{_hash_text(f'{options.monolingual} {options.select_args}')}"
        )
        dictionary_suffix = options.sign_dictionary and f"_{_hash_text(options.sign_dictionary)}"
        recombination = f"{options.recombine_amount}x{gloss_suffix}{seed_suffix}{dictionary_suffix}"
        link_name = re.sub("[^A-Za-z0-9._-]", "_", Path(options.glosser_checkpoint).name)
        return cls(
            data=discovery if statistics.has_discovered_glosses else "data",
            discovery=discovery,
            gloss_suffix=gloss_suffix,
            seed_suffix=seed_suffix,
            dictionary_suffix=dictionary_suffix,
            boundary_suffix=options.sign_boundaries and f"_{_hash_text(options.sign_boundaries)}",
            tag_suffix=tag_suffix,
            recognizer_suffix=recognizer_suffix,
            recognizer=f"exp/recognizer{recognizer_suffix}",
            embeddings_directory=f"dump/embeddings{recognizer_suffix}",
            glosser=f"exp/glosser{glosser_suffix}",
            glosser_link=link_name and f"dump/given/glosser{glosser_suffix}/{link_name}",
            selected=f"dump/monolingual/{selection}",
            glossed=f"dump/backtranslated/{selection}{glosser_suffix}",
            recombined=f"dump/recombined/{recombination}",
            generated=f"dump/generated/pairs{gloss_suffix}{tag_suffix}",
            rephrased=f"dump/rephrased/paraphrases{tag_suffix}",
            init_copy=configuration.init_model_copy,
        )

    def get_source_directory(self, source: str) -> str:
        """Return the directory of a plugin's sentences."""
        return (
            f"dump/sentences/{source}{self.gloss_suffix}{self.seed_suffix}{self.dictionary_suffix}"
        )


def _hash_text(text: str) -> str:
    return hashlib.sha256(os.fsencode(f"{text}\n")).hexdigest()[:6]
