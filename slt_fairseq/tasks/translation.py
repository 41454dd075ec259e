"""Sign-to-text translation, on real clips and on synthetic samples."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from fairseq.tasks import register_task
from omegaconf import DictConfig

from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.data.token_store import TokenStore
from slt_fairseq.decoding.word_translation_model import DictionaryWords
from slt_fairseq.errors import SltError
from slt_fairseq.features.store import FeatureStore, Store
from slt_fairseq.sentences import synthetic_samples
from slt_fairseq.sentences.pairs import GlossTextPair, read_pairs
from slt_fairseq.sentences.paraphrases import read_paraphrases
from slt_fairseq.signs.bank import SignBank
from slt_fairseq.signs.dictionary.stored import extend_store, read_entries
from slt_fairseq.signs.dictionary.table import list_new_words
from slt_fairseq.tasks.generation import GenerationTask, GenerationTaskConfig
from slt_fairseq.text.table import read_table

ALL_PAIRS = "all"


@dataclass
class SignTranslationConfig(GenerationTaskConfig):
    embeddings: str = field(
        default="", metadata={"help": "read the sign embeddings in this directory, from slt embed"}
    )
    recognized: str = field(
        default="",
        metadata={"help": "read recognised glosses, from <split>/hyp.tsv in this directory"},
    )
    synthetic: str = field(
        default="", metadata={"help": "directory of gloss-sentence pairs to add, from slt pairs"}
    )
    bank: str = field(default="", metadata={"help": "directory of the sign bank, from slt align"})
    synthetic_ratio: str = field(
        default="1",
        metadata={
            "help": f"synthetic samples per real clip, redrawn in each epoch, or {ALL_PAIRS}"
        },
    )
    paraphrases: str = field(
        default="",
        metadata={"help": "directory of additional targets to add, from slt paraphrases"},
    )
    paraphrase_count: int = field(
        default=3, metadata={"help": "maximum paraphrases per clip, redrawn in each epoch"}
    )
    real_repeats: int = field(
        default=1, metadata={"help": "times that each real clip occurs in an epoch"}
    )


@register_task("slt_translation", dataclass=SignTranslationConfig)
class SignTranslationTask(GenerationTask):
    target_column = "text"
    parent_tasks: tuple[str, ...] = ("slt_vlp",)

    @property
    def needs_glosses(self) -> bool:
        return self.data.feats == "gloss"

    def open_store(self, split: str) -> Store:
        if self.cfg.recognized:
            kind, path = "recognized", Path(self.cfg.recognized, split, "hyp.tsv")
            rows = read_table(path, ["id", "text"], ours=True)
            glosses = {row["id"]: row["text"] for row in rows}
        elif self.data.feats == "gloss":
            kind, path = "gloss", self.data.get_manifest_path(split)
            glosses = {clip.id: clip.gloss for clip in self.data.read_clips(split)}
        elif self.cfg.embeddings:
            return FeatureStore(Path(self.cfg.embeddings, f"{split}.h5"))
        else:
            return super().open_store(split)
        pairs = self._pairs_and_sampling_mode[0] if split == self.cfg.train_subset else []
        texts = chain(glosses.values(), (pair.gloss for pair in pairs))
        store = TokenStore(path, list(glosses), texts, self.data.gloss_vocabulary, kind)
        if self.cfg.recognized:
            store.no_signer = super().open_store(split).no_signer
        return store

    def check_training(self, cfg: DictConfig) -> None:
        super().check_training(cfg)
        if self.cfg.embeddings and self.cfg.recognized:
            raise SltError("give --embeddings or --recognized, not both")
        if self.cfg.bank and not self.cfg.synthetic:
            raise SltError("--synthetic and --bank go together")
        if self.cfg.paraphrase_count < 0 or self.cfg.real_repeats < 1:
            raise SltError("--paraphrase-count must be at least 0, and --real-repeats at least 1")
        self._parse_synthetic_ratio()

    def select_training_clips(self) -> list[Clip]:
        return super().select_training_clips() * self.cfg.real_repeats

    def _parse_synthetic_ratio(self) -> float | None:
        """Return the ratio, or None for all pairs."""
        text = str(self.cfg.synthetic_ratio)
        try:
            if text == ALL_PAIRS or 0 <= float(text) < math.inf:
                return None if text == ALL_PAIRS else float(text)
        except ValueError:
            pass
        raise SltError(f"--synthetic-ratio must be a number from 0 up, or {ALL_PAIRS}")

    @cached_property
    def _pairs_and_sampling_mode(self) -> tuple[list[GlossTextPair], str]:
        """The synthetic pairs in use, and the mode in which their spans are sampled."""
        is_enabled = self.cfg.synthetic and self._parse_synthetic_ratio() != 0
        return read_pairs(Path(self.cfg.synthetic)) if is_enabled else ([], "")

    @cached_property
    def sample_store(self) -> Store:
        store = self.train_store
        if self.cfg.bank and isinstance(store, FeatureStore):
            return extend_store(store, Path(self.cfg.bank))
        return store

    def get_dictionary_words(self) -> DictionaryWords | None:
        return super().get_dictionary_words() or self._trained_dictionary_words

    @cached_property
    def _trained_dictionary_words(self) -> DictionaryWords | None:
        if not (self.cfg.bank and self.cfg.synthetic):
            return None
        known_glosses = self.data.gloss_vocabulary.ids
        if not (words := list_new_words(read_entries(Path(self.cfg.bank)), known_glosses)):
            return None
        pairs, _ = read_pairs(Path(self.cfg.synthetic))
        counts = Counter(gloss for pair in pairs for gloss in pair.gloss.split())
        words = {gloss: word for gloss, word in words.items() if counts[gloss]}
        if not words:
            return None
        fraction = sum(counts[gloss] for gloss in words) / counts.total()
        return {"words": sorted(set(words.values())), "gloss_fraction": fraction}

    def get_augmented_data_arguments(self) -> dict[str, Any]:
        return {**self._get_synthetic_arguments(), **self._get_paraphrase_arguments()}

    def _get_paraphrase_arguments(self) -> dict[str, Any]:
        if not self.cfg.paraphrases:
            return {}
        paraphrases = read_paraphrases(Path(self.cfg.paraphrases))
        self.train_store.get_clip_indices(
            list(paraphrases), self.cfg.paraphrases
        )  # validates the ids
        return {"paraphrases": paraphrases, "paraphrase_count": self.cfg.paraphrase_count}

    def _get_synthetic_arguments(self) -> dict[str, Any]:
        (pairs, sampling_mode), store = self._pairs_and_sampling_mode, self.sample_store
        if not pairs:
            return {}
        sampler: synthetic_samples.SpanSampler
        if sampling_mode == "blank":
            sampler = synthetic_samples.create_empty_spans
        elif isinstance(store, TokenStore):
            sampler = synthetic_samples.GlossSpanSampler(store)
        elif self.cfg.bank:
            sampler = synthetic_samples.BankSpanSampler(
                pairs, SignBank.load(Path(self.cfg.bank)), sampling_mode, store
            )
        else:
            raise SltError("--synthetic and --bank go together")
        return {
            "synthetic": synthetic_samples.SyntheticSource(pairs, sampler),
            "ratio": self._parse_synthetic_ratio(),
        }
