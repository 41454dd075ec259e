import itertools
import math
import random
from collections import Counter

import pytest
from sacrebleu.metrics import BLEU, CHRF

from slt_fairseq import __version__
from slt_fairseq.corpus.catalog import CORPORA
from slt_fairseq.errors import SltError
from slt_fairseq.metrics.rouge import compute_rouge_l
from slt_fairseq.metrics.scorer import (
    COUNT_KEYS,
    SCORES_FORMAT,
    SMOOTHING_METHODS,
    TOKENIZERS,
    Scorer,
)
from slt_fairseq.metrics.wer import count_edits
from slt_fairseq.text.table import read_table

BLEUS = ["bleu1", "bleu2", "bleu3", "bleu4"]
HYPOTHESES = [
    "morgen regen im norden und im süden",
    "es bleibt trocken",
    "am tag scheint die sonne im westen",
]
REFERENCES = [
    "morgen regen im norden und schnee im süden",
    "in der nacht bleibt es meist trocken",
    "am tag scheint die sonne",
]
WORDS = ["Regen", "regen", "süd,", "ήλιος", "雨", "3.5", "im", "(nord)", "und", "kalt."]


def generate_random_references(rng, count):
    return [" ".join(rng.choices(WORDS, k=rng.randint(1, 10))) for _ in range(count)]


def inject_word_errors(rng, sentences, rate):
    """Replace words at `rate` by up to two random ones."""

    def corrupt_word(word):
        return rng.choices(WORDS, k=rng.randint(0, 2)) if rng.random() < rate else [word]

    return [
        " ".join(new for word in text.split() for new in corrupt_word(word)) for text in sentences
    ]


def generate_test_set(seed, count=30):
    rng = random.Random(seed)
    references = generate_random_references(rng, count)
    return inject_word_errors(rng, references, 0.3), references


def generate_token_lists(seed, count):
    rng = random.Random(seed)
    for _ in range(count):
        yield [rng.choices(["a", "ab", "ü", "雨"], k=rng.randint(0, 5)) for _ in range(2)]


@pytest.mark.parametrize(
    ("ending", "bleus", "rouges"),
    [
        ("", [73.96, 63.13, 56.69, 52.57], {1: 72.22, 1.2: 71.82, "P/R": 67.64}),
        (" .", [77.46, 65.68, 57.05, 49.10], {1: 76.61, 1.2: 76.09, "P/R": 72.52}),
    ],
)
def test_known_scores(ending, bleus, rouges):
    hypotheses = [text + ending for text in HYPOTHESES]
    references = [text + ending for text in REFERENCES]
    for beta, rouge in rouges.items():
        scores = Scorer(REFERENCES, rouge_beta=beta).compute_scores(hypotheses, references)
        assert [round(scores[key], 2) for key in [*BLEUS, "rouge_l"]] == [*bleus, rouge]


@pytest.mark.parametrize(("smooth", "expected"), [("exp", 35.36), ("none", 0)])
def test_smoothing(smooth, expected):
    scorer = Scorer(REFERENCES, smooth=smooth)
    scores = scorer.compute_scores(["es bleibt trocken heute"], ["es bleibt morgen trocken"])
    assert round(scores["bleu4"], 2) == expected


def test_default_scores_and_signatures():
    scores = Scorer(REFERENCES).compute_scores(HYPOTHESES, REFERENCES)
    SCORES_FORMAT.check_header(scores, "scores")
    assert round(scores["rouge_l"], 2) == 71.82
    edits = [scores[key] for key in ("substitutions", "deletions", "insertions")]
    assert edits == [1, 5, 2]
    assert (scores["wer"], scores["length_ratio"], scores["sentences"]) == (40, 17 / 20, 3)
    signatures = scores["signatures"]
    assert list(signatures) == [*BLEUS, "chrf", "rouge_l", "wer", "exact_match"]
    assert signatures["bleu4"].startswith("nrefs:1|case:mixed|eff:no|tok:13a|smooth:exp|version:")
    version = f"version:slt_fairseq-{__version__}"
    assert signatures["rouge_l"] == f"nrefs:1|case:mixed|tok:13a|beta:1.2|{version}"
    assert signatures["wer"] == f"nrefs:1|case:mixed|tok:13a|sub:4|del:3|ins:3|{version}"


@pytest.mark.parametrize("lowercase", [False, True])
@pytest.mark.parametrize(
    ("tokenize", "smooth"), list(zip(TOKENIZERS, itertools.cycle(SMOOTHING_METHODS)))
)
@pytest.mark.parametrize("count", [1, 30])
def test_bleu_and_chrf_equal_sacrebleu(count, tokenize, smooth, lowercase):
    hypotheses, references = generate_test_set(0, count)
    scorer = Scorer(REFERENCES, lowercase=lowercase, tokenize=tokenize, smooth=smooth)
    scores = scorer.compute_scores(hypotheses, references)
    metrics = {
        key: BLEU(lowercase, tokenize=tokenize, smooth_method=smooth, max_ngram_order=order)
        for order, key in enumerate(BLEUS, 1)
    }
    for key, metric in {**metrics, "chrf": CHRF(lowercase=lowercase)}.items():
        assert scores[key] == pytest.approx(metric.corpus_score(hypotheses, [references]).score)
        assert scores["signatures"][key] == str(metric.get_signature())


def test_rouge_l_against_every_subsequence():
    def list_subsequences(tokens):
        sizes = range(len(tokens) + 1)
        return {chosen for size in sizes for chosen in itertools.combinations(tokens, size)}

    for hypothesis, reference in generate_token_lists(1, 300):
        common = max(map(len, list_subsequences(hypothesis) & list_subsequences(reference)))
        expected = common and 2 * common / (len(hypothesis) + len(reference))
        assert compute_rouge_l(hypothesis, reference, 1) == pytest.approx(expected)


def iterate_alignments(hypothesis, reference):
    """Yield every alignment from the end, by preference: Match, Substitute, Insert, Delete."""
    if not hypothesis and not reference:
        yield ""
    if hypothesis and reference:
        step = "M" if hypothesis[-1] == reference[-1] else "S"
        yield from (step + rest for rest in iterate_alignments(hypothesis[:-1], reference[:-1]))
    if hypothesis:
        yield from ("I" + rest for rest in iterate_alignments(hypothesis[:-1], reference))
    if reference:
        yield from ("D" + rest for rest in iterate_alignments(hypothesis, reference[:-1]))


def find_best_edits(hypothesis, reference):
    edits = (tuple(map(steps.count, "SDI")) for steps in iterate_alignments(hypothesis, reference))
    return min(edits, key=lambda counts: 4 * counts[0] + 3 * counts[1] + 3 * counts[2])


def test_wer_against_every_alignment():
    for hypothesis, reference in generate_token_lists(2, 300):
        assert count_edits(hypothesis, reference) == find_best_edits(hypothesis, reference)


def test_wer_breaks_ties_in_a_fixed_order():
    for letters in itertools.product("abc", repeat=5):
        for other in ("abca", "cab"):
            assert count_edits(letters, other) == find_best_edits(letters, other)
            assert count_edits(other, letters) == find_best_edits(other, letters)


@pytest.mark.parametrize(
    ("hypothesis", "reference", "edits"),
    [
        ("ba", "ab", (0, 1, 1)),  # cheaper than two substitutions
        ("cxy", "abc", (3, 0, 0)),  # as cheap as two deletions and two insertions
        ("dexyz", "abcde", (0, 3, 3)),  # six edits, where unit costs find five
        ("x" * 300, "a" * 200, (200, 0, 100)),
    ],
    ids=["swap", "tie", "shift", "long"],
)
def test_wer_costs(hypothesis, reference, edits):
    assert count_edits(hypothesis, reference) == edits


@pytest.mark.parametrize("seed", range(5))
def test_counts_add_up_to_the_scores_of_the_whole_set(seed):
    hypotheses, references = generate_test_set(seed)
    scorer = Scorer(REFERENCES, smooth=SMOOTHING_METHODS[seed % len(SMOOTHING_METHODS)])
    total = Counter()
    for start, end in itertools.pairwise([0, 0, 1, 7 + seed, 30]):
        counts = scorer.compute_counts(hypotheses[start:end], references[start:end])
        assert {type(count) for count in counts.values()} == {int}
        total.update(counts)
    assert dict(total) == scorer.compute_counts(hypotheses, references)
    floats = {key: float(count) for key, count in total.items()}
    scores = scorer.compute_scores(hypotheses, references)
    assert scorer.compute_bleu_from_counts(floats) == scores["bleu4"]
    assert scorer.compute_wer_from_counts(floats) == scores["wer"]


def test_an_empty_batch_counts_zero_and_has_no_wer():
    scorer = Scorer(REFERENCES)
    counts = scorer.compute_counts([], [])
    assert counts == dict.fromkeys(COUNT_KEYS, 0)
    assert scorer.compute_bleu_from_counts(counts) == 0
    assert math.isnan(scorer.compute_wer_from_counts(counts))


@pytest.mark.parametrize("seed", range(5))
def test_sentence_order_is_irrelevant(seed):
    hypotheses, references = generate_test_set(seed)
    pairs = list(zip(hypotheses, references, strict=True))
    random.Random(seed).shuffle(pairs)
    scorer = Scorer(REFERENCES)
    assert scorer.compute_scores(*zip(*pairs, strict=True)) == scorer.compute_scores(
        hypotheses, references
    )


@pytest.mark.parametrize(
    ("hypothesis", "reference"),
    [
        (" su\u0308dlich\u00a0der Donau  Böen.", "südlich der\u200b Donau Böen."),
        ("πού είναι το νοσοκομείο", "πού είναι το νοσοκομείο"),
        ("明天 会 下雨 。", "明天会下雨。"),
    ],
)
def test_equal_text_is_perfect(hypothesis, reference):
    scores = Scorer([reference]).compute_scores([hypothesis], [reference])
    assert {scores[key] for key in [*BLEUS, "chrf", "rouge_l", "exact_match"]} == {100}
    assert scores["wer"] == 0


@pytest.mark.parametrize(
    ("hypothesis", "reference"),
    [
        ("es wird schon warm", "es wird schön warm"),
        ("πού είναι το σχολείο", "πού είναι το νοσοκομείο"),
        ("明天下雪", "明天下雨"),
    ],
)
def test_one_wrong_token_in_four(hypothesis, reference):
    scores = Scorer([reference]).compute_scores([hypothesis], [reference])
    assert [scores[key] for key in ("bleu1", "rouge_l", "wer")] == pytest.approx([75, 75, 25])
    assert scores["exact_match"] == 0


def test_lowercase_applies_to_every_score():
    pair = ["ÜBER ΚΑΛΌΣ Nebel Frost"], ["über καλός nebel frost"]
    assert Scorer(REFERENCES).compute_scores(*pair)["wer"] == 100
    scores = Scorer(REFERENCES, lowercase=True).compute_scores(*pair)
    assert {key: scores[key] for key in scores["signatures"] if scores[key] != 100} == {"wer": 0}
    assert all("case:lc" in signature for signature in scores["signatures"].values())


def test_empty_hypotheses_score_zero():
    scores = Scorer(REFERENCES).compute_scores(["", " ", ""], REFERENCES)
    assert {scores[key] for key in [*BLEUS, "chrf", "rouge_l", "length_ratio"]} == {0}
    assert (scores["wer"], scores["deletions"]) == (100, 20)


@pytest.mark.parametrize("text", ["ήλιος", "明天"])
def test_glosses_are_split_at_spaces_only(text):
    scores = Scorer([text], glosses=True).compute_scores(["ΕΓΩ(2) 明天"], ["ΕΓΩ(1) 明天"])
    assert (scores["ref_tokens"], scores["wer"]) == (2, 50)


def test_clips_without_glosses_are_left_out():
    scorer = Scorer(REFERENCES, glosses=True)
    assert scorer.compute_counts(["A B", "C"], ["A", ""]) == scorer.compute_counts(["A B"], ["A"])
    assert scorer.compute_scores(["A B", "C"], ["A", ""]) == scorer.compute_scores(["A B"], ["A"])


@pytest.mark.parametrize(
    ("hypotheses", "references", "message"),
    [
        ([], [], "no references"),
        (["a"], ["a", "b"], "1 hypotheses for 2 references"),
        (["a", "b"], ["a", " "], "empty reference"),
    ],
)
def test_invalid_input_raises_instead_of_scoring(hypotheses, references, message):
    with pytest.raises(SltError, match=message):
        Scorer(REFERENCES).compute_scores(hypotheses, references)


def test_chinese_is_scored_by_words_on_request_or_in_a_quotation():
    assert (
        Scorer(["明天 下雨"], tokenize="none").compute_scores(["明天 下雪"], ["明天 下雨"])["wer"]
        == 50
    )
    assert (
        Scorer(["雨 heißt Regen"]).compute_scores(["雨 heißt Schnee"], ["雨 heißt Regen"])[
            "ref_tokens"
        ]
        == 3
    )


@pytest.mark.parametrize(("fewest", "most", "nrefs"), [(3, 3, "3"), (1, 4, "var")])
def test_several_references_equal_sacrebleu(fewest, most, nrefs):
    rng = random.Random(most)
    truth = generate_random_references(rng, 40)
    references = [
        [text or "im" for text in inject_word_errors(rng, [true] * rng.randint(fewest, most), 0.3)]
        for true in truth
    ]
    hypotheses = inject_word_errors(rng, truth, 0.25)
    streams = list(itertools.zip_longest(*references))
    metrics = {"bleu4": BLEU(), "chrf": CHRF()}

    scores = Scorer(REFERENCES).compute_scores(hypotheses, references)
    for key, metric in metrics.items():
        assert scores[key] == metric.corpus_score(hypotheses, streams).score
        assert scores["signatures"][key] == str(metric.get_signature())
    assert scores["bleu1"] == BLEU(max_ngram_order=1).corpus_score(hypotheses, streams).score
    assert all(text.startswith(f"nrefs:{nrefs}|") for text in scores["signatures"].values())
    reordered = Scorer(REFERENCES).compute_scores(hypotheses, [own[::-1] for own in references])
    assert (
        reordered | {"chrf": scores["chrf"]} == scores
    )  # sacreBLEU's chrF takes the first of a tie


def test_wer_rouge_and_exact_match_take_each_sentence_s_best_reference():
    hypotheses = ["a b c", "a b", "x"]
    references = [["x y z", "a b c d"], ["a", "a b c"], ["y", "x", ""]]
    scores = Scorer(REFERENCES, rouge_beta=1).compute_scores(hypotheses, references)
    assert scores["wer"] == 100 * (1 + 1 + 0) / (4 + 3 + 1)
    assert scores["ref_tokens"] == 3 + 1 + 1  # BLEU's: the closest in length
    assert scores["rouge_l"] == pytest.approx(100 * (6 / 7 + 4 / 5 + 1) / 3)
    assert scores["exact_match"] == 100 / 3
    assert scores["signatures"]["wer"].startswith("nrefs:2|")


@pytest.mark.parametrize(
    ("glosses", "cleaned"),
    [
        ("__ON__ REGEN __EMOTION__ REGEN __OFF__", "REGEN"),
        ("loc-NORD cl-KOMMEN WOLKE-PLUSPLUS loc-SUEDRAUM-PLUSPLUS", "NORD KOMMEN WOLKE SUED"),
        ("NORDRAUM RAUM NORD-RAUM RAUMFAHRT", "NORD RAUM NORD-RAUM RAUMFAHRT"),
        ("WIE AUSSEHEN WIE __PU__ AUSSEHEN SOWIE AUSSEHEN", "WIE-AUSSEHEN SOWIE AUSSEHEN"),
        ("A B", "A+B"),
        ("A A B+C D IX E T-SHIRT", "A+A+B+C+D IX E T-SHIRT"),
        ("K SCH A NN E TISCH A DANN B", "K SCH+A+NN+E TISCH A DANN B"),
        ("neg-WARM negalp-MUSS poss-MEIN HABEN2", "NEG-WARM NEGALP-MUSS POSS-MEIN HABEN2"),
        ("WIND WIND WIND STARK WIND", "WIND STARK WIND"),
        ("", ""),
    ],
)
def test_the_gloss_clean_up_of_phoenix_in_either_case(glosses, cleaned):
    clean_glosses = CORPORA["phoenix14t"].conventions.clean_glosses
    assert clean_glosses(glosses) == clean_glosses(glosses.lower()) == cleaned


def test_gloss_clean_up_applies_to_both_sides_in_validation_too():
    texts = ["regen regen loc-nord neg-warm", "__on__"], ["REGEN NORDRAUM neg-WARM", "WIND WIND"]
    scorer = Scorer(REFERENCES, corpus="phoenix14t", glosses=True)
    scores = scorer.compute_scores(*texts)
    assert scores["wer"] == scorer.compute_wer_from_counts(scorer.compute_counts(*texts)) == 25
    assert scores["signatures"]["wer"].startswith("nrefs:1|case:lc|tok:none|")
    assert scores["signatures"]["wer"].endswith("|cleanup:phoenix14t")
    assert "with_dot" not in scores


@pytest.mark.parametrize("glosses", [False, True])
@pytest.mark.parametrize("corpus", ["csl_daily", "gsl", "lsat"])
def test_other_corpora_are_scored_as_they_are_written(corpus, glosses):
    texts = ["A A loc-B ."], ["a B"]
    scores = Scorer(REFERENCES, corpus=corpus, glosses=glosses).compute_scores(*texts)
    assert scores == Scorer(REFERENCES, glosses=glosses).compute_scores(*texts)
    assert "with_dot" not in scores


def test_an_unknown_corpus_is_rejected():
    with pytest.raises(SltError, match=r"corpus is 'phoenix'; choose from: .*phoenix14t"):
        Scorer(REFERENCES, corpus="phoenix")


@pytest.mark.parametrize(
    ("hypothesis_suffix", "reference_suffix"), [("", ""), (" .", ""), ("", " ."), (".", " .")]
)
def test_phoenix_has_both_forms_whichever_the_files_hold(hypothesis_suffix, reference_suffix):
    texts = (
        [text + hypothesis_suffix for text in HYPOTHESES],
        [text + reference_suffix for text in REFERENCES],
    )
    scores = Scorer(REFERENCES, corpus="phoenix14t").compute_scores(*texts)
    dotted = scores.pop("with_dot")
    keys = [*BLEUS, "rouge_l"]
    assert [round(scores[key], 2) for key in keys] == [73.96, 63.13, 56.69, 52.57, 71.82]
    assert [round(dotted[key], 2) for key in keys] == [77.46, 65.68, 57.05, 49.10, 76.09]
    assert scores.keys() - dotted.keys() == SCORES_FORMAT.version_header.keys()
    for key, plain in Scorer(REFERENCES).compute_scores(*texts)["signatures"].items():
        assert scores["signatures"][key] == plain + "|dot:no"
        assert dotted["signatures"][key] == plain + "|dot:yes"


@pytest.mark.parametrize(("split", "raw", "cleaned"), [("dev", 3748, 3747), ("test", 4264, 4259)])
def test_gloss_tokens_of_the_real_phoenix_references(real_data, split, raw, cleaned):
    path = real_data / f"phoenix14t/annotations/PHOENIX-2014-T.{split}.corpus.csv"
    references = [row["orth"] for row in read_table(path, ["orth"])]
    assert (
        Scorer(REFERENCES, glosses=True).compute_counts(references, references)["ref_tokens"] == raw
    )
    lowered = [glosses.lower() for glosses in references]
    counts = Scorer(REFERENCES, corpus="phoenix14t", glosses=True).compute_counts(
        lowered, references
    )
    assert (counts["ref_tokens"], counts["exact_matches"]) == (cleaned, len(references))
