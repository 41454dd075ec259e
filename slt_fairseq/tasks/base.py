"""The base class of the tasks: data, batching, validation scores and saved state."""

import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.dataclass.utils import merge_with_parent
from fairseq.logging import metrics
from fairseq.models import MODEL_DATACLASS_REGISTRY, MODEL_REGISTRY
from fairseq.tasks import FairseqTask
from omegaconf import DictConfig

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.data.dictionary import Detokenizer, to_fairseq_dictionary
from slt_fairseq.data.loader_workers import (
    get_default_worker_count,
    select_worker_count,
    set_fork_start_method,
)
from slt_fairseq.data.span_dataset import SpanDataset, TargetSpec
from slt_fairseq.data.training_dataset import AugmentationConfig, TrainingDataset
from slt_fairseq.errors import SltError, format_truncated_list
from slt_fairseq.fairseq_patches.async_host_copy import AsyncHostCopy
from slt_fairseq.fairseq_patches.patch_list import prepare_task_setup
from slt_fairseq.fairseq_patches.precision import wrap_with_autocast
from slt_fairseq.features.frame_augmentation import FrameAugmentation
from slt_fairseq.features.store import FeatureStore, Store
from slt_fairseq.metrics.scorer import Scorer
from slt_fairseq.models.base import SignModel
from slt_fairseq.models.checkpoint import FORMAT
from slt_fairseq.models.config import EncoderConfig, will_load_checkpoint
from slt_fairseq.models.input_spec import ModelInputSpec
from slt_fairseq.models.packed import PackedModel, find_feature_mismatches
from slt_fairseq.models.precision import PRECISIONS
from slt_fairseq.models.registry import find_architecture_plugin
from slt_fairseq.plugin_source import PluginSource
from slt_fairseq.pose.augmentation import PoseAugmentation
from slt_fairseq.tasks.config import SignTaskConfig
from slt_fairseq.tasks.initialization import initialize_from_packed_model
from slt_fairseq.tasks.option_validation import check_training_options
from slt_fairseq.text.vocabulary import EOS, Vocabulary

logger = logging.getLogger(__name__)

COUNT_KEY_PREFIX = "_count_"  # prefix of the logged counts that BLEU and WER are computed from


class SignTask(FairseqTask):
    target_column: str
    criterions: tuple[str, ...]  # the first is the default
    parent_tasks: tuple[str, ...] = ()  # other tasks whose checkpoints it can fine-tune

    def __init__(self, cfg: SignTaskConfig, **_: Any) -> None:
        super().__init__(cfg)
        self.data = DataDirectory(cfg.data, cfg.config_yaml)
        self._saved_state: dict[str, Any] = {}  # the task state of a loaded checkpoint
        self._plugin: PluginSource | None = None  # that defines the model's architecture
        self._copy_to_host = AsyncHostCopy()

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        prepare_task_setup()
        super().add_args(parser)
        parser.set_defaults(
            valid_subset="dev", scoring="slt", num_workers=get_default_worker_count()
        )

    @classmethod
    def setup_task(cls, cfg: SignTaskConfig, **kwargs: Any) -> SignTask:
        prepare_task_setup(kwargs.get("from_checkpoint", False))
        return cls(cfg, **kwargs)

    def has_sharded_data(self, split: str) -> bool:
        return False

    # Vocabularies

    @property
    def target_vocabulary(self) -> Vocabulary:
        is_gloss = self.target_column == "gloss"
        return self.data.gloss_vocabulary if is_gloss else self.data.text_vocabulary

    @cached_property
    def target_dictionary(self) -> Dictionary:
        return to_fairseq_dictionary(self.target_vocabulary)

    def build_bpe(self, args: Any) -> Detokenizer:
        return Detokenizer(self.target_vocabulary)

    # Checkpoint state

    @cached_property
    def train_store(self) -> Store:
        return self.open_store(self.cfg.train_subset)

    @property
    def feature_settings(self) -> dict[str, Any]:
        return self._saved_state.get("features") or self.train_store.settings

    def get_vocabulary_fingerprints(self) -> dict[str, str]:
        return {
            "gloss": self.data.gloss_vocabulary.fingerprint,
            self.target_column: self.target_vocabulary.fingerprint,
        }

    def state_dict(self) -> dict[str, Any]:
        return {
            **FORMAT.version_header,
            "task": self.cfg._name,
            "vocabularies": self.get_vocabulary_fingerprints(),
            "features": self.feature_settings,
            **({"init_model": self.init_model.fingerprint} if self.cfg.init_model else {}),
            **({"plugin": asdict(self._plugin)} if self._plugin else {}),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._check_state(state_dict, "the checkpoint")
        if self._saved_state:  # an earlier member of an ensemble
            self._check_features(state_dict["features"], "a checkpoint of the ensemble")
        self._saved_state = state_dict

    def check_checkpoint(
        self, state: Mapping[str, Any], model: SignModel, path: str, fine_tuning: bool = False
    ) -> None:
        """Raise if training cannot continue from the checkpoint `state`."""
        self._check_state(state.get("task_state"), path, fine_tuning)
        self._check_features(state["task_state"]["features"], path)
        model.check_saved_config(state["cfg"]["model"], path)
        init_fingerprint = state["task_state"].get("init_model")
        if self.cfg.init_model and init_fingerprint != self.init_model.fingerprint:
            raise SltError(
                f"{path} did not start from {self.cfg.init_model}, and resuming it would "
                "ignore that model; choose a new --save-dir, or leave out --init-model"
            )
        if state["task_state"]["task"] in self.parent_tasks:
            logger.info(f"taking the pre-trained front end, encoder and decoder from {path}")

    def _check_state(self, state: Any, source: str, fine_tuning: bool = False) -> None:
        FORMAT.check_header(state, source)
        is_parent_task = state["task"] in self.parent_tasks
        if state["task"] != self.cfg._name and not (is_parent_task and fine_tuning):
            hint = "; fine-tune it with --finetune-from-model and a new --save-dir" * is_parent_task
            raise SltError(f"{source} is for --task {state['task']}, not {self.cfg._name}{hint}")
        for name, fingerprint in self.get_vocabulary_fingerprints().items():
            if state["vocabularies"][name] != fingerprint:
                raise SltError(
                    f"{source} was trained with another {name} vocabulary than the one in "
                    f"{self.data.path}; use the data directory that it was trained with"
                )

    def _check_features(self, settings: Mapping[str, Any], source: object) -> None:
        if find_feature_mismatches(settings, self.feature_settings):
            raise SltError(f"{source} has features {dict(settings)}, not {self.feature_settings}")

    # Models

    def check_training(self, cfg: DictConfig) -> None:
        """Raise for invalid options, before the first update."""
        check_training_options(cfg, self.criterions, self.validation_metrics)
        if self.needs_glosses and not any(
            clip.gloss for clip in self.data.read_clips(self.cfg.train_subset)
        ):
            raise SltError("this method and model need glosses, and no training clip has any")
        if self.cfg.pose_mirror and self.feature_settings["kind"] != "pose":
            raise SltError("--pose-mirror needs pose features, whose left and right are known")
        if self.cfg.frame_affine and self.feature_settings["kind"] != "rgb":
            raise SltError("--frame-affine needs RGB frames as the model's input")
        for split in [] if cfg.dataset.disable_validation else cfg.dataset.valid_subset.split(","):
            references = [getattr(clip, self.target_column) for clip in self.data.read_clips(split)]
            if not any(references):
                raise SltError(f"the {split} split has no {self.target_column} to validate on")

    def build_model(self, cfg: DictConfig, from_checkpoint: bool = False) -> SignModel:
        architecture = getattr(cfg, "_name", None)
        model_class = MODEL_REGISTRY.get(architecture, object)
        if not issubclass(model_class, SignModel):
            raise SltError(f"--task {self.cfg._name} needs an --arch whose name starts with slt_")
        if self.cfg.precision not in PRECISIONS:
            raise SltError(f"--precision must be one of {', '.join(PRECISIONS)}")
        defaults = MODEL_DATACLASS_REGISTRY[architecture]()
        model = self.create_model(model_class, merge_with_parent(defaults, cfg, from_checkpoint))
        model.precision, self._plugin = self.cfg.precision, find_architecture_plugin(cfg._name)
        if self._saved_state:
            return model
        if not self.cfg.init_model:
            if isinstance(self.train_store, FeatureStore):
                model.encoder.frontend.initialize(self.train_store)
        elif self.train_store.ids and not will_load_checkpoint(model.cfg):  # no ids in a dry run
            initialize_from_packed_model(
                model, self.init_model, self.cfg._name, self.feature_settings, self.data
            )
        return model

    def create_model(self, model_class: type[SignModel], cfg: EncoderConfig) -> SignModel:
        if self.cfg._name not in model_class.task_names:
            raise SltError(f"the model {cfg._name} needs --task {model_class.task_names[0]}")
        return model_class(cfg, self.input_spec)

    @property
    def input_spec(self) -> ModelInputSpec:
        return ModelInputSpec(
            self.feature_settings, self.target_vocabulary, self.data.gloss_vocabulary
        )

    @cached_property
    def init_model(self) -> PackedModel:
        return PackedModel(Path(self.cfg.init_model))

    # Data

    def open_store(self, split: str) -> Store:
        """Return the store of the model's input for `split`."""
        return FeatureStore(self.data.get_store_path(split))

    @cached_property
    def sample_store(self) -> Store:
        """The store that the spans of training samples refer to."""
        return self.train_store

    def load_dataset(
        self, split: str, combine: bool = False, task_cfg: Any = None, **_: Any
    ) -> None:
        # Only the commands that evaluate a saved model pass task_cfg.
        training = task_cfg is None and split == self.cfg.train_subset
        clips = self.select_training_clips() if training else self.data.read_clips(split)
        store = self.sample_store if training else self.open_store(split)
        self._check_features(store.settings, store.path)
        labels = TargetSpec(self.target_column, self.target_vocabulary), self.data.gloss_vocabulary
        if training:
            self.datasets[split] = TrainingDataset(
                clips,
                store,
                *labels,
                seed=self.cfg.seed,
                max_frames=self.cfg.max_frames,
                augmentation=AugmentationConfig(
                    self.cfg.speed_jitter,
                    self.cfg.frame_drop,
                    self.cfg.frame_repeat,
                    self.build_spatial_augmentation(),
                ),
                **self.get_augmented_data_arguments(),
            )
        else:
            self.datasets[split] = SpanDataset(clips, store, *labels)

    def select_training_clips(self) -> list[Clip]:
        """Return the training clips that have a visible signer and the required labels."""
        clips = self.data.read_clips(self.cfg.train_subset)
        ids_by_cause = {
            "no signer in view": self.train_store.no_signer,
            "no glosses": {clip.id for clip in clips if self.needs_glosses and not clip.gloss},
        }
        for cause, ids in ids_by_cause.items():
            if excluded_ids := [clip.id for clip in clips if clip.id in ids]:
                logger.warning(
                    f"{len(excluded_ids)} training clips have {cause}: "
                    + format_truncated_list(excluded_ids)
                )
                clips = [clip for clip in clips if clip.id not in ids]
        if not clips:
            raise SltError("all training clips were excluded")
        return clips

    @property
    def needs_glosses(self) -> bool:
        return self.target_column == "gloss"

    def build_spatial_augmentation(self) -> Callable[..., Any] | None:
        """Return the spatial augmentation for the feature kind, or None."""
        if self.feature_settings["kind"] == "pose":
            landmarks = self.feature_settings["landmarks"]
            return PoseAugmentation(landmarks, self.cfg.pose_affine, self.cfg.pose_mirror)
        if self.feature_settings["kind"] == "rgb":
            return FrameAugmentation(self.cfg.frame_affine, crop=not self.cfg.no_frame_shift)
        return None

    def get_augmented_data_arguments(self) -> dict[str, Any]:
        """Return the `TrainingDataset`'s arguments for synthetic samples and paraphrases."""
        return {}

    def get_batch_iterator(self, dataset: SpanDataset, **options: Any) -> Any:
        """Batch every sample. By default fairseq drops long samples and an uneven last batch."""
        if options.get("max_tokens"):
            dataset.set_batch_limit(options["max_tokens"])
        options.update(required_batch_size_multiple=1, max_positions=None)
        options["num_workers"] = select_worker_count(dataset, options)
        if options["num_workers"]:
            set_fork_start_method()
        else:
            options["data_buffer_size"] = 0  # a prefetch thread would only slow the trainer
        return super().get_batch_iterator(dataset, **options)

    def train_step(
        self, sample: dict[str, Any], model: SignModel, criterion: Any, *args: Any, **kwargs: Any
    ) -> Any:
        loss, size, log = super().train_step(
            sample, model, wrap_with_autocast(criterion, model), *args, **kwargs
        )
        return loss, size, self._copy_to_host(log) if loss.is_cuda else log

    def inference_step(self, generator: Any, models: Any, sample: Any, **options: Any) -> Any:
        """Decode a batch. A clip without a visible signer gets empty hypotheses."""
        outputs = super().inference_step(generator, models, sample, **options)
        for nbest, has_no_signer in zip(outputs, sample["no_signer"], strict=True):
            for hypothesis in nbest if has_no_signer else ():
                hypothesis.update(tokens=torch.tensor([EOS]), positional_scores=torch.zeros(1))
        return outputs

    # Validation

    @cached_property
    def scorer(self) -> Scorer:
        """The training text selects the tokenizer, so that all batches use the same one."""
        texts = [clip.text for clip in self.data.read_clips(self.cfg.train_subset)]
        return Scorer.from_data(self.data, texts, glosses=self.target_column == "gloss")

    @property
    def validation_beam(self) -> int:
        return 1

    @property
    def validation_metrics(self) -> tuple[str, ...]:
        return ("wer", "bleu") if self.validation_beam else ()

    def valid_step(
        self, sample: dict[str, Any], model: SignModel, criterion: Any
    ) -> tuple[Any, int, dict[str, Any]]:
        loss, sample_size, log = super().valid_step(sample, model, criterion)
        if self.validation_beam:
            generator = self.build_generator([model], Namespace(beam=self.validation_beam))
            outputs = self.inference_step(generator, [model], sample)
            hypotheses = [
                self.target_vocabulary.decode(nbest[0]["tokens"].tolist()) for nbest in outputs
            ]
            counts = self.scorer.compute_counts(hypotheses, sample["references"])
            log.update({COUNT_KEY_PREFIX + name: count for name, count in counts.items()})
        return loss, sample_size, log

    def reduce_metrics(self, logging_outputs: Sequence[dict[str, Any]], criterion: Any) -> None:
        super().reduce_metrics(logging_outputs, criterion)
        keys = {
            key for output in logging_outputs for key in output if key.startswith(COUNT_KEY_PREFIX)
        }
        if not keys:
            return
        for key in keys:
            metrics.log_scalar_sum(key, sum(int(log.get(key, 0)) for log in logging_outputs))

        def read_counts(meters: Mapping[str, Any]) -> dict[str, int]:
            return {key.removeprefix(COUNT_KEY_PREFIX): meters[key].sum for key in keys}

        metrics.log_derived(
            "wer", lambda meters: round(self.scorer.compute_wer_from_counts(read_counts(meters)), 2)
        )
        metrics.log_derived(
            "bleu",
            lambda meters: round(self.scorer.compute_bleu_from_counts(read_counts(meters)), 2),
        )

    def post_validate(self, model: SignModel, stats: Mapping[str, Any], agg: Any) -> None:
        scores = ", ".join(f"{key} {stats[key]}" for key in ("loss", *self.validation_metrics))
        if self.target_column == "gloss" and self.data.has_discovered_glosses:
            scores += " (against discovered glosses; not recognition accuracy)"
        logger.info(f"update {stats['num_updates']}: validation {scores}")
