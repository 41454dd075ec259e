"""All three LLM commands against a real llama-server. Only the output format is checked."""

import json
import os
import socket
import subprocess
import time
from contextlib import suppress
from http.client import HTTPConnection

import pytest

from slt_fairseq.text.table import read_table, write_table
from tests.helpers import REPOSITORY_ROOT, run_slt

pytestmark = pytest.mark.skipif(
    os.environ.get("SLT_TEST_LLAMA") != "1",
    reason="downloads llama.cpp and a model; set SLT_TEST_LLAMA=1",
)

CORPUS = [
    ("train", "TODAY RAIN", "it rains today"),
    ("train", "TOMORROW SNOW", "it snows tomorrow"),
    ("train", "NORTH WIND", "it is windy in the north"),
    ("dev", "TOMORROW WIND", "it is windy tomorrow"),
    ("test", "NORTH RAIN", "it rains in the north"),
]


def is_ready(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    with suppress(OSError):
        connection.request("GET", "/health")
        return connection.getresponse().status == 200


@pytest.fixture(scope="module")
def server_url():
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    flags = f"--port {port} --threads 1 --parallel 1 --ctx-size 2048".split()
    with subprocess.Popen(["bash", REPOSITORY_ROOT / "tools/llama_server.sh", *flags]) as server:
        try:
            deadline = time.monotonic() + 1800  # the first start downloads
            while not is_ready(port):
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


@pytest.fixture
def run_llm_command(server_url, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server_url)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.chdir(tmp_path)
    rows = [(f"clip{index}", *row, "") for index, row in enumerate(CORPUS)]
    write_table(tmp_path / "corpus.tsv", ["id", "split", "gloss", "text", "media"], rows)
    run_slt(
        "prepare", "--corpus", "corpus.tsv", "--feats", "gloss", "--lang", "en", "--output", "data"
    )

    def run_llm_command(*arguments):
        """Return the command's summary, and the rows of its table."""
        flags = ["--llm-model", "smollm", "--cache", "answers", "--temperature", 0]
        run_slt(*arguments, "--output", "out", *flags)
        (summary,), (table,) = tmp_path.glob("out/*.json"), tmp_path.glob("out/*.tsv")
        print(table.read_text())
        return json.loads(summary.read_bytes()), list(read_table(table, []))

    return run_llm_command


def test_rephrase(run_llm_command):
    summary, rows = run_llm_command("rephrase", "data", "--count", 2)
    assert summary["sentences"] == 3 and summary["rows"] == len(rows) > 0
    assert "malformed" not in summary["failures"]


def test_generate(run_llm_command):
    summary, rows = run_llm_command("generate", "data", "--count", 1, "--per-request", 1)
    assert summary["read"] == len(rows) > 0
    assert "malformed" not in summary["failures"]


def test_judge(run_llm_command, tmp_path):
    for name, text in ("hyp", "there is rain in the north"), ("baseline", "snow snow the"):
        write_table(tmp_path / f"{name}.tsv", ["id", "text"], [("clip4", text)])
    tables = ["--hyp", "hyp.tsv", "--baseline", "baseline.tsv", "--ref", "data/test.tsv"]
    summary, (row,) = run_llm_command("judge", *tables, "--lang", "en")
    assert summary["rating"]["coverage"] == summary["preference"]["coverage"] == 100
    assert 1 <= int(row["fidelity"]) <= 10
