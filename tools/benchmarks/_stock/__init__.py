"""The baseline, as a --user-dir: fairseq's own layers in our Transformer's shape, on our batches.

It does not load our plugin, so fairseq runs as it is.
"""

from argparse import ArgumentParser, Namespace
from typing import Any

import torch
from fairseq import options
from fairseq.models import register_model, register_model_architecture
from fairseq.tasks import LegacyFairseqTask, register_task

from benchmarks._stock_model import StockTransformer
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.data.dictionary import to_fairseq_dictionary
from slt_fairseq.data.span_dataset import TargetSpec
from slt_fairseq.data.training_dataset import AugmentationConfig, TrainingDataset
from slt_fairseq.features.store import FeatureStore

torch.backends.cuda.enable_cudnn_sdp(False)  # as we do; it compiles anew for each batch's shape
register_model("stock")(StockTransformer)
register_model_architecture("stock", "stock")(lambda args: None)


@register_task("stock")
class StockTask(LegacyFairseqTask):
    @staticmethod
    def add_args(parser: ArgumentParser) -> None:
        parser.add_argument("data")
        parser.add_argument("--autocast", action="store_true")

    def __init__(self, args: Namespace) -> None:
        super().__init__(args)
        self.data = DataDirectory(args.data)
        self._dictionary = to_fairseq_dictionary(self.data.text_vocabulary)

    @property
    def target_dictionary(self) -> Any:
        return self._dictionary

    def load_dataset(self, split: str, **_: Any) -> None:
        self.datasets[split] = TrainingDataset(
            self.data.read_clips(split),
            FeatureStore(self.data.get_store_path(split)),
            TargetSpec("text", self.data.text_vocabulary),
            self.data.gloss_vocabulary,
            seed=self.args.seed,
            max_frames=3000,
            augmentation=AugmentationConfig(),
        )

    def train_step(self, sample: Any, model: Any, criterion: Any, **kwargs: Any) -> Any:
        device = sample["target"].device.type
        forward = torch.autocast(device, torch.bfloat16, self.args.autocast)(criterion)
        return super().train_step(sample, model, forward, **kwargs)


def _parse_without_tpu(
    *args: Any, parse: Any = options.parse_args_and_arch, **kwargs: Any
) -> Namespace:
    """fairseq enables TPU mode for --bf16."""
    parsed = parse(*args, **kwargs)
    parsed.tpu = False
    return parsed


options.parse_args_and_arch = _parse_without_tpu
