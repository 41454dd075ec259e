"""The base class of the tasks with a decoder: beam search and its length limit."""

import logging
from argparse import Namespace
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from omegaconf import DictConfig

from slt_fairseq.decoding.beam_search import BeamSearch, set_default_max_length
from slt_fairseq.decoding.length_penalty import rank_by_gnmt_penalty
from slt_fairseq.decoding.rescoring import LexicalRescorer
from slt_fairseq.decoding.word_translation_model import (
    DICTIONARY_STATE_KEY,
    RESCORING_UNAVAILABLE_MESSAGE,
    DictionaryWords,
    WordTranslationModel,
)
from slt_fairseq.errors import SltError
from slt_fairseq.models.settings import GLOSS_KINDS, DecodingSettings, validate_setting
from slt_fairseq.tasks.base import SignTask
from slt_fairseq.tasks.config import SignTaskConfig

logger = logging.getLogger(__name__)


@dataclass
class GenerationTaskConfig(SignTaskConfig):
    valid_beam: int = field(
        default=1, metadata={"help": "beam for validation BLEU and WER (0: report losses only)"}
    )
    gnmt_alpha: float = field(
        default=-1.0,
        metadata={
            "help": "rank hypotheses of L tokens by log-probability / ((5 + L) / 6) ** this, "
            "as SignBT does, instead of by --lenpen (-1: off)"
        },
    )
    lexical_weight: float = field(
        default=0.0,
        metadata={
            "help": "in decoding, rescore a translator's beam by how well each hypothesis's words "
            "explain the glosses that it reads or recognises (0: off)"
        },
    )


def check_ranking_options(
    task_options: GenerationTaskConfig | Namespace, search_options: DictConfig | Namespace
) -> None:
    """Raise if the task's ranking options are invalid or conflict with the search's."""
    if task_options.gnmt_alpha >= 0 and getattr(search_options, "lenpen", 1) != 1:
        raise SltError('--gnmt-alpha would override --lenpen; in a recipe, give --gnmt_alpha ""')
    try:
        validate_setting(DecodingSettings, {"lexical_weight": task_options.lexical_weight}, "", "")
    except SltError:
        raise SltError("--lexical-weight must be from 0 to 100") from None


class GenerationTask(SignTask):
    criterions: tuple[str, ...] = (
        "slt_cross_entropy",
        "label_smoothed_cross_entropy",
        "cross_entropy",
    )
    can_rescore = True  # False if any loaded checkpoint has no gloss information

    @property
    def validation_beam(self) -> int:
        return self.cfg.valid_beam

    @cached_property
    def max_output_tokens(self) -> int:
        """The length limit of validation and test: twice the longest training target, plus 20."""
        if self._saved_state:
            return self._saved_state["max_output_tokens"]
        clips = self.data.read_clips(self.cfg.train_subset)
        targets = (getattr(clip, self.target_column) for clip in clips)
        return 2 * max(len(self.target_vocabulary.encode(target)) for target in targets) + 20

    def state_dict(self) -> dict[str, Any]:
        state = {**super().state_dict(), "max_output_tokens": self.max_output_tokens}
        words = self.get_dictionary_words()
        return {**state, DICTIONARY_STATE_KEY: words} if words else state

    def get_dictionary_words(self) -> DictionaryWords | None:
        """Return the words that the model learns from a sign dictionary alone, if any."""
        return self._saved_state.get(DICTIONARY_STATE_KEY)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.can_rescore &= state_dict.get("knows_glosses", False)

    @cached_property
    def rescorer(self) -> LexicalRescorer | None:
        if not self.cfg.lexical_weight:
            return None
        if self.target_column != "text":
            raise SltError("--lexical-weight rescores sentences, and this task writes glosses")
        if not self.can_rescore:
            logger.warning(RESCORING_UNAVAILABLE_MESSAGE)
            return None
        reads_glosses = self.feature_settings["kind"] in GLOSS_KINDS
        word_model = WordTranslationModel.from_corpus(self.data, self.get_dictionary_words())
        return LexicalRescorer(word_model, self.cfg.lexical_weight, reads_glosses)

    def check_training(self, cfg: DictConfig) -> None:
        super().check_training(cfg)
        if self.cfg.valid_beam < 0:
            raise SltError("--valid-beam cannot be negative")
        if self.cfg.lexical_weight:
            raise SltError("--lexical-weight is an option of decoding, not of training")

    def build_generator(self, models: Any, args: Any, **options: Any) -> Any:
        check_ranking_options(self.cfg, args)
        generator = super().build_generator(models, args, **{"seq_gen_cls": BeamSearch, **options})
        set_default_max_length(generator, self.max_output_tokens)
        generator.rescorer, generator.stops_early = self.rescorer, not self.get_dictionary_words()
        return generator

    def inference_step(self, generator: Any, models: Any, sample: Any, **options: Any) -> Any:
        outputs = super().inference_step(generator, models, sample, **options)
        if self.cfg.gnmt_alpha >= 0:
            outputs = [rank_by_gnmt_penalty(nbest, self.cfg.gnmt_alpha) for nbest in outputs]
        # Truncation is normal early in training, and the filters count it in back-translations.
        is_inference = not next(models[0].parameters()).requires_grad
        if is_inference and self.target_column == "text" and isinstance(generator, BeamSearch):
            generator.log_truncated_outputs(outputs, sample["net_input"]["src_lengths"])
        return outputs
