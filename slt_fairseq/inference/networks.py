"""Runs a packed model's networks as stages 4 and 11 do."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from fairseq.dataclass.configs import GenerationConfig
from fairseq.models import MODEL_DATACLASS_REGISTRY, MODEL_REGISTRY
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pad_sequence

import slt_fairseq.plugin  # noqa: F401
from slt_fairseq.data.dictionary import to_fairseq_dictionary
from slt_fairseq.data.token_store import TokenStore
from slt_fairseq.decoding.beam_search import BeamSearch, set_default_max_length
from slt_fairseq.decoding.ctc import CtcGenerator
from slt_fairseq.decoding.length_penalty import rank_by_gnmt_penalty
from slt_fairseq.decoding.rescoring import LexicalRescorer
from slt_fairseq.decoding.word_translation_model import WordTranslationModel
from slt_fairseq.errors import SltError
from slt_fairseq.inference.confidence import DecodedClip, compute_signals, estimate_quality
from slt_fairseq.inference.hypothesis import Hypothesis, QualityEstimate
from slt_fairseq.inference.state_clusters import StateClusters
from slt_fairseq.models.backbone_weights import find_state_dict_mismatch
from slt_fairseq.models.base import SignModel
from slt_fairseq.models.packed import CLUSTERS_KEY, WORD_MODEL_KEY, PackedModel
from slt_fairseq.models.plugin_encoder import register_plugin_encoders
from slt_fairseq.models.settings import GLOSS_KINDS, RECOGNIZER, TRANSLATOR, WEIGHTS_FILE

# All but cuDNN's, which compiles a kernel for each new shape.
_ATTENTION_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class PackedNetworks:
    def __init__(self, packed: PackedModel, cpu: bool) -> None:
        self._packed, self._decoding = packed, packed.settings.decoding
        self._translator_input_kind = packed.networks[TRANSLATOR].features["kind"]
        self._device = torch.device("cuda" if torch.cuda.is_available() and not cpu else "cpu")
        packed.check_plugins()  # one may have been loaded again since the model was opened
        register_plugin_encoders()
        with torch.random.fork_rng(devices=[]):  # initialisation would advance the caller's state
            self._models = {name: _build_network(packed, name) for name in packed.networks}
        for model in self._models.values():
            model.to(self._device).prepare_for_inference_()
        self._translators = [model for name, model in self._models.items() if name != RECOGNIZER]
        self._search = BeamSearch.from_settings(
            self._translators, to_fairseq_dictionary(packed.text_vocabulary), self._decoding
        )
        set_default_max_length(self._search, packed.settings.max_output_tokens)
        self._search.stops_early = not packed.settings.has_dictionary_words
        if weight := self._decoding.lexical_weight:
            reads_glosses = self._translator_input_kind in GLOSS_KINDS
            self._search.rescorer = LexicalRescorer(_load_word_model(packed), weight, reads_glosses)
        # The network whose encoder reads the signing, and not recognised glosses.
        name = RECOGNIZER if self._translator_input_kind == "recognized" else TRANSLATOR
        self._signing_model, width = (
            self._models[name],
            packed.networks[name].architecture.embed_dim,
        )
        self.clusters = _load_clusters(packed, width) if packed.settings.confidence else None

    def translate(
        self, frames: np.ndarray, nbest: int = 1
    ) -> tuple[list[Hypothesis], QualityEstimate]:
        """Return up to `nbest` hypotheses with distinct texts, best first, and the best's quality.

        `frames` holds one clip's (T, ...) features, as stage 2 stores them.
        """
        if not 1 <= nbest <= self._decoding.beam:
            raise SltError(
                f"nbest must be from 1 to the model's beam size {self._decoding.beam}, got {nbest}"
            )
        (clip,) = self.decode_clips([frames])
        distinct: dict[str, Hypothesis] = {}  # different token sequences may decode to one text
        for candidate in clip.candidates:
            distinct.setdefault(candidate.text, candidate)
        quality = QualityEstimate()
        if (calibration := self._packed.settings.confidence) and self.clusters:
            quality = estimate_quality(calibration, compute_signals(clip, self.clusters))
        return list(distinct.values())[:nbest], quality

    @torch.no_grad()
    @sdpa_kernel(_ATTENTION_BACKENDS)
    def encode_clips(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the `DecodedClip.states` of each clip's (T, ...) features, without decoding."""
        encoded = self._signing_model.encoder(**self._build_signing_input(clips))
        return _remove_padding(encoded.states, encoded.lengths)

    @torch.no_grad()
    @sdpa_kernel(_ATTENTION_BACKENDS)
    def decode_clips(self, clips: Sequence[np.ndarray]) -> list[DecodedClip]:
        """Decode each clip's (T, ...) features, in one batch."""
        net_input = self._build_signing_input(clips)
        encoded = self._signing_model.encoder(**net_input)
        if self._translator_input_kind == "recognized":
            net_input = self._recognize_glosses({**net_input, "encoded": encoded})
        encoder_outputs = [
            encoded if model is self._signing_model else model.encoder(**net_input)
            for model in self._translators
        ]
        sample = {"net_input": net_input, "encoded": encoder_outputs}
        outputs = self._search.generate(self._translators, sample)
        if self._decoding.gnmt_alpha >= 0:
            outputs = [rank_by_gnmt_penalty(each, self._decoding.gnmt_alpha) for each in outputs]
        self._search.log_truncated_outputs(outputs, net_input["src_lengths"])

        gloss_logits = self._signing_model.gloss_output(encoded.states)
        gloss_log_probs = gloss_logits.log_softmax(-1, dtype=torch.float32).amax(-1)
        decode_text = self._packed.text_vocabulary.decode
        return [
            DecodedClip(
                [Hypothesis(decode_text(c["tokens"].tolist()), float(c["score"])) for c in beam],
                [candidate["positional_scores"].cpu().numpy() for candidate in beam],
                states,
                log_probs,
            )
            for beam, states, log_probs in zip(
                outputs,
                _remove_padding(encoded.states, encoded.lengths),
                _remove_padding(gloss_log_probs, encoded.lengths),
                strict=True,
            )
        ]

    def _build_signing_input(self, clips: Sequence[np.ndarray]) -> dict[str, torch.Tensor]:
        """Return the input of `_signing_model`: `clips`, or the recogniser's embeddings of them."""
        net_input = self._build_net_input(clips)
        if self._translator_input_kind != "embedding":
            return net_input
        steps, lengths = self._models[RECOGNIZER].encoder.frontend(*net_input.values())
        return self._build_net_input(_remove_padding(steps.half(), lengths))  # as in a store

    def _recognize_glosses(self, net_input: dict[str, Any]) -> dict[str, torch.Tensor]:
        """Return the translator's input: the recogniser's best glosses for its `net_input`."""
        generator, vocabulary = CtcGenerator(GenerationConfig.beam), self._packed.gloss_vocabulary
        clips = []
        for candidates in generator.generate([self._models[RECOGNIZER]], {"net_input": net_input}):
            glosses = vocabulary.decode(candidates[0]["tokens"].tolist())
            store = TokenStore(self._packed.directory, [""], [glosses], vocabulary, "recognized")
            clips.append(store.rows)
        return self._build_net_input(clips)

    def _build_net_input(self, clips: Sequence[np.ndarray]) -> dict[str, torch.Tensor]:
        tokens = pad_sequence([torch.tensor(rows) for rows in clips], True).to(self._device)
        return {
            "src_tokens": tokens.float() if tokens.is_floating_point() else tokens,
            "src_lengths": torch.tensor([len(rows) for rows in clips], device=self._device),
        }


def _remove_padding(values: torch.Tensor, lengths: torch.Tensor) -> list[np.ndarray]:
    """Split padded (B, T, ...) `values` into float32 arrays of the (B,) `lengths`."""
    pairs = zip(values.float().cpu().numpy(), lengths.tolist(), strict=True)
    return [rows[:length] for rows, length in pairs]


def _build_network(packed: PackedModel, name: str) -> SignModel:
    """Build from the config's dataclass, since OmegaConf would resolve interpolations."""
    network = packed.networks[name]
    architecture = network.architecture.arch
    model_class = MODEL_REGISTRY.get(architecture)
    task_name = "slt_recognition" if name == RECOGNIZER else "slt_translation"
    if task_name not in getattr(model_class, "task_names", ()):
        raise SltError(
            f"this release has no {name} named {architecture}, which {packed.directory} needs"
        )
    cfg = MODEL_DATACLASS_REGISTRY[architecture](_name=architecture, **network.options)
    model = model_class(cfg, packed.get_input_spec(name))
    model.precision = packed.settings.decoding.precision
    weights = packed.read_weights(name)
    if mismatch := find_state_dict_mismatch(model, weights):
        raise SltError(f"{packed.directory / WEIGHTS_FILE} does not fit the {name}: {mismatch}")
    model.load_state_dict(weights)
    return model


def _load_word_model(packed: PackedModel) -> WordTranslationModel:
    shape = len(packed.text_vocabulary), len(packed.gloss_vocabulary)
    try:
        arrays = {name: each.numpy() for name, each in packed.read_weights(WORD_MODEL_KEY).items()}
        return WordTranslationModel.from_arrays(arrays, shape)
    except (ValueError, TypeError) as error:
        raise SltError(f"{packed.directory / WEIGHTS_FILE} has a bad word model: {error}") from None


def _load_clusters(packed: PackedModel, width: int) -> StateClusters:
    try:
        arrays = {name: each.numpy() for name, each in packed.read_weights(CLUSTERS_KEY).items()}
        return StateClusters.from_arrays(arrays, width)
    except (ValueError, TypeError) as error:
        raise SltError(f"{packed.directory / WEIGHTS_FILE} has invalid clusters: {error}") from None
