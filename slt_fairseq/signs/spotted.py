"""The signs that `slt discover` spotted in the training clips, before any alignment."""

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.signs.bank import SignInstance
from slt_fairseq.text.table import read_table

SPOTTED_FILE = "spotted.tsv"
SPOTTED_COLUMNS = ("id", "gloss", "start", "end", "confidence")


def read_spotted_signs(data: DataDirectory) -> list[SignInstance]:
    """Return the rows of `SPOTTED_FILE`, which `data` must have."""
    signers, signs = {clip.id: clip.signer for clip in data.read_clips("train")}, []
    for row in read_table(data.path / SPOTTED_FILE, SPOTTED_COLUMNS, ours=True):
        try:
            numbers = int(row["start"]), int(row["end"]), float(row["confidence"])
        except ValueError as error:
            raise row.build_error(str(error)) from None
        signs.append(SignInstance(row["id"], signers.get(row["id"], ""), row["gloss"], *numbers))
    return signs
