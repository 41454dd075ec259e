import logging
import os

import pytest
import torch

from tests.helpers import write_workdir

logging.basicConfig(level=logging.WARNING)  # or importing fairseq_cli.train would
torch.set_num_threads(1)


@pytest.fixture
def workdir(tmp_path):
    return write_workdir(tmp_path)


@pytest.fixture(scope="session")
def real_data(pytestconfig):
    if not os.environ.get("SLT_TEST_DATA"):
        pytest.skip("SLT_TEST_DATA does not name a directory of real data")
    return pytestconfig.invocation_params.dir / os.environ["SLT_TEST_DATA"]
