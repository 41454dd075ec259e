"""Starting training from a packed model, with --init-model."""

import re

import pytest
import torch

from slt_fairseq import Translator
from slt_fairseq.errors import SltError
from slt_fairseq.inference.init_model_options import iterate_recipe_options
from slt_fairseq.models.packed import PackedModel
from slt_fairseq.models.registry import find_model
from tests.helpers import (
    RECOGNITION_FLAGS,
    build_task_and_model,
    run_slt,
    write_toy_corpus,
)
from tests.inference.test_translate import (
    TRANSFORMER_FLAGS,
    generate_hypotheses,
    pack_random_model,
    prepare_data_directory,
    save_model,
    simulate,
)


@pytest.fixture(scope="module")
def toy_workdir(tmp_path_factory):
    """A prepared corpus of imported features, with a packed model."""
    write_toy_corpus(directory := tmp_path_factory.mktemp("toy"))
    pack_random_model(prepare_data_directory(directory, "imported"), directory / "model")
    return directory


@pytest.fixture(scope="module")
def pose_workdir(tmp_path_factory):
    return prepare_data_directory(simulate(tmp_path_factory.mktemp("pose")), "pose")


def write_other_corpus(directory, feats):
    write_toy_corpus(directory, seed=1)
    table = (directory / "corpus.tsv").read_text()
    (directory / "corpus.tsv").write_text(table.replace("WIND", "AIR").replace("wind", "lüftchen"))
    return prepare_data_directory(directory, feats)


@pytest.mark.parametrize(("feats", "arch"), [("imported", "gfslt"), ("gloss", "transformer")])
def test_init_model_keeps_all_weights_and_the_rows_of_shared_symbols(tmp_path, feats, arch):
    write_toy_corpus(tmp_path / "a")
    flags = f"{TRANSFORMER_FLAGS} --arch slt_{arch}"
    packed = PackedModel(
        pack_random_model(
            prepare_data_directory(tmp_path / "a", feats), tmp_path / "model", model=flags
        )
    )
    directory = write_other_corpus(tmp_path / "b", feats)
    task, model, _ = build_task_and_model(directory, f"{flags} --init-model {packed.directory}")
    old, new = packed.read_weights("translator"), model.state_dict()

    rows = {name for name in new if re.search(r"(embedding|output)\.(weight|bias)$", name)}
    rows = {name for name in rows if "layers" not in name}
    assert all(torch.equal(old[name], new[name]) for name in new.keys() - rows)
    for name in rows:
        kind, symbol = ("text", "▁rain") if "decoder" in name else ("gloss", "RAIN")
        before, after = (getattr(each, f"{kind}_vocabulary").ids for each in (packed, task.data))
        assert before[symbol] != after[symbol] or kind == "text"
        assert torch.equal(old[name][before[symbol]], new[name][after[symbol]])
        assert len(new[name]) == len(after) + 4 and after.keys() != before.keys()
    if feats == "gloss":
        with pytest.raises(SltError, match="reads glosses, not signing"):
            Translator(packed.directory)


def test_init_model_refuses_a_corpus_that_tests_on_its_training_clips(tmp_path):
    for name in "ab":
        write_toy_corpus(tmp_path / name)
    model = pack_random_model(
        prepare_data_directory(tmp_path / "a", "imported"),
        tmp_path / "model",
        model=TRANSFORMER_FLAGS,
    )
    table = tmp_path / "b/corpus.tsv"
    table.write_text(table.read_text().replace("clip3\ttrain", "renamed\ttest"))
    with pytest.raises(SltError, match="trained on clips of this corpus's test split: renamed;"):
        build_task_and_model(
            prepare_data_directory(tmp_path / "b", "imported"),
            f"{TRANSFORMER_FLAGS} --init-model {model}",
        )


def test_init_model_rejects_mismatches_and_is_skipped_on_resuming(
    toy_workdir, pose_workdir, tmp_path
):
    pose_model = pack_random_model(pose_workdir, tmp_path / "pose_model")
    directory, init_flags = toy_workdir, f"{TRANSFORMER_FLAGS} --init-model {toy_workdir}/model"
    for flags, message in [
        (f"{init_flags} --attention-heads 4", "has --attention-heads 2, not 4"),
        (
            f"{TRANSFORMER_FLAGS} --init-model {pose_model}",
            "with the kind pose, but this corpus's have",
        ),
        (f"{RECOGNITION_FLAGS} --init-model {toy_workdir}/model", "holds no network for --task"),
    ]:
        with pytest.raises(SltError, match=message):
            build_task_and_model(directory, flags)

    (tmp_path / "checkpoint_last.pt").touch()
    task, model, cfg = build_task_and_model(directory, f"{init_flags} --save-dir {tmp_path}")
    assert not model.encoder.frontend.standardizer.mean.any()  # the checkpoint will set it
    state = {"task_state": task.state_dict(), "cfg": {"model": cfg.model}}
    task.check_checkpoint(state, model, "last")
    state["task_state"]["init_model"] = "another"
    with pytest.raises(SltError, match="last did not start from"):
        task.check_checkpoint(state, model, "last")


@pytest.mark.parametrize(
    ("reads", "option"), [("embeddings", "embeddings true"), ("recognized", "model s2g2t")]
)
def test_init_model_also_initializes_the_recognizer(toy_workdir, tmp_path, reads, option):
    """Run stages 3, 4, 9 and 13 on a corpus with other glosses, with the adopted flags."""
    from slt_fairseq.inference import dry_run

    def run_stages(directory, output_directory, ctc_flags, train_flags):
        path = save_model(directory, "recognizer.pt", ctc_flags)
        if reads == "embeddings":
            run_slt("embed", directory / "data", "--path", path, "--output", output_directory)
        else:
            generate_hypotheses(
                directory, "train", output_directory, "--task", "slt_recognition", "--path", path
            )
        flags = f"{train_flags} --{reads} {output_directory}"
        return PackedModel(
            pack_random_model(
                directory, output_directory / "model", "--recognizer", path, model=flags
            )
        )

    old = run_stages(
        toy_workdir, tmp_path / "a", f"{RECOGNITION_FLAGS} --downsample 2", TRANSFORMER_FLAGS
    )
    lines = [f"{name} {value}" for name, value in iterate_recipe_options(old)]
    assert option in lines
    ctc, train = (
        f"--task slt_{task} --batch-size 8 --init-model {old.directory}"
        + "".join(line.removeprefix(name) for line in lines if line.startswith(name))
        for task, name in (("recognition", "ctc_args"), ("translation", "train_args"))
    )
    directory = write_other_corpus(tmp_path / "new", "imported")
    # A recipe does a dry run of its commands before the recogniser's output exists.
    flags = f"{train} --{reads} later --criterion slt_cross_entropy --optimizer slt_adamw"
    dry_run.check_train_command([str(directory / "data"), *flags.split()], {})

    new = run_stages(directory, tmp_path / "b", ctc, train)
    for network in ("recognizer", "translator"):
        before, after = (each.read_weights(network) for each in (old, new))
        for name in after:
            if name in ("gloss_output.weight", "encoder.frontend.embedding.weight"):
                rows = [each.gloss_vocabulary.ids["RAIN"] for each in (old, new)]
                assert torch.equal(before[name][rows[0]], after[name][rows[1]])
            elif name.startswith("encoder."):
                assert torch.equal(before[name], after[name])


def test_the_recipe_options_are_in_the_order_of_earlier_releases(toy_workdir):
    options = list(iterate_recipe_options(PackedModel(toy_workdir / "model")))
    assert options[:5] == [
        ("feats", "imported"),
        ("model", "transformer"),
        ("size", "base"),
        ("embeddings", "false"),
        ("vlp_updates", 0),
    ]
    assert " ".join(flag for _, flag in options[5:]) == (
        "--arch slt_transformer --embed-dim 32 --ffn-embed-dim 32 --attention-heads 2 "
        "--encoder-type transformer --encoder-layers 1 --decoder-layers 1 --frame-layers 2 "
        "--downsample 4 --attention-window 0 --backbone googlenet --temporal-norm batch"
    )


def test_the_model_and_size_are_looked_up_in_the_registry():
    assert find_model("slt_gfslt_xs", False) == ("gfslt", "xs")
    assert find_model("slt_transformer", True) == ("s2g2t", "base")
    assert find_model("slt_signformer_s", True) == ("s2g2t", "s")
    with pytest.raises(SltError, match="no --model has --arch slt_other"):
        find_model("slt_other", False)
