"""Parses run.sh's arguments, which follow ESPnet's conventions, and formats its help."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from slt_fairseq.errors import SltError, format_suggestion
from slt_fairseq.pipeline.methods import METHODS
from slt_fairseq.pipeline.options import OPTION_GROUPS, RecipeOptions
from slt_fairseq.sentences.registry import SENTENCE_SOURCES


@dataclass
class CommandLine:
    values: dict[str, str] = field(default_factory=dict)  # the last value of each option
    configs: list[str] = field(default_factory=list)
    requests_help: bool = False

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> Self:
        command_line, remaining = cls(), list(arguments)
        while remaining:
            word = remaining.pop(0)
            if word in ("-h", "--help"):
                command_line.requests_help = True
                continue
            if not word.startswith("--"):
                raise SltError(
                    f"unexpected argument '{word}'; quote a list, as in "
                    '--method "baseline stitch"'
                )
            flag, equals, value = word.partition("=")
            name = flag[2:].replace("-", "_")
            if name not in RecipeOptions.model_fields:
                flags = (f"--{known}" for known in RecipeOptions.model_fields)
                raise SltError(
                    f"unknown option {flag} (see --help){format_suggestion(flag, flags)}"
                )
            if not equals:
                if not remaining or (remaining[0].startswith("--") and not name.endswith("_args")):
                    raise SltError(f"{flag} needs a value")
                value = remaining.pop(0)
            command_line._add_value(name, value)
        return command_line

    def _add_value(self, name: str, value: str) -> None:
        if name == "config":
            self.configs.append(value)
        elif name == "plugin":
            earlier = split_plugin_list(self.values.get(name, ""))
            self.values[name] = shlex.join([*earlier, *split_plugin_list(value)])
        else:
            self.values[name] = value


def split_plugin_list(text: str) -> list[str]:
    """Split `--plugin` at spaces, unless its whole value is an existing path."""
    if text and Path(text).exists(follow_symlinks=False):
        return [text]
    try:
        return shlex.split(text)
    except ValueError:
        raise SltError(f"--plugin is '{text}'; it has an unclosed quote") from None


def format_help(texts: Mapping[str, str]) -> str:
    """Return every option with its value in `texts`, then the methods and sentence sources."""
    lines = [
        "Usage: bash run.sh [--name value]...    Hyphens and underscores in names are the same."
    ]
    for group in OPTION_GROUPS:
        lines += ["", str(group.__doc__)]
        for name, option in group.model_fields.items():
            value = f" [{texts[name]}]" if texts[name] else ""
            lines.append(f"  --{name:17} {option.description}{value}")
    lines += ["", "Methods, for --method"]
    lines += [f"  {name:19} {preset.description}" for name, preset in METHODS.items()]
    lines += ["", "Sentence sources, for --sentences"]
    lines += [f"  {name:19} {source.description}" for name, source in SENTENCE_SOURCES.items()]
    return "\n".join(lines)
