"""The dataset under fairseq's own iterators."""

import logging

import numpy as np
import pytest

from slt_fairseq.errors import SltError
from slt_fairseq.text.vocabulary import PAD
from tests.helpers import SPLIT_SIZES, TRANSLATION_FLAGS, WORDS_BY_GLOSS, build_task_and_model


def build_stitching_task(workdir, flags=""):
    synthetic_flags = f"--synthetic {workdir}/synthetic --bank {workdir}/bank"
    task, _, _ = build_task_and_model(workdir, f"{TRANSLATION_FLAGS} {synthetic_flags} {flags}")
    task.load_dataset("train")
    return task


def collect_batches(task, split="train", epoch=1, **options):
    iterator = task.get_batch_iterator(dataset=task.dataset(split), epoch=epoch, **options)
    return list(iterator.next_epoch_itr(shuffle=split == "train"))


def collect_samples(batches):
    """Return (reference, frames) by sample index."""
    return {
        index: (reference, frames[:length].numpy().tobytes())
        for batch in batches
        for index, reference, frames, length in zip(
            batch["id"].tolist(),
            batch["references"],
            batch["net_input"]["src_tokens"],
            batch["net_input"]["src_lengths"],
            strict=True,
        )
    }


@pytest.mark.parametrize("split", SPLIT_SIZES)
@pytest.mark.parametrize("limit", [{"max_sentences": 8}, {"max_tokens": 300}])
def test_the_last_batch_is_kept(workdir, split, limit):
    task, _, _ = build_task_and_model(workdir, TRANSLATION_FLAGS)
    task.load_dataset(split)
    batches = collect_batches(task, split, required_batch_size_multiple=8, **limit)
    assert sorted(collect_samples(batches)) == list(range(SPLIT_SIZES[split]))


@pytest.mark.parametrize("worker_count", [0, 2])
def test_each_epoch_has_new_synthetic_samples_within_the_token_limit(workdir, worker_count):
    task, clip_count = build_stitching_task(workdir), SPLIT_SIZES["train"]
    samples_by_epoch = []
    for epoch in (1, 2, 3):
        batches = collect_batches(task, epoch=epoch, max_tokens=100, num_workers=worker_count)
        assert all(batch["net_input"]["src_tokens"][..., 0].numel() <= 100 for batch in batches)
        samples_by_epoch.append(collect_samples(batches))
        assert len(samples_by_epoch[-1]) == 2 * clip_count
    for index in range(2 * clip_count):
        assert len({epoch[index] for epoch in samples_by_epoch}) == (1 if index < clip_count else 3)


def test_draws_depend_on_seed_and_epoch_alone(workdir):
    def collect_third_epoch(flags, previous_epochs=(), worker_count=0):
        task = build_stitching_task(workdir, flags)
        for epoch in previous_epochs:
            collect_batches(task, epoch=epoch, max_sentences=8)
        np.random.seed(len(previous_epochs))
        batches = collect_batches(task, epoch=3, max_sentences=8, num_workers=worker_count)
        return list(collect_samples(batches).items())

    assert collect_third_epoch("--seed 5") == collect_third_epoch(
        "--seed 5", (1, 2), worker_count=2
    )
    assert collect_third_epoch("--seed 5") != collect_third_epoch("--seed 6")


def test_stitched_frames_match_their_glosses_and_have_one_signer(workdir):
    dataset = build_stitching_task(workdir, "--synthetic-ratio 2.5").dataset("train")
    assert len(dataset) == SPLIT_SIZES["train"] + round(2.5 * SPLIT_SIZES["train"])
    for index in range(SPLIT_SIZES["train"], len(dataset)):
        sample = dataset[index]
        frame_glosses = np.array(list(WORDS_BY_GLOSS))[sample.frames[:, :-1].argmax(1)]
        glosses = frame_glosses[np.append(True, frame_glosses[1:] != frame_glosses[:-1])].tolist()
        assert glosses == dataset.glosses.decode(sample.gloss).split()
        assert sample.reference == " and ".join(WORDS_BY_GLOSS[gloss] for gloss in glosses)
        assert len(set(sample.frames[:, -1])) == 1


def test_speed_jitter_resamples_whole_samples_in_order(workdir):
    plain = build_stitching_task(workdir).dataset("train")
    jittered = build_stitching_task(workdir, "--speed-jitter 0.3").dataset("train")
    speeds = plain.sizes / jittered.sizes
    assert 0.68 < speeds.min() < 0.8 and 1.2 < speeds.max() < 1.33
    for index in range(len(plain)):
        original, resampled = plain[index].frames.tolist(), jittered[index].frames.tolist()
        sources = [original.index(frame) for frame in resampled]
        assert len(sources) == jittered.num_tokens(index)
        assert sources[0] == 0 and sources[-1] == len(original) - 1
        assert set(np.diff(sources)) <= {0, 1, 2}


def test_every_pair_is_used_before_any_is_used_again(workdir):
    source = build_stitching_task(workdir).dataset("train").synthetic
    pair_indices = np.concatenate([source.sample_epoch(20, 1, epoch)[0] for epoch in range(1, 7)])
    size = len(source.pairs)
    assert sorted(pair_indices[:size]) == sorted(pair_indices[size : 2 * size]) == list(range(size))


@pytest.mark.parametrize(("flags", "limit"), [("--max-frames 30", None), ("", 30)])
def test_long_training_clips_are_shortened_and_counted(workdir, caplog, flags, limit):
    task, _, _ = build_task_and_model(workdir, f"{TRANSLATION_FLAGS} {flags}")
    task.load_dataset("train")
    long_clip_count = (task.dataset("train").store.n_frames > 30).sum()
    with caplog.at_level(logging.WARNING):
        batches = collect_batches(
            task, max_tokens=limit, max_sentences=8, max_positions=30, ignore_invalid_inputs=True
        )
    assert len(collect_samples(batches)) == SPLIT_SIZES["train"]
    assert max(batch["net_input"]["src_tokens"].size(1) for batch in batches) == 30
    assert (
        long_clip_count > 5
        and f"shortened to 30 frames: {long_clip_count} training clips (clip" in caplog.text
    )


@pytest.mark.parametrize("skip", [False, True])
def test_long_test_clips_are_not_shortened(workdir, skip):
    task, _, _ = build_task_and_model(workdir, f"{TRANSLATION_FLAGS} --max-frames 10")
    task.load_dataset("test")
    batches = collect_batches(
        task, "test", max_tokens=9, max_positions=9, ignore_invalid_inputs=skip
    )
    lengths = {batch["id"].item(): batch["net_input"]["src_lengths"].item() for batch in batches}
    assert lengths == dict(enumerate(task.dataset("test").store.n_frames))


def test_a_batch_has_fairseq_layout(workdir):
    task = build_stitching_task(workdir)
    batch = collect_batches(task, max_sentences=8)[0]
    target, previous = batch["target"], batch["net_input"]["prev_output_tokens"]
    assert batch["ntokens"] == (target != PAD).sum()
    assert (previous[:, 1:] == target[:, :-1])[previous[:, 1:] != PAD].all()
    text = task.build_bpe(None).decode(task.target_dictionary.string(target[0]))
    assert text == batch["references"][0]


def test_a_bank_may_hold_training_clips_only(workdir):
    bank = workdir / "bank/bank.tsv"
    bank.write_text(bank.read_text().replace("clip0\t", "clip60\t"))
    with pytest.raises(SltError, match=r"the bank names clips that are not in .*train.h5: clip60"):
        build_stitching_task(workdir)


def test_unfiltered_pairs_cannot_be_trained_on(workdir):
    with pytest.raises(SltError, match=r"not a .* of filtered pairs"):
        build_stitching_task(workdir, f"--synthetic {workdir}/pairs.tsv")
