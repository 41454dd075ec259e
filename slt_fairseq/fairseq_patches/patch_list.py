"""The ordered list of all patches to fairseq, and the functions that apply it."""

import sys
from functools import partial
from importlib import import_module

import torch
from fairseq import checkpoint_utils, options, trainer, utils
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from fairseq.logging import progress_bar
from fairseq.optim.amp_optimizer import AMPOptimizer
from fairseq.tasks import FairseqTask
from fairseq.trainer import Trainer

from slt_fairseq.errors import SltError, format_error_line
from slt_fairseq.fairseq_patches import (
    batch_sharding,
    checkpoint_loading,
    checkpoint_resuming,
    checkpoint_saving,
    decoding_shards,
    distributed,
    ema,
    error_messages,
    failure_diagnostics,
    memory_tuning,
    precision,
    progress_reporting,
    tensorboard_writer,
    training_loop,
    user_dir,
)
from slt_fairseq.fairseq_patches.patch import Replacement, Wrapper

_patched_attributes: set[tuple[object, str]] = set()


def list_patches() -> list[Wrapper | Replacement]:
    """Return one patch per attribute. A wrapper's first part is the outermost."""
    train = training_loop.find_train_module()
    return [
        # Starting a command
        Wrapper(utils, "import_user_module", [user_dir.skip_loaded_package]),
        Wrapper(
            options,
            "parse_args_and_arch",
            [
                decoding_shards.record_shard,
                precision.convert_bf16_option,
                error_messages.validate_arguments,
            ],
        ),
        Wrapper(
            distributed_utils, "call_main", [partial(distributed.launch_main, initialize_command)]
        ),
        # Loading checkpoints
        Replacement(checkpoint_utils, "load_checkpoint_to_cpu", checkpoint_loading.load_checkpoint),
        Replacement(checkpoint_utils, "load_ema_from_checkpoint", checkpoint_loading.load_ema),
        Wrapper(
            checkpoint_utils,
            "load_model_ensemble_and_task",
            [checkpoint_loading.report_weight_mismatch],
        ),
        Wrapper(checkpoint_utils, "load_checkpoint", [checkpoint_resuming.start_training]),
        # Training
        Replacement(trainer, "build_ema", ema.ExponentialMovingAverage),
        Wrapper(Trainer, "get_train_iterator", [batch_sharding.shard_batches]),
        Wrapper(Trainer, "_fp_convert_sample", [precision.keep_feature_dtype]),
        Wrapper(
            Trainer,
            "train_step",
            [
                progress_reporting.count_updates,
                batch_sharding.fill_empty_shards,
                failure_diagnostics.diagnose_update_failure,
            ],
        ),
        Replacement(AMPOptimizer, "step", precision.step_amp_optimizer),
        # Validating
        Wrapper(train, "validate_and_save", [training_loop.stop_after_sigterm]),
        Wrapper(train, "validate", [training_loop.report_score_to_scheduler]),
        Wrapper(Trainer, "begin_valid_epoch", [distributed.broadcast_batch_norm_statistics]),
        Wrapper(FairseqTask, "valid_step", [failure_diagnostics.check_validation_loss]),
        # Saving checkpoints
        Wrapper(
            Trainer,
            "save_checkpoint",
            [failure_diagnostics.skip_crash_checkpoint, checkpoint_resuming.add_resume_state],
        ),
        Wrapper(Trainer, "state_dict", [checkpoint_saving.remove_namespaces]),
        Replacement(checkpoint_utils, "torch_persistent_save", checkpoint_saving.save_for_trainer),
        Replacement(PathManager, "copy", staticmethod(checkpoint_saving.copy_for_trainer)),
        # Decoding
        Wrapper(FairseqTask, "get_batch_iterator", [decoding_shards.select_shard]),
        Wrapper(FairseqTask, "inference_step", [failure_diagnostics.check_inference_input]),
        # Logging
        Wrapper(progress_bar, "progress_bar", [progress_reporting.count_decoded_batches]),
        Replacement(progress_bar, "SummaryWriter", tensorboard_writer.SynchronousSummaryWriter),
    ]


def apply_patches() -> None:
    """Patch fairseq as `--user-dir` does. Call it before parsing arguments or loading checkpoints.

    It also silences fairseq's deprecation warnings and disables cuDNN's attention kernels.
    A repeated call applies only the patches whose module has been imported since.
    """
    for patch in list_patches():
        key = patch.owner, patch.attribute
        if patch.owner and key not in _patched_attributes:
            setattr(*key, patch.create_value())
            _patched_attributes.add(key)
    error_messages.ignore_fairseq_warnings()
    # cuDNN's attention compiles a kernel for each new shape, and nearly every batch has one.
    torch.backends.cuda.enable_cudnn_sdp(False)


def prepare_task_setup(from_checkpoint: bool = False) -> None:
    """Apply the patches for a task, unless fairseq's loader has already read its checkpoint."""
    if from_checkpoint and not _patched_attributes:
        raise SltError(
            "call slt_fairseq.plugin.apply_patches() before loading a checkpoint with fairseq; "
            "fairseq's own loader builds whatever a checkpoint names, which can run code"
        )
    apply_patches()


def initialize_command() -> None:
    """Prepare a process of a fairseq command: register the plugin, patch fairseq, tune memory."""
    try:
        import_module("slt_fairseq.plugin")  # the layer above, which --user-dir asks for
    except SltError as error:  # from a user's plugin
        sys.exit(format_error_line(error))
    user_dir.register_module_aliases()
    apply_patches()
    error_messages.install_exception_hook()
    memory_tuning.tune_memory()
