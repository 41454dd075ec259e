"""Distinguishes the published feature formats from a user's table and a corpus's download."""

from pathlib import Path

from slt_fairseq.corpus.reader_types import CorpusReader
from slt_fairseq.corpus.readers import pickled, sign_to_text, slt_datasets
from slt_fairseq.corpus.readers.split_files import find_split_file_sets, is_pickle


def find_reader(path: Path) -> CorpusReader | None:
    """Return the reader for a directory or one of its split files. Read only file headers."""
    if slt_datasets.is_dataset_directory(path):
        return slt_datasets.READER
    if sign_to_text.has_split_tables(path):
        return sign_to_text.READER
    return pickled.READER if find_split_file_sets(path, is_pickle) else None
