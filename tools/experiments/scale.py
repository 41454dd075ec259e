"""Wall seconds and peak memory of every command, on simulated corpora of several sizes.

Each command runs on one thread, and its time includes start-up. The models are tiny, so the
figures measure data handling. LLM and MediaPipe commands are left out.
"""

import argparse
import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from benchmarks._measure import measure_command  # noqa: E402

import slt_fairseq  # noqa: E402
from slt_fairseq.errors import SltError, format_error_line  # noqa: E402

FAIRSEQ = f"data --user-dir {Path(slt_fairseq.__file__).parent} --cpu"
TINY = "--embed-dim 32 --ffn-embed-dim 32 --attention-heads 2 --encoder-layers 1"
TRAIN = f"{FAIRSEQ} {TINY} --optimizer slt_adamw --lr 1e-2 --batch-size 32 --disable-validation"
DECODER = "--arch slt_transformer --decoder-layers 1 --criterion slt_cross_entropy"
TRANSLATOR = (
    f"{TRAIN} {DECODER} --task slt_translation --ctc-weight 0.5 --speed-jitter 0.25 "
    "--bank bank --synthetic dump/synthetic/stitch --synthetic-ratio all --paraphrases paraphrases"
)
SEARCH = "--beam 5 --max-len-b 15"  # an untrained model never ends a sentence by itself
CHECKPOINT = "checkpoint_last.pt"
FEATURES = (
    "slt step --stage 2 --folder dump/imported --media data/{train,dev,test}.tsv "
    "--outputs {train,dev,test}.h5 -- slt features data"
)


class Job(NamedTuple):
    workload: str
    dependencies: str  # names of the jobs that must run first
    output: str  # removed before it runs
    command: str


def _build_decode_command(name: str, split: str) -> str:
    directory = f"exp/{name}/{split}"
    return (
        f"slt step --stage 11 --folder {directory} --outputs hyp.tsv --labels data/{split}.tsv -- "
        f"fairseq-generate {FAIRSEQ} --task slt_translation --path translator/{CHECKPOINT} "
        f"{SEARCH} --gen-subset {split} --results-path {directory} --then slt collect "
        f"{directory}/generate-{split}.txt --manifest data/{split}.tsv --output {directory}/hyp.tsv"
    )


# fmt: off
JOBS = {
    "table": Job("subtitles of all clips", "", "table.tsv",
        "slt table corpus/subtitles --output table.tsv"),
    "simulate": Job("a 20th as many clips", "", "simulated",
        "slt simulate --output simulated --train $((CLIPS / 20)) --dev 0 --test 0"),
    "prepare": Job("all clips", "", "data",
        "slt prepare --corpus corpus/corpus.tsv --lang en --feats imported --output data"),
    "features": Job("all clips, from arrays", "prepare", "dump/imported",
        FEATURES),
    "step": Job("finding that `features` is up to date", "features", "",
        FEATURES),
    "discover": Job("train and dev, with the glosses hidden", "features", "data_discovered",
        "slt discover data --ignore-given --output data_discovered --cpu >discovery.log"),
    "align_hmm": Job("the training clips", "features", "hmm_bank",
        "slt align data --output hmm_bank"),
    "train_recognizer": Job("to the first update", "features", "recognizer",
        f"fairseq-train {TRAIN} --task slt_recognition --arch slt_recognizer --criterion slt_ctc "
        "--max-update 1 --save-dir recognizer"),
    "embed": Job("all clips", "train_recognizer", "embeddings",
        f"slt embed data --path recognizer/{CHECKPOINT} --output embeddings --cpu"),
    "align": Job("the training clips", "train_recognizer", "bank",
        "slt step --stage 4 --folder bank --file dump/imported/train.h5 --outputs bank.tsv -- "
        f"slt align data --path recognizer/{CHECKPOINT} --alignment blanks --output bank --cpu"),
    "boundaries": Job("the bank", "align", "",
        "slt boundaries --bank bank --truth corpus/boundaries.tsv"),
    "annotate": Job("the bank, as CTM", "align", "annotations",
        "slt annotate data --bank bank --format ctm --output annotations"),
    "select": Job("1 sentence of 4 for each training clip", "prepare", "selected",
        "slt select data --monolingual corpus/monolingual.txt --amount 1 --output selected"),
    "train_glosser": Job("50 updates", "prepare", "glosser",
        f"fairseq-train {TRAIN} {DECODER} --task slt_glossing --max-update 50 --save-dir glosser"),
    "backtranslate": Job("the selected sentences", "select train_glosser", "glossed",
        f"slt backtranslate data --path glosser/{CHECKPOINT} --sentences selected --beam 3 "
        "--output glossed/glossed.tsv --cpu"),
    "recombine": Job("4 pairs a training clip", "prepare", "recombined",
        "slt recombine data --output recombined"),
    "pairs": Job("3 for each training clip", "align", "dump/synthetic",
        "slt step --stage 6 --folder dump/synthetic/stitch --outputs pairs.tsv -- "
        "slt pairs data --pairs corpus/pairs.tsv --bank bank --output dump/synthetic/stitch"),
    "paraphrases": Job("3 for each training clip", "prepare", "paraphrases",
        "slt paraphrases data --paraphrases corpus/paraphrases.tsv --output paraphrases"),
    "audit": Job("the pairs and paraphrases", "pairs paraphrases", "audit",
        "slt audit data --synthetic dump/synthetic/stitch --paraphrases paraphrases "
        "--output audit"),
    "export": Job("a 20th as many samples as clips", "pairs", "exported",
        "slt export --workdir . --method stitch --count $((CLIPS / 20)) --output exported"),
    "train": Job("to the first update, with the pairs and paraphrases", "pairs paraphrases",
        "translator", f"fairseq-train {TRANSLATOR} --max-update 1 --save-dir translator"),
    "epoch": Job("the start of its second epoch, alone", "pairs paraphrases", "",
        f"python {HERE}/epoch_start.py {TRANSLATOR} | tail -n 1 >seconds"),
    "average": Job("two checkpoints", "train", "average.pt",
        f"slt average translator/{CHECKPOINT} translator/{CHECKPOINT} --output average.pt"),
    "generate": Job("test, with `collect`", "train", "exp",
        _build_decode_command("baseline", "test")),
    "score": Job("test", "generate", "",
        "slt score --hyp exp/baseline/test/hyp.tsv --ref data/test.tsv --lang en"),
    "report": Job("two experiments on test", "generate", "exp/stitch",
        "cp -r exp/baseline exp/stitch && slt report --workdir ."),
    "pack": Job("the translator", "train", "model",
        f"slt pack --data data --path translator/{CHECKPOINT} --output model -- {SEARCH}"),
    "translate": Job("a 200th of the clips", "pack", "",
        "slt translate --model model $(seq -f corpus/clips/%g.npy $((CLIPS / 200)))"),
}
# fmt: on


def run_job(name: str, work: Path) -> str:
    """Run job `name` after its unfinished dependencies, and return its two table cells."""
    job, done = JOBS[name], work / "done"
    for dependency in job.dependencies.split():
        if not (done / dependency).exists():
            run_job(dependency, work)
    (done / name).unlink(missing_ok=True)
    if job.output and (output := work / job.output).exists():
        shutil.rmtree(output) if output.is_dir() else output.unlink()
    cost = measure_command("bash", "-o", "pipefail", "-c", job.command, cwd=work)
    (done / name).touch()
    seconds = float((work / "seconds").read_text()) if name == "epoch" else cost.seconds
    cells = f"{seconds:.1f} | {cost.peak_mb:,.0f}"
    print(f"{work.name} {name}: {cells} ({cost.cpu_seconds:.1f} CPU s)", file=sys.stderr)
    return cells


def measure_jobs(size: float, names: list[str], directory: Path) -> list[str]:
    work = directory / f"{size:g}x"
    if not (work / "done").exists():
        work.mkdir(parents=True)
        measure_command(sys.executable, HERE / "scale_corpus.py", "corpus", str(size), cwd=work)
        (work / "done").mkdir()
    os.environ["CLIPS"] = str((work / "corpus/corpus.tsv").read_bytes().count(b"\n") - 1)
    return [run_job(name, work) for name in names]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="JOB", help=f"{', '.join(JOBS)} (default: all)")
    add("--sizes", type=float, nargs="+", default=[0.1, 10], help="multiples of 8,257 clips")
    add("--keep", type=Path, metavar="DIR", help="keep the corpora and outputs here, for reruns")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in JOBS]:
        parser.error(f"unknown job {unknown[0]!r}")
    names = [name for name in JOBS if name in (args.names or JOBS)]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ.update(PATH=path, OMP_NUM_THREADS="1")
    with TemporaryDirectory(prefix="slt-scale-") as temporary_directory:
        columns = [
            measure_jobs(size, names, args.keep or Path(temporary_directory)) for size in args.sizes
        ]
    print("| Job | Work |", *(f"{size:g}×: seconds | MB |" for size in args.sizes))
    print("|---|---|" + "--:|--:|" * len(args.sizes))
    for name, *cells in zip(names, *columns, strict=True):
        print(f"| `{name}` | {JOBS[name].workload} | {' | '.join(cells)} |")


if __name__ == "__main__":
    try:
        main()
    except SltError as error:
        sys.exit(format_error_line(error))
