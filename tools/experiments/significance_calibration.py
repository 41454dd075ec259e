"""Error rates of the intervals and paired tests: python significance_calibration.py [SET_COUNT]

Draws test sets from a simulated population of sentences, whose true scores are known.
"""

import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np

from slt_fairseq.llm.judge_scores import estimate_mean
from slt_fairseq.metrics import vectorized
from slt_fairseq.metrics.resampling import ALPHA, compute_half_width, run_paired_test
from slt_fairseq.metrics.scorer import COUNT_KEYS, DEFAULT_SMOOTHING, Scorer

SEED = 1
# The number of distinct sentences, and a key of `CLIP_COUNTS`.
CONDITIONS = [*product((12, 46), ("1", "40", "unequal")), (200, "1")]
VOCABULARY_SIZE = 200
# Mean word error probability of the baseline, an equally good system and a better one.
ERROR_RATES = (0.3, 0.3, 0.2)
VARIANT_COUNT = 3  # distinct outputs of one system for the clips of one sentence
METRICS = {
    "BLEU-4": lambda sums: vectorized.compute_bleu(sums, DEFAULT_SMOOTHING),
    "chrF": lambda sums: vectorized.compute_chrf(sums[..., len(COUNT_KEYS) :]),
    "WER": vectorized.compute_wer,
}
CLIP_COUNTS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "1": lambda rng, size: np.ones(size, int),
    "40": lambda rng, size: np.full(size, 40),
    "unequal": lambda rng, size: np.ceil(rng.lognormal(2, 1, size)).astype(int),
}


def simulate_population(size: int) -> np.ndarray:
    """Return (systems, sentences, variants, columns) statistics.

    Each system has its own difficulty for each sentence, so a sentence's clips are correlated.
    """
    rng, scorer = np.random.default_rng(SEED), Scorer([])
    words = ["".join(rng.choice(list("abcdefghijklmnop"), 5)) for _ in range(VOCABULARY_SIZE)]

    def add_errors(reference: list[str], rate: float) -> str:
        """Delete a word, replace it, or replace it with two."""
        edited = (
            rng.choice(words, rng.choice([0, 1, 1, 2])) if rng.random() < rate else [word]
            for word in reference
        )
        return " ".join(word for replacement in edited for word in replacement)

    references = [list(rng.choice(words, rng.integers(5, 16))) for _ in range(size)]
    texts = [" ".join(reference) for reference in references for _ in range(VARIANT_COUNT)]
    statistics = []
    for mean in ERROR_RATES:
        rates = rng.beta(4 * mean, 4 * (1 - mean), size)
        outputs = [
            add_errors(reference, rate)
            for reference, rate in zip(references, rates, strict=True)
            for _ in range(VARIANT_COUNT)
        ]
        statistics.append(
            [clip.counts + clip.chrf for clip in scorer.compute_statistics(outputs, texts)]
        )
    population = np.array(statistics, float).reshape(len(ERROR_RATES), size, VARIANT_COUNT, -1)
    # Each sentence occurs again with the first two systems exchanged, so their scores are equal.
    return np.concatenate([population, population[[1, 0, 2]]], axis=1)


def measure_rates(
    population: np.ndarray, sentence_count: int, repeats: str, set_count: int
) -> dict[tuple[str, str], float]:
    """Return percentages of the test sets, by figure and metric."""
    rng, totals = np.random.default_rng(SEED), population.sum((1, 2))
    hits = Counter[tuple[str, str]]()
    for _ in range(set_count):
        sentences = rng.choice(population.shape[1], sentence_count)
        clip_counts = CLIP_COUNTS[repeats](rng, sentence_count)
        uses = rng.multinomial(clip_counts, [1 / VARIANT_COUNT] * VARIANT_COUNT)
        baseline, equal, better = (population[:, sentences] * uses[..., None]).sum(2)
        weights = baseline[:, COUNT_KEYS.index("ref_tokens")]
        for name, metric in METRICS.items():
            true_score, _, true_better_score = metric(totals)
            compare = partial(run_paired_test, metric, baseline=baseline, weights=weights)
            p_value, (low, high) = compare(better)
            error = abs(metric(baseline.sum(0)) - true_score)
            hits["false positives", name] += compare(equal).p_value <= ALPHA
            hits["score coverage", name] += error <= compute_half_width(metric, baseline, weights)
            hits["difference coverage", name] += low <= true_better_score - true_score <= high
            hits["power", name] += p_value <= ALPHA
        hits["judge coverage", "rating"] += covers_mean_rating(rng, clip_counts)
    return {key: 100 * count / set_count for key, count in hits.items()}


def covers_mean_rating(rng: np.random.Generator, clip_counts: np.ndarray) -> bool:
    """Ratings run from 1 to 10, and their true mean is 1 + 9 * 0.6."""
    sentences = np.arange(len(clip_counts)).repeat(clip_counts)
    ratings = 1 + rng.binomial(9, rng.beta(3, 2, len(clip_counts))[sentences])
    interval = estimate_mean(list(zip(map(str, sentences), ratings.tolist(), strict=True)), (1, 10))
    return interval["low"] <= 6.4 <= interval["high"]


def main(set_count: int) -> None:
    population = simulate_population(2000)
    for sentence_count, repeats in CONDITIONS:
        print(f"{sentence_count} sentences, clips per sentence: {repeats}")
        rates = measure_rates(population, sentence_count, repeats, set_count)
        for (figure, name), rate in sorted(rates.items()):
            print(f"  {figure:<20}{name:<8}{rate:5.1f} %", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
