"""LiteRT and MediaPipe log to file descriptor 2, and have no setting to turn that off."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def suppress_stderr() -> Iterator[None]:
    sys.stderr.flush()
    saved_descriptor = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as null:
            os.dup2(null.fileno(), 2)
        yield
    finally:
        os.dup2(saved_descriptor, 2)
        os.close(saved_descriptor)
