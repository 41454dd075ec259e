"""The README.md of a packed model: its architecture, training data, scores and limitations."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import SPLITS
from slt_fairseq.corpus.reader_types import Corpus
from slt_fairseq.corpus.statistics import compute_corpus_statistics
from slt_fairseq.report.experiments import BASELINE_METHOD
from slt_fairseq.report.markdown import format_bullet_list, format_markdown_table
from slt_fairseq.report.scoring import score_hypotheses, serialize_scores
from slt_fairseq.report.synthetic_data import NO_SOURCE_MESSAGE

METRIC_LABELS = {"bleu4": "BLEU-4", "chrf": "chrF", "rouge_l": "ROUGE-L", "wer": "WER"}
RESEARCH_USE_WARNING = (
    "**This is a research tool, and no substitute for an interpreter.** Its sentences can be "
    "fluent and wrong, even with a high confidence. Do not rely on it in medical, legal, "
    "educational or emergency settings."
)
CONFIDENCE_METRIC_LABELS = {
    "mean_confidence": "Mean confidence",
    "mean_chrf": "Mean chrF",
    "correlation": "Correlation",
    "mae": "MAE",
    "constant_mae": "Constant's MAE",
    "rmse": "RMSE",
    "constant_rmse": "Constant's RMSE",
}
NO_CONFIDENCE_MESSAGE = (
    "This model gives no confidence and flags no input, since too few train or dev clips were "
    "available when it was packed, or they could not be decoded."
)
SIMULATED_WARNING = "**It learned from a simulated signer, and understands no real sign language.**"
_INPUT_DESCRIPTIONS = {
    "pose": (
        "{tracker} poses at {fps:g} frames/s, from videos, frame directories, .pose or .npy files"
    ),
    "rgb": "RGB frames of {size} pixels at {fps:g} frames/s, from videos or frame directories",
    "imported": ".npy arrays of {dim} imported features a frame; their extractor is not included",
    "gloss": "glosses; it cannot translate video, and serves only as a recipe's --init_model",
}


def describe_data(data: DataDirectory) -> dict[str, Any]:
    """Return the corpus statistics of the current manifests, defined as in stage 1."""
    counts = compute_corpus_statistics(Corpus({split: data.read_clips(split) for split in SPLITS}))
    return {
        "corpus": data.corpus,
        "lang": data.lang,
        "simulated": data.simulated,
        "splits": {
            split: {
                "clips": statistics["clips"],
                "signers": statistics["signer"]["unique"],
                "by_training_signers": statistics["signer"]["in_train"],
                "with_training_sentences": statistics["text"]["in_train"],
            }
            for split, statistics in counts["splits"].items()
        },
    }


def score_experiment(data: DataDirectory, directory: Path) -> dict[str, Any]:
    """Score the dev and test hypotheses in `directory`, whose scores.json may be stale."""
    return {
        split: serialize_scores(score_hypotheses(data, directory, split)[1]) for split in SPLITS[1:]
    }


def render_model_card(settings: Mapping[str, Any]) -> str:
    data, simulated = settings["data"], settings["data"]["simulated"]
    blocks = [
        "# Sign language translation model" + " (simulated)" * simulated,
        RESEARCH_USE_WARNING,
        SIMULATED_WARNING * simulated,
        "```bash\nslt translate INPUT... --model THIS_DIRECTORY\n```" * bool(settings["footage"]),
        "## Model",
        format_bullet_list(_list_model_details(settings)),
        "## Data",
        format_bullet_list([f"Corpus: {data['corpus']}. Language of the text: {data['lang']}."]),
        format_markdown_table(
            ["Split", "Clips", "Signers", "Clips by a signer in train", "With a sentence in train"],
            (_format_split_row(split, sizes) for split, sizes in data["splits"].items()),
        ),
        "## Scores" + " (simulated)" * simulated,
        *_format_score_blocks(settings["scores"]),
        format_bullet_list(settings.get("score_notes", [])),
        *_format_confidence_blocks(settings),
        "## Limits",
        format_bullet_list(_list_limitations(settings)),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _list_model_details(settings: Mapping[str, Any]) -> list[str]:
    networks, decoding = settings["networks"], settings["decoding"]
    features = networks.get("recognizer", networks["translator"])["features"]
    facts = [f"Input: {_INPUT_DESCRIPTIONS[features['kind']].format_map(features)}."]
    for name, network in networks.items():
        facts.append(
            f"{name.capitalize()}: {network['architecture']['arch']}, {network['weights']:,} "
            f"weights, on {network['features']['kind']} input (checkpoint "
            f"{network['checkpoint_sha256'][:12]})."
        )
    if settings["method"]:
        facts.append(f"Method: {settings['method']}.")
    if (synthetic_data := settings.get("synthetic_data")) is not None:
        facts.append(f"Synthetic data: {', '.join(synthetic_data) or 'none'}.")
        if settings["method"] not in ("", BASELINE_METHOD) and not synthetic_data:
            facts.append(f"The method {settings['method']} {NO_SOURCE_MESSAGE}.")
    if parent := settings["parent"]:
        suffix = ", which learned from a simulated signer" * parent["simulated"]
        facts.append(f"Fine-tuned from the packed model {parent['sha256'][:12]}{suffix}.")
    penalty = "lenpen" if decoding["gnmt_alpha"] < 0 else "gnmt_alpha"
    option_names = ["beam", penalty, *["lexical_weight"] * bool(decoding["lexical_weight"])]
    facts.append(f"Decoding: {', '.join(f'{name} {decoding[name]:g}' for name in option_names)}.")
    return [*facts, f"Packed by slt_fairseq {settings['release']}. model.json has all settings."]


def _format_split_row(split: str, sizes: Mapping[str, int]) -> list[str]:
    cells = {name: f"{count:,}" for name, count in sizes.items()}
    if not sizes["signers"]:
        cells.update(signers="unknown", by_training_signers="unknown")
    return [split, *cells.values()]


def _format_score_blocks(scores: Mapping[str, Any]) -> list[str]:
    if not scores:
        return ["This model was packed without scores."]
    rows = (
        [
            split,
            *(f"{values[key]:.2f}" for key in METRIC_LABELS),
            f"{values['distinct_sentences']:,}",
        ]
        for split, values in scores.items()
    )
    signatures = scores["test"]["signatures"]
    return [
        format_markdown_table(["Split", *METRIC_LABELS.values(), "Distinct sentences"], rows),
        "\n".join(f"- {label}: `{signatures[key]}`" for key, label in METRIC_LABELS.items()),
    ]


def _format_confidence_blocks(settings: Mapping[str, Any]) -> list[str]:
    if not settings["footage"]:
        return []
    heading = "## Confidence" + " (simulated)" * settings["data"]["simulated"]
    if not (confidence := settings["confidence"]):
        return [heading, NO_CONFIDENCE_MESSAGE]
    signals = ", ".join(
        f"{name} (weight {term['weight']:+.3g})"
        for name, term in confidence["regression"]["terms"].items()
    )
    facts = [
        "A sentence's confidence is its expected chrF, from 0 to 1. It was fitted on "
        f"{confidence['dev_clips']:,} dev clips of {confidence['dev_sentences']:,} distinct "
        "sentences, and holds only for input like theirs.",
        f"Signals: {signals}."
        if signals
        else "No signal predicted chrF on dev, so all unflagged sentences have one confidence.",
        "Input unlike the training clips is flagged as unfamiliar, and gets a low confidence. The "
        f"threshold was set on dev for {100 * confidence['false_alarm_rate']:.1f} % false alarms. "
        "Unflagged input can still be in another sign language.",
    ]
    if not (test := confidence["test"]):
        return [heading, format_bullet_list(facts)]
    clip_count = test["all"]["clips"]
    flagged_count = clip_count - test.get("unflagged", {"clips": 0})["clips"]
    facts.append(
        f"Flagged test clips: {flagged_count:,} of {clip_count:,}. The table compares the "
        "confidence with sentence chrF on test: Pearson's correlation, and the mean absolute "
        "(MAE) and root mean squared error (RMSE). The constant is dev's mean chrF, "
        f"{confidence['dev_chrf']:.3f}."
    )
    if (row := test.get("unflagged")) and signals and row["rmse"] >= row["constant_rmse"]:
        facts.append("On unflagged test clips, its RMSE is no lower than the constant's.")
    rows = (
        [
            name,
            *("undefined" if row[k] is None else f"{row[k]:.3f}" for k in CONFIDENCE_METRIC_LABELS),
        ]
        for name, row in test.items()
    )
    table = format_markdown_table(["Test clips", *CONFIDENCE_METRIC_LABELS.values()], rows)
    return [heading, format_bullet_list(facts), table]


def _list_limitations(settings: Mapping[str, Any]) -> list[str]:
    limits = [
        "It knows only its corpus's sign language, topics and signers. The scores say nothing "
        "about other people, cameras or subjects, on which it still writes a sentence.",
        "The corpus's licence, and the consent of its signers, may limit its use.",
    ]
    if footage := settings["footage"]:
        limits.append(
            f"It translates one sentence at a time. Input over {footage['max_seconds']:.1f} s is "
            "cut at estimated sentence boundaries, which may be wrong; the scores are for clips."
        )
        if footage["y_scale"] != 1 or footage["mirrored"]:
            flags = f"--y-scale {footage['y_scale']:.6g}" + " --mirrored" * footage["mirrored"]
            limits.append(f"Footage recorded like the corpus's needs {flags}.")
    return limits
