from collections import Counter

import numpy as np
import pytest

from slt_fairseq.features.spans import compute_offsets
from slt_fairseq.features.store import Store
from slt_fairseq.signs.assembler import Assembler
from slt_fairseq.signs.bank import SignBank, SignInstance
from slt_fairseq.signs.boundary_distance import BoundaryFrames


def build_boundary_frames(bank, rows, stride=1):
    """Return the boundary frames of a store whose clips have equal lengths."""
    offsets = compute_offsets([len(rows) // len(bank.clips)] * len(bank.clips))
    store = Store(None, list(bank.clips), offsets, {"stride": stride})
    store.rows = rows
    return BoundaryFrames(bank, store, np.arange(len(bank.clips)))


def sample_signs(rng):
    signs = []
    for clip in range(12):
        frame, signer = 0, f"s{rng.integers(4)}"
        for _ in range(rng.integers(1, 4)):
            start = frame + rng.choice([0, 0, 2, 5])
            frame = start + rng.integers(1, 9)
            signs.append(
                SignInstance(f"c{clip}", signer, rng.choice(list("ABCDE")), start, frame, 1)
            )
    return signs


@pytest.mark.parametrize("draw", ["any_signer", "one_signer", "nearest"])
@pytest.mark.parametrize("seed", range(20))
def test_every_span_is_a_sign_of_the_right_gloss_or_a_real_transition(draw, seed):
    rng = np.random.default_rng(seed)
    signs = sample_signs(rng)
    bank = SignBank(signs)
    sequences = [rng.choice(list("ABCDEF"), rng.integers(1, 5)).tolist() for _ in range(60)]
    assembler = Assembler(bank, map(" ".join, sequences), draw)

    signer_vocabularies = [
        {sign.gloss for sign in signs if sign.signer == signer} for signer in bank.signers
    ]
    expected = {}
    for index, sequence in enumerate(sequences):
        if not set(sequence) <= set(bank.glosses):
            expected[index] = "not_in_bank"
        elif draw != "any_signer" and not any(
            set(sequence) <= vocabulary for vocabulary in signer_vocabularies
        ):
            expected[index] = "no_single_signer"
    assert assembler.find_unassemblable_sequences() == expected

    labels_by_span = {
        (bank.clips[sign.id], sign.start, sign.end): (sign.gloss, sign.signer) for sign in signs
    }
    for a, b in zip(signs, signs[1:], strict=False):  # noqa: RUF007
        if a.id == b.id and a.end < b.start and draw != "any_signer":
            labels_by_span[bank.clips[a.id], a.end, b.start] = (None, a.signer)
    sequence_indices = rng.choice(
        [index for index in range(len(sequences)) if index not in expected], 100
    )
    boundary_frames = draw == "nearest" and build_boundary_frames(
        bank, rng.normal(size=(12 * 10, 3)), stride=4
    )
    samples = assembler.assemble_samples(sequence_indices, rng, boundary_frames or None)
    assert len(samples) == 100
    for position, index in enumerate(sequence_indices):
        glosses, signers = zip(
            *(labels_by_span[tuple(span)] for span in samples[position].tolist()), strict=True
        )
        assert list(filter(None, glosses)) == sequences[index]
        assert glosses[0] and glosses[-1]
        assert draw == "any_signer" or len(set(signers)) == 1
        assert samples.compute_lengths(1)[position] == sum(
            end - start for _, start, end in samples[position]
        )


def build_two_signs(clip, signer, gap, second="B"):
    return [
        SignInstance(clip, signer, "A", 0, 10, 1),
        SignInstance(clip, signer, second, 10 + gap, 20 + gap, 1),
    ]


def assemble_samples(signs, draw="one_signer"):
    assembler = Assembler(SignBank(signs), ["B A"], draw)
    return assembler.assemble_samples(np.zeros(6000, int), np.random.default_rng(0))


def test_signers_are_sampled_uniformly_among_those_with_every_gloss():
    frequent_signs = [
        sign for index in range(8) for sign in build_two_signs(f"busy{index}", "busy", 0)
    ]
    samples = assemble_samples(
        build_two_signs("x", "rare", 0) + build_two_signs("y", "unable", 0, "C") + frequent_signs
    )
    clips = Counter(samples.spans[samples.offsets[:-1], 0].tolist())
    assert clips[1] == 0
    assert clips[0] / 6000 == pytest.approx(0.5, abs=0.03)


def test_transition_lengths_follow_the_corpus_distribution():
    gaps = [0, 0, 3, 7]
    samples = assemble_samples(
        [sign for index, gap in enumerate(gaps) for sign in build_two_signs(str(index), "s", gap)]
    )
    fractions = {
        gap: count / 6000
        for gap, count in Counter((samples.compute_lengths(1) - 20).tolist()).items()
    }
    assert fractions == pytest.approx({0: 0.5, 3: 0.25, 7: 0.25}, abs=0.03)


def test_any_signer_mixes_signers():
    samples = assemble_samples(
        build_two_signs("x", "one", 4) + build_two_signs("y", "other", 4), "any_signer"
    )
    first, second = samples.spans[:, 0].reshape(-1, 2).T
    assert (first != second).mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("frame_shape", [(1,), (32, 32, 3)])
def test_the_nearest_draw_continues_with_the_most_similar_frame(frame_shape):
    bank = SignBank(build_two_signs("dark", "s", 2) + build_two_signs("bright", "s", 2))
    rows = np.concatenate([np.full((22, *frame_shape), value, np.uint8) for value in (0, 200)])
    assembler, rng = Assembler(bank, ["B A"], "nearest"), np.random.default_rng(0)
    samples = assembler.assemble_samples(
        np.zeros(4000, int), rng, build_boundary_frames(bank, rows)
    )
    sign, transition, second = samples.spans[:, 0].reshape(-1, 3).T
    assert sign.mean() == pytest.approx(0.5, abs=0.03)
    # Unless all eight candidates come from the other clip.
    assert (sign != transition).mean() == pytest.approx(2**-8, abs=0.004)
    assert (transition != second).mean() == pytest.approx(2**-8, abs=0.004)
