"""How much of slt generate's prompt text repeats a prefix: python prompt_prefix.py DATA

Assumes the minimum request count for the default settings, and sends no request.
"""

import sys
from itertools import pairwise
from math import ceil
from tempfile import TemporaryDirectory

from rapidfuzz.distance import Prefix

from slt_fairseq.cli.main import main as run_slt
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.sentences.pair_generation import DEFAULT_PAIRS_PER_REQUEST, PairGenerator


def main(path: str) -> None:
    data = DataDirectory(path)
    generator = PairGenerator(data)
    texts = [
        r.system + r.user
        for r in generator.build_requests(0, ceil(generator.count / DEFAULT_PAIRS_PER_REQUEST))
    ]
    prefix_length = sum(Prefix.similarity(*pair) for pair in pairwise(texts))
    percentage = 100 * prefix_length / sum(map(len, texts))
    print(f"{len(texts):,} requests; {percentage:.1f} % of their characters repeat a prefix")

    with TemporaryDirectory() as directory:
        judge = ["judge", "--hyp", f"{directory}/hyp.tsv", "--baseline", f"{directory}/base.tsv"]
        judge += ["--ref", str(data.get_manifest_path("test")), "--lang", data.lang]
        flags = ["--output", directory, "--cache", directory, "--llm-model", "any", "--dry-run"]
        for arguments in ["generate", path], ["rephrase", path], judge:
            print(f"\nslt {arguments[0]} --dry-run", flush=True)
            run_slt([*arguments, *flags])


if __name__ == "__main__":
    main(sys.argv[1])
