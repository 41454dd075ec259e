"""Runs a registered sentence source on the training split, and validates its pairs."""

import inspect
import random
import re
import reprlib
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import islice
from pathlib import Path

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.errors import SltError
from slt_fairseq.sentences.generated_tables import write_generated_table
from slt_fairseq.sentences.registry import SENTENCE_SOURCES
from slt_fairseq.user_plugins import describe_plugin_error

TABLE_FILE = "sentences.tsv"
MAX_PAIR_COUNT = 1_000_000  # stops an infinite generator

_FIELD_SEPARATOR = re.compile("[\t\r\n]")


def write_source_pairs(
    data: DataDirectory,
    name: str,
    seed: int,
    output_directory: Path,
    new_words: Mapping[str, str] | None = None,
) -> int:
    """Write the unfiltered pairs of source `name` to `TABLE_FILE`, and return their count.

    A source with a parameter `new_words` gets the word of each dictionary gloss that train lacks.
    """
    generate = SENTENCE_SOURCES.get_entry(name, "--source").generate
    if generate is None:
        raise SltError(
            f"sentence source {name} is not a function; run a recipe with --sentences {name}"
        )
    clips = data.read_clips("train")
    try:
        if "new_words" in inspect.signature(generate).parameters:
            generate = partial(generate, new_words=dict(new_words or {}))  # type: ignore[call-arg]
        result = generate(clips, random.Random(seed))
        if isinstance(result, str) or not isinstance(result, Iterable):
            raise SltError(f"expected an iterable of pairs, got {reprlib.repr(result)}")
        pairs = [_validate_pair(*item) for item in enumerate(islice(result, MAX_PAIR_COUNT + 1), 1)]
    except Exception as error:
        raise SltError(f"sentence source {name}: {describe_plugin_error(error)}") from error
    if not pairs:
        raise SltError(f"sentence source {name} yielded no pairs for {len(clips):,} training clips")
    if len(pairs) > MAX_PAIR_COUNT:
        raise SltError(
            f"sentence source {name} exceeds the limit of {MAX_PAIR_COUNT:,} pairs; yield fewer"
        )
    write_generated_table(output_directory / TABLE_FILE, ["gloss", "text"], pairs)
    return len(pairs)


def _validate_pair(number: int, pair: object) -> tuple[str, str]:
    match pair:
        case (str(glosses), str(text)):
            if not _FIELD_SEPARATOR.search(glosses + text):
                return glosses, text
            cause = "contains a tab or a line break"
        case _:
            cause = "must be two strings, the space-separated glosses and the text"
    raise SltError(f"pair {number:,} {cause}: {reprlib.repr(pair)}")
