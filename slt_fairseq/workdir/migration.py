"""Finds a workdir's experiments, and derives experiment.json for those of earlier releases.

Those releases stored the method and tag only in directory names, which are parsed here alone.
"""

from pathlib import Path

from slt_fairseq.workdir.experiment import EXPERIMENT_FILE, ExperimentSettings, Task
from slt_fairseq.workdir.step_record import STEP_FILE, StepRecord, parse_flags

_TASKS: dict[str, Task] = {"recognizer": "recognition", "glosser": "glossing"}
_SOURCE_BY_TABLE = {"train.tsv": "training", "glossed.tsv": "monolingual"}


def load_experiments(workdir: Path) -> dict[str, ExperimentSettings]:
    """Return the settings of each experiment by its directory's name in exp/. Writes nothing."""
    names = {path.parent.name for path in workdir.glob(f"exp/*/{EXPERIMENT_FILE}")}
    names |= {path.parent.parent.name for path in workdir.glob(f"exp/*/*/{STEP_FILE}")}
    names |= {path.parent.name for path in workdir.glob(f"dump/synthetic/*/{STEP_FILE}")}
    return {name: load_experiment(workdir, name) for name in sorted(names)}


def load_experiment(workdir: Path, name: str) -> ExperimentSettings:
    directory = workdir / "exp" / name
    if (directory / EXPERIMENT_FILE).exists():
        return ExperimentSettings.load(directory)
    return _derive_settings(workdir, name)


def migrate_experiments(workdir: Path) -> None:
    """Write experiment.json for each experiment that lacks it. No step becomes out of date."""
    for name, settings in load_experiments(workdir).items():
        if not (workdir / "exp" / name / EXPERIMENT_FILE).exists():
            settings.save(workdir / "exp" / name)


def _derive_settings(workdir: Path, name: str) -> ExperimentSettings:
    prefix, _, tag = name.partition("_")
    flags: dict[str, str] = {}
    for step in ("vlp", "pretrain", "ctc", "text_to_gloss"):
        flags |= _read_flags(workdir / "exp" / name / step)
    seed = int(flags["--seed"]) if flags.get("--seed", "").isdecimal() else None
    if prefix in _TASKS:
        return ExperimentSettings(task=_TASKS[prefix], seed=seed)

    synthetic = f"dump/synthetic/{name}"
    pairs_record = StepRecord.load(workdir / synthetic)
    pairs_flags = _read_flags(workdir / synthetic)
    bank = flags.get("--bank") or pairs_flags.get("--bank")
    recognizer = flags.get("--recognized")
    for directory in filter(None, (bank, flags.get("--embeddings"))):
        if checkpoint := _read_flags(workdir / directory).get("--path"):
            recognizer = str(Path(checkpoint).parent.parent)
    parents = {
        "recognizer": recognizer,
        "bank": bank,
        "synthetic": flags.get("--synthetic") or (pairs_record and not flags and synthetic),
        "paraphrases": flags.get("--paraphrases"),
        "init_model": flags.get("--init-model"),
    }
    architecture = flags.get("--arch", "").removeprefix("slt_").partition("_")[0]
    return ExperimentSettings(
        task="translation",
        method=prefix,
        tag=tag,
        seed=seed,
        model="s2g2t" if "--recognized" in flags else architecture,
        sources=_list_sources(pairs_record) if pairs_record and parents["synthetic"] else (),
        parents={role: path for role, path in parents.items() if path},
    )


def _read_flags(step_directory: Path) -> dict[str, str]:
    record = StepRecord.load(step_directory)
    return parse_flags(record.commands[0]) if record else {}


def _list_sources(pairs_record: StepRecord) -> tuple[str, ...]:
    words = pairs_record.commands[0]
    tables = [Path(words[index + 1]) for index, word in enumerate(words) if word == "--pairs"]
    sources = [
        "pairs" if t.is_absolute() else _SOURCE_BY_TABLE.get(t.name, "pairs") for t in tables
    ]
    return (*sources, *(["recombined"] if "--recombined" in words else []))
