"""Glosses monolingual sentences with a text-to-gloss model, shard by shard."""

from argparse import Namespace
from collections.abc import Iterator
from itertools import batched, islice
from pathlib import Path

from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.data.span_dataset import SpanDataset, TargetSpec
from slt_fairseq.data.token_store import TokenStore
from slt_fairseq.files import compute_sha256, hash_lines, write_text
from slt_fairseq.files.ownership import remove_scratch_directory
from slt_fairseq.inference.loading import SavedModel
from slt_fairseq.progress import ProgressReporter, track_progress
from slt_fairseq.sentences.monolingual import count_sentences, read_sentences
from slt_fairseq.sentences.pairs import GlossTextPair
from slt_fairseq.text.table import write_table

SENTENCES_PER_SHARD = 5000  # also the most work that an interruption loses


def back_translate_sentences(
    checkpoint: Path,
    data: Path,
    sentences: Path,
    output: Path,
    beam: int,
    cpu: bool = False,
    shards: slice | None = None,
) -> int:
    """Write a table of gloss and text, or only cache some `shards`. Return the sentence count.

    Finished shards are cached beside `output` under a hash of their inputs, so a rerun resumes
    and never reuses the output of another model.
    """
    saved_model = SavedModel(checkpoint, data, "slt_glossing", cpu)
    cache_directory = output.with_name(f"{output.name}.shards")
    model_key = f"{compute_sha256(checkpoint)} {beam}"
    total = count_sentences(sentences)
    selection = shards or slice(None)
    starts = range(0, total, SENTENCES_PER_SHARD)[selection]
    sentence_count = sum(min(SENTENCES_PER_SHARD, total - start) for start in starts)

    def iterate_pairs(bar: ProgressReporter) -> Iterator[tuple[str, str]]:
        all_shards = batched(read_sentences(sentences), SENTENCES_PER_SHARD, strict=False)
        for shard in islice(all_shards, selection.start, None, selection.step):
            path = cache_directory / hash_lines([model_key, *shard])
            if not path.exists():
                write_text(path, "\n".join(generate_glosses(saved_model, list(shard), beam)))
            yield from zip(path.read_text(encoding="utf-8").split("\n"), shard, strict=True)
            bar.update(len(shard))

    with track_progress("back-translating", sentence_count, "sentence") as bar:
        if shards:
            return sum(1 for _ in iterate_pairs(bar))
        write_table(output, GlossTextPair._fields, iterate_pairs(bar))
    remove_scratch_directory(cache_directory)
    return sentence_count


def generate_glosses(saved_model: SavedModel, texts: list[str], beam: int) -> list[str]:
    task, ids = saved_model.task, list(map(str, range(len(texts))))
    gloss_vocabulary = task.data.gloss_vocabulary
    store = TokenStore(task.data.path, ids, texts, task.data.text_vocabulary, "text")
    clips = [Clip(clip_id, "", "", "", "") for clip_id in ids]
    generator = task.build_generator([saved_model.model], Namespace(beam=beam, unkpen=float("inf")))
    hypotheses = [""] * len(texts)
    dataset = SpanDataset(clips, store, TargetSpec("gloss", gloss_vocabulary), gloss_vocabulary)
    for batch in saved_model.iterate_batches(dataset):
        nbests = task.inference_step(generator, [saved_model.model], batch)
        for index, nbest in zip(batch["id"].tolist(), nbests, strict=True):
            hypotheses[index] = gloss_vocabulary.decode(nbest[0]["tokens"].tolist())
    return hypotheses
