"""Process-wide memory settings, for commands only. Importing this module loads no torch.

glibc returns each large tensor's pages to the system, and faulting them in again can take a third
of an update on a CPU. oneDNN caches the kernels of a thousand shapes, which take gigabytes and
seldom recur. Python's garbage collector traverses all objects that fairseq's import created,
periodically and again at exit, which takes seconds.
"""

import atexit
import ctypes
import gc
import os
import platform
import sys

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # mallopt's parameter numbers
MMAP_THRESHOLD_BYTES = 2**28  # larger tensors, such as video, would fragment the heap
TRIM_THRESHOLD_BYTES = 2**31 - 1
KERNEL_CACHE_CAPACITIES = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "128", "LRU_CACHE_CAPACITY": "32"}


def tune_memory() -> None:
    for name, capacity in KERNEL_CACHE_CAPACITIES.items():
        os.environ.setdefault(name, capacity)
    gc.freeze()
    atexit.unregister(_skip_final_collection)
    atexit.register(_skip_final_collection)
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
        mallopt(M_TRIM_THRESHOLD, TRIM_THRESHOLD_BYTES)


def _skip_final_collection() -> None:
    """Triton reports each of its objects that is not collected at exit as leaked."""
    if "triton" in sys.modules:
        gc.unfreeze()
    else:
        gc.freeze()
