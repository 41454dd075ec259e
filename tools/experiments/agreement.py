"""Measure recombination on rule-made languages. Run it with `python -m`."""

import random
from statistics import fmean

from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.sentences.recombination import Recombiner, create_recombiner
from tests.sentences.inflecting_languages import LANGUAGES, build_all_pairs

TRAIN_SENTENCE_COUNT = 40
SEEDS = range(10, 15)  # the thresholds were chosen with lower seeds


def main() -> None:
    print("language, method: % correct, % of the grammar covered")
    for lang in LANGUAGES:
        all_pairs = build_all_pairs(lang)
        scores: dict[str, list[tuple[float, float]]] = {"plain": [], "default": []}
        for seed in SEEDS:
            train = random.Random(seed).sample(all_pairs, TRAIN_SENTENCE_COUNT)
            clips = [Clip(str(index), "", *pair) for index, pair in enumerate(train)]
            recombiners = Recombiner(clips), create_recombiner(clips, has_discovered_glosses=False)
            for values, recombiner in zip(scores.values(), recombiners, strict=True):
                pairs = {pair for pair, _ in recombiner.generate_pairs(2 * len(all_pairs), seed)}
                count = len(pairs.intersection(all_pairs))
                values.append((count / len(pairs), count / (len(all_pairs) - len(train))))
        for name, values in scores.items():
            correct, covered = (100 * fmean(column) for column in zip(*values, strict=True))
            print(f"{lang}, {name}: {correct:.1f}, {covered:.1f}")


if __name__ == "__main__":
    main()
