import numpy as np
import pytest

from slt_fairseq.discovery.significance import (
    ClipDescription,
    find_refuted_units,
    run_pairing_test,
)

UNIT_COUNT = 20


def sample_clips(rng, prefix, sentence_count, repetition_count=1):
    """Each signer has their own words, and long sentences have theirs."""
    clips = []
    for index in range(sentence_count):
        signer, is_long = rng.integers(2, size=2)
        units = np.append(rng.choice(5, 2) + 5 * signer, rng.choice(5, 2) + 10 + 5 * is_long)
        frame_count = int(rng.integers(40, 50) * (1 + is_long))
        clip = ClipDescription(f"{prefix}{index}", str(signer), frame_count, units)
        clips += [clip] * repetition_count
    return clips


def encode_units(clips):
    return np.array([np.isin(np.arange(UNIT_COUNT), clip.units) for clip in clips], float)


@pytest.mark.parametrize("repetition_count", [1, 20])
def test_signer_length_and_repeated_sentences_are_no_evidence(repetition_count):
    p_values = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        dev, train = sample_clips(rng, "dev", 25, repetition_count), sample_clips(rng, "", 150)
        groups = [(int(clip.signer), 2 + (clip.frame_count > 60)) for clip in dev]
        evidence = np.array([np.isin(np.arange(UNIT_COUNT) // 5, group) for group in groups])
        noise = rng.normal(0, 0.1, (25, UNIT_COUNT)).repeat(repetition_count, 0)
        p_values.append(run_pairing_test(evidence + noise, dev, train, rng).p_value)
    assert min(p_values) > 0.001
    assert 0.3 < np.mean(p_values) < 0.7


def test_true_evidence_is_significant_with_six_dev_sentences():
    rng = np.random.default_rng(0)
    dev, train = sample_clips(rng, "dev", 6), sample_clips(rng, "", 150)
    accuracy, p_value = run_pairing_test(encode_units(dev), dev, train, rng)
    assert accuracy > 0.8
    assert p_value < 0.005


def test_only_a_unit_that_dev_can_test_is_refuted():
    dev = sample_clips(np.random.default_rng(0), "dev", 200)
    evidence = encode_units(dev)
    evidence[:, 0] = [clip.signer == "0" for clip in dev] - 0.01 * evidence[:, 0]
    assert np.flatnonzero(find_refuted_units(evidence, dev)).tolist() == [0]
    assert not find_refuted_units(evidence[:10], dev[:10]).any()
