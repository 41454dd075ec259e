import re
import sys

import pytest

from slt_fairseq.text.table import write_table
from tests.footage import draw_signer_frames, write_video
from tests.helpers import REPOSITORY_ROOT, TINY_MODEL_FLAGS, run_command, write_toy_corpus

PAGES = [
    REPOSITORY_ROOT / "README.md",
    *REPOSITORY_ROOT.glob("docs/*.md"),
    *REPOSITORY_ROOT.glob("egs/*/README.md"),
]
SHORT_CONFIG = f"""workdir=my_demo
beam=1
pretrain_updates=2
finetune_updates=1
train_args="{TINY_MODEL_FLAGS} --decoder-layers 1 --valid-beam 0 --best-checkpoint-metric loss"
"""
# Recipes get a short config, which a page's own options override. test.sh is skipped.
BASH_WRAPPER = """bash() {
    [ "$1" != my_demo/run.sh ] && [ "$1" != egs/demo/run.sh ] || set -- "$@" --method baseline
    [ "$1" = tools/test.sh ] || command bash "$@" --config short.sh
}
"""


# The tutorial's recipe gets tiny models. Everything else on that page runs as written.
TUTORIAL_PREAMBLE = f"""import functools, slt_fairseq
slt_fairseq.run_recipe = functools.partial(
    slt_fairseq.run_recipe,
    ctc_updates=100, pretrain_updates=2, finetune_updates=1, beam=3, select_by="loss",
    ctc_args="{TINY_MODEL_FLAGS} --batch-size 8 --lr 1e-2",
    train_args="{TINY_MODEL_FLAGS} --decoder-layers 1 --valid-beam 0",
    decode_args="--max-len-b 8",
)
"""


def read_code_blocks(page, until="\0", language="bash"):
    text = (REPOSITORY_ROOT / page).read_text().partition(until)[0]
    return "".join(re.findall(rf"```{language}\n(.*?)```", text, re.S))


def test_the_python_tutorial_runs_and_the_api_prints_only_warnings(tmp_path):
    code = read_code_blocks("docs/python.md", language="python")
    # With print redirected, any other output would be the library's.
    redirection = 'print = functools.partial(print, file=open("printed", "w"), flush=True)\n'
    process = run_command([sys.executable, "-c", TUTORIAL_PREAMBLE + redirection + code], tmp_path)
    assert process.stdout == ""
    # The untrained models reach the length limit, which is logged as a warning.
    assert all("length limit" in line for line in process.stderr.splitlines())
    printed = (tmp_path / "printed").read_text()
    assert re.match(r"<Workdir work: baseline, best>\n400 train-00001", printed)
    assert "BLEU-4 66.87, WER 20.00\nbaseline has no synthetic samples" in printed


def test_the_snippets_on_extending_register_their_names(tmp_path):
    code = read_code_blocks("docs/extending.md", "To change more than", "python")
    (tmp_path / "mine.py").write_text(code)
    options = ["--plugin", "mine.py", "--model", "gru", "--help"]
    usage = run_command(["bash", REPOSITORY_ROOT / "egs/demo/run.sh", *options], tmp_path).stdout
    assert "\n  light " in usage and "\n  questions " in usage and "[gru]" in usage


def test_the_plugin_page_s_commands_run(tmp_path):
    write_toy_corpus(tmp_path)
    script = re.sub(r"--max-update \d+", "--max-update 8", read_code_blocks("docs/plugin.md"))
    process = run_command(["bash", "-euc", script], tmp_path)
    assert re.search(r"^BLEU-4 +\d", process.stdout, re.M)


def test_the_commands_of_the_readme_and_the_first_guides_run(tmp_path):
    rows = [(f"{n}.mp4", f"day {n} is fine") for n in range(6)]
    for n, name in enumerate([*dict(rows), "new.mp4"]):
        write_video(tmp_path / name, draw_signer_frames(5, n))
    write_table(tmp_path / "corpus.tsv", ["media", "text"], rows)
    (tmp_path / "short.sh").write_text(SHORT_CONFIG)
    (tmp_path / "egs").symlink_to(REPOSITORY_ROOT / "egs")
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/activate").touch()
    pages = [("docs/getting_started.md",), ("README.md",), ("egs/custom/README.md", "## Results")]
    process = run_command(
        ["bash", "-euc", BASH_WRAPPER + "".join(read_code_blocks(*p) for p in pages)], tmp_path
    )
    assert process.stdout.count("Finished in") == 4 and "ok       fairseq" in process.stdout
    for work in ("my_demo", "work"):
        assert (tmp_path / work / "exp/report.html").exists()
        assert (tmp_path / work / "exp/baseline/model/model.safetensors").exists()


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY_ROOT)))
def test_link_targets_exist(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in list_anchors(target)), (
            f"{name}#{anchor}"
        )
