"""The persistent record of a submitted batch, from which a later run can resume it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from slt_fairseq.files import FileFormat
from slt_fairseq.llm.usage_tracker import RequestAttempt

FORMAT = FileFormat("llm_batch", 1)


@dataclass
class BatchRecord:
    path: Path
    attempts: dict[str, RequestAttempt]  # by key, which is the batch's custom_id
    input_file_id: str = ""  # empty until the provider confirms the upload
    batch_id: str | None = None  # None until the provider confirms the batch

    @classmethod
    def load_all(cls, directory: Path) -> list[Self]:
        records = []
        for path in sorted(directory.glob("batch-*.json")):
            try:
                stored = FORMAT.read_json(path)
            except FileNotFoundError:  # another run has collected it
                continue
            schemas = [json.loads(schema) for schema in stored["schemas"]]
            attempts = {
                key: RequestAttempt(key, schemas[schema_index], *other_fields)
                for key, schema_index, *other_fields in stored["orders"]
            }
            records.append(cls(path, attempts, stored["file"], stored["batch"]))
        return records

    @property
    def upload_filename(self) -> str:
        return f"{self.path.stem}.jsonl"

    def save(self) -> None:
        schemas: dict[str, int] = {}
        attempts = [
            [key, schemas.setdefault(json.dumps(schema), len(schemas)), *other_fields]
            for key, schema, *other_fields in self.attempts.values()
        ]
        stored = {
            "file": self.input_file_id,
            "batch": self.batch_id,
            "schemas": [*schemas],
            "orders": attempts,
        }
        FORMAT.write_json(self.path, stored)
