"""Validates fairseq's commands by building their objects, without running them."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path

from fairseq import options, tasks
from fairseq.data import Dictionary
from fairseq.dataclass.initialize import add_defaults
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.trainer import Trainer
from omegaconf import DictConfig

from slt_fairseq.data.token_store import TokenStore
from slt_fairseq.errors import SltError
from slt_fairseq.inference.loading import SavedModel
from slt_fairseq.plugin import apply_patches
from slt_fairseq.tasks.base import SignTask
from slt_fairseq.tasks.generation import check_ranking_options
from slt_fairseq.tasks.vlp import VlpTask


def build_trainer(
    arguments: Sequence[str], modify_task: Callable[[SignTask], None] | None = None
) -> Trainer:
    """Build fairseq-train's trainer. `modify_task` is called before the model is built."""
    apply_patches()
    args = options.parse_args_and_arch(options.get_training_parser(), list(arguments))
    cfg = convert_namespace_to_omegaconf(args)
    add_defaults(cfg)
    task = tasks.setup_task(cfg.task)
    if modify_task:
        modify_task(task)
    model = task.build_model(cfg.model)
    task.check_training(cfg)
    return Trainer(cfg, task, model, task.build_criterion(cfg.criterion))


def check_train_command(
    arguments: Sequence[str], configs_by_save_dir: dict[Path, DictConfig]
) -> None:
    """Validate a run, and add its config to `configs_by_save_dir` for runs that fine-tune it."""
    try:
        trainer = build_trainer(arguments, _stub_task_inputs)
        trainer.lr_step_update()
    except (AssertionError, ValueError, SyntaxError, ImportError) as error:
        raise SltError(f"fairseq-train refuses its options: {error!r}") from None

    cfg = trainer.cfg
    if cfg.dataset.disable_validation or cfg.checkpoint.no_save:
        raise SltError("a recipe needs the best checkpoint: no --disable-validation or --no-save")
    parent_path = cfg.checkpoint.finetune_from_model
    if parent_path and (parent_config := configs_by_save_dir.get(Path(parent_path).parent)):
        trainer.get_model().check_saved_config(parent_config.model, parent_path)
    configs_by_save_dir[Path(cfg.checkpoint.save_dir)] = cfg


def _stub_task_inputs(task: SignTask) -> None:
    """Replace input that earlier stages have not written yet with an empty store of glosses.

    A pretrained text encoder, which may take gigabytes, is replaced by a small new one.
    """
    if isinstance(task, VlpTask):
        task.with_text_weights = False
    pending_input = task.cfg.get("embeddings") or task.cfg.get("recognized")
    if pending_input or (task.data.feats == "gloss" and task.cfg.get("synthetic")):
        task.train_store = TokenStore(task.data.path, [], [], task.data.gloss_vocabulary, "gloss")


def check_checkpoint_loads(checkpoint: Path, data: Path, task_name: str) -> None:
    SavedModel(checkpoint, data, task_name, cpu=True)


class _EmptyTask(tasks.FairseqTask):
    target_dictionary = Dictionary()


def _check_search_options(args: Namespace) -> None:
    try:
        _EmptyTask(None).build_generator([], args, seq_gen_cls=lambda *_, **__: None)
    except (ValueError, AssertionError) as error:
        raise SltError(f"fairseq-generate: {error}") from None
    if args.diverse_beam_groups > 0 and args.beam % args.diverse_beam_groups:
        raise SltError(f"--diverse-beam-groups must divide --beam, which is {args.beam}")


def check_generate_command(arguments: Sequence[str]) -> None:
    apply_patches()
    args = options.parse_args_and_arch(options.get_generation_parser(), list(arguments))
    if args.beam < 1:
        raise SltError("--beam must be at least 1")
    if hasattr(args, "gnmt_alpha"):  # a recogniser has no ranking
        check_ranking_options(args, args)
    _check_search_options(args)
    if args.sampling and args.nbest != args.beam:
        raise SltError("--sampling needs --nbest to equal --beam")
    if args.score_reference or args.prefix_size:
        raise SltError("--score-reference and --prefix-size would show the model the references")
    if args.quiet:
        raise SltError("with --quiet, fairseq-generate would print no hypotheses")
