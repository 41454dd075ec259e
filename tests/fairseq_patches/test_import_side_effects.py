"""Importing and translating change nothing outside the package, and patching is explicit."""

import sys

from slt_fairseq.fairseq_patches.patch import Wrapper
from slt_fairseq.fairseq_patches.patch_list import apply_patches, list_patches
from slt_fairseq.user_plugins import PLUGINS_VARIABLE
from tests.helpers import SUBPROCESS_ENV, get_error_line, run_command, run_fairseq
from tests.in_process import LAST_CHECKPOINT_PATH, extract_sample_workdir

SNAPSHOT_SCRIPT = f"""
import ctypes, gc, logging, multiprocessing, os, signal, sys
import torch

class MallocInfo(ctypes.Structure):
    _fields_ = [("before", ctypes.c_size_t * 3), ("mmap_count", ctypes.c_size_t),
                ("after", ctypes.c_size_t * 6)]

def is_large_block_mapped():
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo
    mmap_count = mallinfo().mmap_count
    block = bytes(2**27)
    return mallinfo().mmap_count > mmap_count

def snapshot_process():
    return dict(
        logging=(logging.root.level, logging.root.handlers[:], logging.raiseExceptions),
        gc=(gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        malloc=is_large_block_mapped(),
        signals=[signal.getsignal(number) for number in signal.valid_signals()],
        excepthook=sys.excepthook,
        start_method=multiprocessing.get_start_method(allow_none=True),
        torch=(torch.backends.cuda.cudnn_sdp_enabled(), torch.get_num_threads(),
               torch.get_default_dtype(), torch.is_grad_enabled()),
        **os.environ,
    )

def snapshot_fairseq():
    modules = [m for name, m in sys.modules.items() if name.split(".")[0] == "fairseq"]
    classes = [value for m in modules for value in vars(m).values() if isinstance(value, type)]
    return {{
        (owner, name): id(value) for owner in [*modules, *classes]
        for name, value in vars(owner).items() if callable(value)
    }}

def list_changed_attributes():
    current = snapshot_fairseq()
    return [key for key, value in attributes.items() if current[key] != value]

expected = snapshot_process()
import slt_fairseq
import fairseq.trainer
attributes = snapshot_fairseq()

import slt_fairseq.models.transformer, slt_fairseq.tasks.translation, slt_fairseq.plugin
slt_fairseq.Translator("model").translate("clips/new.npy")
actual = snapshot_process()
assert actual == expected, [k for k in actual | expected if actual.get(k) != expected.get(k)]
assert not list_changed_attributes(), list_changed_attributes()

def load_models():
    return fairseq.checkpoint_utils.load_model_ensemble_and_task([{LAST_CHECKPOINT_PATH!r}])

try:
    load_models()
except slt_fairseq.SltError as error:
    print(error)
slt_fairseq.plugin.apply_patches()
assert load_models() and list_changed_attributes()

slt_fairseq.fairseq_patches.memory_tuning.tune_memory()
assert not is_large_block_mapped()
"""


def test_import_and_translation_have_no_side_effects_and_fairseq_loading_needs_patches(tmp_path):
    process = run_command([sys.executable, "-c", SNAPSHOT_SCRIPT], extract_sample_workdir(tmp_path))
    assert process.stdout.startswith("call slt_fairseq.plugin.apply_patches() before loading")


def test_each_attribute_is_patched_once():
    apply_patches()
    apply_patches()
    patches = [patch for patch in list_patches() if patch.owner]
    assert len({(patch.owner, patch.attribute) for patch in patches}) == len(patches)
    for patch in patches:
        if isinstance(patch, Wrapper):
            original = getattr(patch.owner, patch.attribute).__wrapped__
            assert "slt_fairseq/fairseq_patches" not in original.__code__.co_filename


def test_a_plugin_that_fails_to_load_gives_one_error_line(tmp_path, monkeypatch):
    (tmp_path / "broken.py").write_text("raise ValueError('no such encoder')")
    monkeypatch.setitem(SUBPROCESS_ENV, PLUGINS_VARIABLE, str(tmp_path / "broken.py"))
    error_line = get_error_line(run_fairseq("generate", tmp_path, "", ok=False))
    assert "cannot load plugin" in error_line and "ValueError: no such encoder" in error_line
