"""Measures the size and CPU time of the report's section "Signs" for one bank.

python tools/experiments/sign_catalog.py work/data work/dump/bank/hmm
"""

import argparse
import time
from pathlib import Path

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.report.sign_catalog import MAX_EMBEDDED_BYTES, build_sign_catalogs, embed_cuts
from slt_fairseq.report.templating import load_template
from slt_fairseq.workdir.experiment import ExperimentSettings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("bank", type=Path)
    args = parser.parse_args()
    start_time, data = time.process_time(), DataDirectory(args.data)
    parents = {"data": str(args.data), "bank": str(args.bank)}
    (catalog,) = build_sign_catalogs(
        Path(), [ExperimentSettings(task="translation", parents=parents)]
    )
    embed_cuts(Path(), [catalog], FeatureStore(data.get_store_path("train")), data)
    render_catalog = vars(load_template("signs.html").module)["catalog"]
    html = render_catalog(catalog, 1, data.lang, MAX_EMBEDDED_BYTES / 1e6)
    print(
        f"{sum(len(entry.signs) for entry in catalog.entries):,} signs; cuts of "
        f"{sum(bool(entry.player_data) for entry in catalog.entries):,} of "
        f"{len(catalog.entries):,} glosses; {len(html.encode()) / 1e6:.1f} MB; "
        f"{time.process_time() - start_time:.1f} CPU seconds"
    )


if __name__ == "__main__":
    main()
