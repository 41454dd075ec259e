"""Sign language translation on small corpora: a fairseq plugin and staged recipes.

Each public name is imported on first use, so importing the package loads nothing else.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_MODULE_BY_NAME = {
    # Running recipes and reading their results
    "run_recipe": "pipeline.recipe",
    "load_workdir": "results.workdir",
    # Translating and scoring
    "Translator": "inference.translator",
    "compute_scores": "metrics.api",
    "Scores": "metrics.api",
    "SltError": "errors",
    # Plugins
    "load_plugin": "user_plugins",
    # Corpora
    "Clip": "corpus.manifest",
    "CorpusSpec": "corpus.registry",
    "register_corpus": "corpus.catalog",  # which registers the built-in corpora first
    "ScoringConventions": "text.scoring_conventions",
    # Trackers
    "register_tracker": "pose.trackers.registry",
    "Tracker": "pose.trackers.base",
    # Sentence sources and methods
    "register_sentence_source": "sentences.registry",
    "MethodPreset": "pipeline.methods",
    "register_method": "pipeline.methods",
    # Models
    "ModelSpec": "models.registry",
    "register_model": "models.registry",
    "register_encoder": "models.registry",
    "register_architectures": "models.architectures",
    "ModelInputSpec": "models.input_spec",
    "SignTransformer": "models.transformer",
    "SignTransformerConfig": "models.config",
    "SignEncoder": "models.encoder",
    "EncoderOutput": "models.encoder",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return [*_MODULE_BY_NAME, "__version__"]
