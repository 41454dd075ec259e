"""Signals a process when its parent exits, so that SIGKILL leaves no orphan in the workdir."""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl


def set_parent_death_signal(parent: int, number: int = signal.SIGTERM) -> None:
    """Request signal `number` for when `parent` exits, and raise it now if it already has."""
    _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(number))
    if os.getppid() != parent:
        signal.raise_signal(number)


if __name__ == "__main__":  # runs its arguments as a command that is killed with this one's parent
    set_parent_death_signal(os.getppid(), signal.SIGKILL)
    os.execvp(sys.argv[1], sys.argv[1:])
