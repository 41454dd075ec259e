"""Prompt templates: short, versioned files that a user can replace."""

import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from string import Template
from typing import Any, Self

from slt_fairseq.errors import SltError
from slt_fairseq.files import hash_lines
from slt_fairseq.llm.request import LlmRequest
from slt_fairseq.text.table import read_lines

BUILT_IN_PROMPT_DIRECTORY = Path(__file__).parent / "prompts"

_PROMPT_FILE_PATTERN = re.compile(
    r"\s*version:[ \t]*(\d{1,9})\s*^\[system\]$(.*?)^\[user\]$(.*)", re.S | re.M
)
_ROLE_HEADER_PATTERN = re.compile(r"^\[(?:system|user|assistant)\]$", re.M)


@dataclass(frozen=True)
class PromptTemplate:
    name: str
    version: int
    system: str
    user: str

    @classmethod
    def load(cls, name: str, fields: Sequence[str], directory: Path | None) -> Self:
        """Read `name`.txt from `directory` if it is there, and otherwise the built-in prompt."""
        path = _find_prompt_file(f"{name}.txt", directory)
        # Normalise invisible edits, which would otherwise change the cache keys of all requests.
        text = "\n".join(line.replace("\xa0", " ").rstrip() for line in read_lines(path))
        parts = _PROMPT_FILE_PATTERN.fullmatch(unicodedata.normalize("NFC", text))
        if not parts or len(_ROLE_HEADER_PATTERN.findall(text)) > 2:
            raise SltError(
                f"{path} needs a line `version: N`, then a line `[system]` and its text, then a "
                "line `[user]` and its text, and no further part"
            )
        system, user = parts[2].strip(), parts[3].strip()
        _check_placeholders(path, Template(f"{system}\n{user}"), fields)
        return cls(name, int(parts[1]), system, user)

    @property
    def identity(self) -> dict[str, Any]:
        digest = hash_lines([self.system, "[user]", self.user])
        return {"name": self.name, "version": self.version, "sha256": digest}

    def build_request(
        self, schema: dict[str, Any], answer_tokens: int, /, **fields: Any
    ) -> LlmRequest:
        """Fill the template with JSON-encoded `fields`, so corpus text stays delimited as data."""
        values = {name: json.dumps(value, ensure_ascii=False) for name, value in fields.items()}
        system, user = (Template(text).substitute(values) for text in (self.system, self.user))
        return LlmRequest(f"{self.name}-v{self.version}", system, user, schema, answer_tokens)


def _find_prompt_file(filename: str, directory: Path | None) -> Path:
    if directory is None:
        return BUILT_IN_PROMPT_DIRECTORY / filename
    existing_names = {path.name for path in directory.iterdir()}
    if filename in existing_names:
        return directory / filename
    built_in_names = {path.name for path in BUILT_IN_PROMPT_DIRECTORY.glob("*.txt")}
    if close_matches := get_close_matches(
        filename, existing_names - built_in_names, n=1, cutoff=0.85
    ):
        raise SltError(
            f"{directory / close_matches[0]} is not a prompt name; "
            f"rename it to {filename} or move it"
        )
    if not existing_names & built_in_names:
        raise SltError(
            f"{directory} holds none of {', '.join(sorted(built_in_names))}; "
            f"copy the prompts to change from {BUILT_IN_PROMPT_DIRECTORY}"
        )
    return BUILT_IN_PROMPT_DIRECTORY / filename


def _check_placeholders(path: Path, template: Template, fields: Sequence[str]) -> None:
    if not template.is_valid():
        raise SltError(f"{path} has a $ that starts no placeholder; write $$ for a dollar sign")
    placeholders = template.get_identifiers()
    problems = [
        *(f"has the unknown placeholder ${name}" for name in placeholders if name not in fields),
        *(f"lacks the placeholder ${name}" for name in fields if name not in placeholders),
    ]
    if problems:
        expected = ", ".join(f"${field}" for field in fields)
        raise SltError(f"{path} {problems[0]}; it must use {expected}")
