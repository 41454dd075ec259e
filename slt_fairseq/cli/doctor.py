"""List the requirements that this machine meets, and how to get the others.

Nothing is installed or sent. The exit status is 1 if something that every recipe needs is missing.
"""

import argparse

from slt_fairseq.diagnostics.requirements import check_requirements
from slt_fairseq.errors import SltError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> None:
    blocking_names = []
    for check, is_met, detail in check_requirements():
        print(f"{'ok' if is_met else 'missing':9}{check.name}: {detail}")
        if not is_met:
            print(f"         needed for {check.needed_for or 'every recipe'}: {check.fix}")
            if not check.needed_for:
                blocking_names.append(check.name)
    if blocking_names:
        raise SltError(f"no recipe can run without {', '.join(blocking_names)}")
