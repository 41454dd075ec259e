"""The clips of one split, with their terms and their windows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.discovery.significance import ClipDescription
from slt_fairseq.discovery.units import Sentence, TermSplitter, UnitInventory
from slt_fairseq.discovery.windows import WindowReader, choose_stride
from slt_fairseq.features.store import FeatureStore


@dataclass(frozen=True)
class Split:
    clips: Sequence[Clip]
    sentences: Sequence[Sentence]
    windows: WindowReader

    def encode(self, inventory: UnitInventory) -> list[np.ndarray]:
        """Return each clip's units."""
        return [inventory.encode(sentence) for sentence in self.sentences]

    def describe_clips(self, inventory: UnitInventory) -> list[ClipDescription]:
        keys = (" ".join(term.form for term in terms) for terms in self.sentences)
        signers = (clip.signer for clip in self.clips)
        frame_counts = self.windows.frame_counts.tolist()
        return list(
            map(ClipDescription, keys, signers, frame_counts, self.encode(inventory), strict=True)
        )

    def select_clips(self, indices: np.ndarray) -> Split:
        windows = self.windows
        return Split(
            [self.clips[index] for index in indices],
            [self.sentences[index] for index in indices],
            WindowReader(windows.store, windows.store_indices[indices], windows.stride),
        )


def load_splits(
    data: DataDirectory, train_clips: Sequence[Clip], dev_clips: Sequence[Clip]
) -> tuple[Split, Split]:
    """Return train and dev, without the clips in which the tracker found no signer."""
    splitter = TermSplitter([clip.text for clip in train_clips], data.lang)
    splits, stride = [], 0
    for name, all_clips in (("train", train_clips), ("dev", dev_clips)):
        store = FeatureStore(data.get_store_path(name))
        clips = [clip for clip in all_clips if clip.id not in store.no_signer]
        indices = store.get_clip_indices([clip.id for clip in clips], data.get_manifest_path(name))
        sentences = [splitter.split_terms(clip.text) for clip in clips]
        row_count = int(np.diff(store.offsets)[indices].sum())
        stride = stride or choose_stride(row_count, sum(map(len, sentences)))
        splits.append(Split(clips, sentences, WindowReader(store, indices, stride)))
    return splits[0], splits[1]
