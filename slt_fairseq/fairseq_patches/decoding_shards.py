"""`fairseq-generate --num-shards N --shard-id I` decodes every Nth batch. fairseq ignores both."""

import sys
from argparse import ArgumentParser
from typing import Any

from fairseq.tasks import FairseqTask

from slt_fairseq.fairseq_patches.patch import Call

_shard_arguments: dict[str, int] = {}  # of the last parsed command, if it decodes one shard


def record_shard(parse: Call, parser: ArgumentParser, *args: Any, **kwargs: Any) -> Any:
    parsed = parse(parser, *args, **kwargs)
    _shard_arguments.clear()
    if hasattr(parsed, "beam") and (parsed.num_shards, parsed.shard_id) != (1, 0):
        if not 0 <= parsed.shard_id < parsed.num_shards:
            parser.error("--shard-id counts from 0, and must be below --num-shards")
        _shard_arguments.update(num_shards=parsed.num_shards, shard_id=parsed.shard_id)
    return parsed


def select_shard(get_iterator: Call, task: FairseqTask, *args: Any, **kwargs: Any) -> Any:
    iterator = get_iterator(task, *args, **{**kwargs, **_shard_arguments})
    if _shard_arguments and _shard_arguments["shard_id"] >= len(iterator.frozen_batches):
        sys.exit(0)  # with no batch, fairseq would divide by zero
    return iterator
