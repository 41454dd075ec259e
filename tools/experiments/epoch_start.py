"""Print the seconds from one epoch to the next one's first batch.

Usage: python epoch_start.py DATA [fairseq-train flags]
"""

import sys
import time

from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

import slt_fairseq.plugin  # noqa: F401

args = options.parse_args_and_arch(options.get_training_parser(), sys.argv[1:])
task = tasks.setup_task(convert_namespace_to_omegaconf(args).task)
task.load_dataset("train")
for epoch in 1, 2:
    start_time = time.perf_counter()
    limits = {"max_sentences": args.batch_size, "max_tokens": args.max_tokens}
    next(task.get_batch_iterator(task.dataset("train"), epoch=epoch, **limits).next_epoch_itr())
print(time.perf_counter() - start_time)
