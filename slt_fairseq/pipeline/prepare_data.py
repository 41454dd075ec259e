"""Stage 1: reads and checks a corpus, and writes its data directory."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from slt_fairseq.corpus.catalog import (
    CORPORA,
    CUSTOM_CORPUS,
    check_splits_usable,
    detect_feature_kind,
    read_corpus,
)
from slt_fairseq.corpus.data_directory import (
    COPIES_FILE,
    DataConfig,
    DataDirectory,
    write_data_directory,
)
from slt_fairseq.corpus.media_paths import SIMULATED_MARKER, SIMULATED_SUFFIXES
from slt_fairseq.corpus.media_types import check_media_types
from slt_fairseq.corpus.reader_types import ReaderOptions
from slt_fairseq.corpus.summary import write_summary
from slt_fairseq.errors import SltError, escape_control_characters
from slt_fairseq.features.aspect_ratio import resolve_y_scale
from slt_fairseq.features.segments import reject_overrunning_segments
from slt_fairseq.files import check_input_not_overwritten
from slt_fairseq.files.signatures import list_output_names
from slt_fairseq.text.unspaced_scripts import has_unspaced_script

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class PrepareOptions:
    """The options of `slt prepare`. None selects the corpus's default."""

    corpus: Path
    output: Path
    name: str = CUSTOM_CORPUS
    lang: str | None = None
    feats: str | None = None
    features: str | None = None
    media: Path | None = None
    split_by: str = ""
    split_seed: int = 1
    source_fps: float | None = None
    y_scale: float | None = None
    mirrored: bool = False
    vocab: str = "auto"
    vocab_size: int = 2000


def prepare_data(options: PrepareOptions) -> DataDirectory:
    """Write the data directory `options.output`, and log the corpus's statistics."""
    spec = CORPORA.get_entry(options.name, "--name")
    output_names = [*list_output_names("prepare"), COPIES_FILE]
    check_input_not_overwritten(options.corpus, *(options.output / name for name in output_names))
    if not (lang := options.lang or spec.lang):
        raise SltError("--lang is required: the language of the text, such as en")
    feats = options.feats or detect_feature_kind(options.corpus, options.name, options.media)
    reader_options = ReaderOptions(feats, options.split_by, options.split_seed)
    corpus = read_corpus(options.corpus, options.name, reader_options, options.media)
    logger.info("%s\n", escape_control_characters("\n".join(corpus.log_messages)))
    corpus.footage = replace(
        corpus.footage,
        fps=options.source_fps or corpus.footage.fps,
        y_scale=options.y_scale or resolve_y_scale(corpus, spec, feats),
        mirrored=options.mirrored or corpus.footage.mirrored,
    )
    check_media_types(corpus.clips)
    reject_overrunning_segments(corpus)
    check_splits_usable(corpus, options.corpus, feats)

    vocabulary_kind = options.vocab
    if vocabulary_kind == "auto":
        is_unspaced = has_unspaced_script(clip.text for clip in corpus.splits["train"])
        vocabulary_kind = "char" if is_unspaced else "bpe"
    simulated_suffixes = (SIMULATED_MARKER, *SIMULATED_SUFFIXES)
    config = DataConfig(
        corpus=options.name,
        lang=lang,
        feats=feats,
        features=options.features or f"../dump/{feats}",
        footage=corpus.footage,
        simulated=any(clip.media.endswith(simulated_suffixes) for clip in corpus.clips),
        conventions=spec.conventions if CORPORA.get_plugin(options.name) else None,
    )
    data = write_data_directory(options.output, corpus, config, vocabulary_kind, options.vocab_size)
    logger.info("%s", escape_control_characters(write_summary(options.output, corpus)))
    return data
