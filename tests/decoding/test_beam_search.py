"""Compares the search with fairseq's, and the inference layers with the training layers."""

import copy
import logging
from argparse import Namespace

import numpy as np
import pytest
import torch
from fairseq.sequence_generator import SequenceGenerator

from slt_fairseq.decoding.beam_search import BeamSearch
from slt_fairseq.errors import SltError
from slt_fairseq.models.settings import DecodingSettings
from slt_fairseq.text.vocabulary import EOS
from tests.helpers import TRANSLATION_FLAGS, build_task_and_model, write_workdir


def build_partially_trained_model(directory, flags="", updates=25):
    """Return a model so uncertain that its beams are reordered and end at different steps."""
    task, model, cfg = build_task_and_model(
        directory, f"{TRANSLATION_FLAGS} --decoder-layers 2 {flags}"
    )
    task.load_dataset("test")
    dataset, criterion = task.dataset("test"), task.build_criterion(cfg.criterion)
    samples = [dataset[index] for index in range(len(dataset))]
    batch = dataset.collater(
        [sample._replace(targets=[sample.targets[0][: 1 + sample.id % 7]]) for sample in samples]
    )
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(updates):
        optimizer.zero_grad()
        criterion(model, batch)[0].backward()
        optimizer.step()
    return task, model.eval(), batch


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_workdir(tmp_path_factory.mktemp("search"))


@pytest.fixture(scope="module")
def trained(directory):
    return build_partially_trained_model(directory)


def run_beam_search(task, models, batch, search_class=BeamSearch, **options):
    generator = task.build_generator(models, Namespace(**options), seq_gen_cls=search_class)
    return task.inference_step(generator, models, batch)


def test_a_search_that_does_not_stop_early_finds_likelier_hypotheses(trained):
    task, model, batch = trained
    generator = task.build_generator([model], Namespace(beam=4, unnormalized=True))

    def search_scores(sample):
        outputs = task.inference_step(generator, [model], sample)
        return np.array([[float(each["score"]) for each in nbest] for nbest in outputs])

    early = search_scores(batch)
    generator.stops_early = False
    late, dataset = search_scores(batch), task.dataset("test")
    assert (late >= early - 1e-4).all()
    assert (late > early + 0.01).any()
    singles = [search_scores(dataset.collater([dataset[index]]))[0] for index in range(4)]
    assert np.allclose(singles, late[:4], atol=1e-3)


def get_nbest_tokens(outputs):
    return [[hypothesis["tokens"].tolist() for hypothesis in nbest] for nbest in outputs]


@pytest.mark.parametrize(
    "options",
    [
        {"beam": 1},
        {"beam": 5},
        {"beam": 12, "lenpen": 0.3},
        {"beam": 3, "unnormalized": True, "temperature": 2.0},
        {"beam": 4, "min_len": 4, "unkpen": float("inf")},
        {"beam": 4, "max_len_b": 3},
        {"beam": 3, "no_repeat_ngram_size": 2},
    ],
)
@pytest.mark.parametrize("ensemble", [False, True])
def test_hypotheses_equal_those_of_fairseq(directory, trained, options, ensemble):
    task, model, batch = trained
    models = (
        [model, build_partially_trained_model(directory, updates=3)[1]] if ensemble else [model]
    )
    actual, expected = (
        run_beam_search(task, models, batch, search_class, **options)
        for search_class in (BeamSearch, SequenceGenerator)
    )
    assert get_nbest_tokens(actual) == get_nbest_tokens(expected)
    for first, second in zip(sum(actual, []), sum(expected, []), strict=True):  # noqa: RUF017
        for key in ("score", "positional_scores"):
            torch.testing.assert_close(first[key], second[key], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "options",
    [
        {"beam": 3, "lenpen": 0.3, "min_len": 2, "unkpen": 1.0, "max_len_a": 0.1},
        {"beam": 3, "unnormalized": True, "temperature": 2.0, "no_repeat_ngram_size": 2},
        {"beam": 4, "diverse_beam_groups": 2, "diverse_beam_strength": 3.0},
        {"beam": 3, "diversity_rate": 0.5},
    ],
)
def test_stored_settings_build_the_search_of_fairseq_generate(trained, options):
    task, model, batch = trained
    settings = DecodingSettings(max_len_b=8, **options)
    search = BeamSearch.from_settings([model], task.target_dictionary, settings)
    expected = run_beam_search(task, [model], batch, **settings.model_dump())
    assert get_nbest_tokens(search.generate([model], batch)) == get_nbest_tokens(expected)


def test_a_length_limit_follows_each_clip_and_is_counted(trained, caplog):
    task, model, batch = trained
    model_without_eos = copy.deepcopy(model).requires_grad_(False)
    model_without_eos.decoder.embedding.weight[EOS] = 0
    with caplog.at_level(logging.WARNING):
        outputs = run_beam_search(
            task, [model_without_eos], batch, beam=1, max_len_a=0.1, max_len_b=1
        )
    limits = (batch["net_input"]["src_lengths"] * 0.1 + 1).long().tolist()
    assert [len(nbest[0]) - 1 for nbest in get_nbest_tokens(outputs)] == limits
    assert len(set(limits)) > 1
    assert "13 of 13 outputs in a batch were cut off at the length limit" in caplog.text


def test_nan_output_is_reported(trained):
    task, model, batch = trained
    diverged_model = copy.deepcopy(model)
    diverged_model.decoder.norm.weight.data.fill_(torch.nan)
    with pytest.raises(SltError, match="NaN"):
        run_beam_search(task, [diverged_model], batch, beam=2)


@pytest.mark.parametrize("arch", ["slt_transformer", "slt_signformer", "slt_gfslt"])
def test_inference_layers_match_the_training_layers(directory, arch):
    task, model, batch = build_partially_trained_model(directory, f"--arch {arch}")
    expected, sentences = (
        model(**batch["net_input"])[0],
        get_nbest_tokens(run_beam_search(task, [model], batch, beam=3)),
    )
    errors = {}
    for precision in ("fp32", "bf16"):
        inference_model = copy.deepcopy(model)
        inference_model.precision = precision
        inference_model.prepare_for_inference_()
        errors[precision] = (inference_model(**batch["net_input"])[0] - expected).abs().max()
        outputs = get_nbest_tokens(run_beam_search(task, [inference_model], batch, beam=3))
        assert precision == "bf16" or outputs == sentences
    assert errors["fp32"] < 1e-4 and errors["bf16"] < 0.2
    # A CPU without bfloat16 kernels decodes in float32.
    assert (errors["bf16"] > 1e-4) == torch.ops.mkldnn._is_mkldnn_bf16_supported()
