"""--init_model: the recipe options that a packed model determines."""

import logging
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from slt_fairseq.errors import SltError
from slt_fairseq.files import compute_sha256
from slt_fairseq.workdir.step_record import parse_flags

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class InitModel:
    values: dict[str, str]  # recipe options
    flags: dict[str, list[str]]  # the `--flag value` texts to append to train_args and ctc_args
    copy_directory: str  # the stages read this copy in the workdir, so the original may move

    @classmethod
    def load(cls, directory: Path) -> Self:
        from slt_fairseq.inference.init_model_options import iterate_recipe_options
        from slt_fairseq.models.packed import SETTINGS_FILE, PackedModel

        values: dict[str, str] = {}
        flags: dict[str, list[str]] = {}
        for name, value in iterate_recipe_options(PackedModel(directory)):
            if name.endswith("_args"):
                flags.setdefault(name, []).append(str(value))
            else:
                values[name] = str(value)
        digest = compute_sha256(directory / SETTINGS_FILE)
        return cls(values, flags, f"dump/init_model/{digest[:12]}")

    def check_user_values(self, given: Mapping[str, str]) -> None:
        """Refuse an option that the user set to another value than the model's."""
        for name, expected in self.values.items():
            words = sorted({re.sub(r"\.0*$", "", word) for word in given[name].split()})
            if " ".join(words) not in ("", "auto", expected):
                raise SltError(
                    f"--{name} is '{given[name]}', but --init_model needs '{expected}'; "
                    "leave it out"
                )
        adopted = " ".join(f"--{name} {value}" for name, value in self.values.items())
        logger.info("The packed model brings: %s", adopted)

    def append_flags(self, texts: Mapping[str, str]) -> dict[str, str]:
        """Return train_args and ctc_args with the model's architecture appended."""
        result = {}
        for name, flag_texts in self.flags.items():
            given, appended = parse_flags(shlex.split(texts[name])), " ".join(flag_texts)
            for flag, expected in parse_flags(shlex.split(appended)).items():
                if given.get(flag, expected) != expected:
                    raise SltError(
                        f"--{name} has {flag} {given[flag]}, but --init_model needs {expected}; "
                        "leave it out"
                    )
            result[name] = f"{texts[name]} {appended}"
        if "ctc_args" in result:
            result["ctc_args"] += f" --init-model {self.copy_directory}"
        return result
