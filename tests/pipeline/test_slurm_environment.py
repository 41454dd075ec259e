"""The environment variables that are passed to srun. This test needs no Slurm."""

from slt_fairseq.pipeline.steps.slurm import SlurmBackend


def test_srun_inherits_user_variables_but_not_those_of_an_enclosing_job(monkeypatch):
    user_variables = {"SLURM_ACCOUNT": "lab", "SLURM_QOS": "long", "SLURM_RESERVATION": "course"}
    job_variables = {"SLURM_JOB_ID": "7", "SLURM_JOB_ACCOUNT": "lab", "SLURM_MEM_PER_NODE": "1"}
    for name, value in (user_variables | job_variables).items():
        monkeypatch.setenv(name, value)
    environment = SlurmBackend.build_environment()
    assert user_variables.items() <= environment.items()
    assert environment.keys().isdisjoint(job_variables)
