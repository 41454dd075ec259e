# shellcheck shell=bash disable=SC2034
# Where a recipe's heavy steps run. A cmd.sh in the recipe's own directory wins over the package's.
# No setting here changes a result, or makes a finished step run again. See docs/clusters.md.

cmd_backend=local   # local: on this machine; slurm: as jobs, which must see the same files

# Slurm's jobs without a GPU: feature extraction, and all others under --ngpu 0.
cpu_partition=      # empty: the cluster's default
cpu_time=           # time limit, such as 12:00:00; empty: the partition's
cpu_options=        # more for srun, such as "--account lab --mem 8G"

# Slurm's jobs with GPUs, which the recipe asks for itself: training, embedding and decoding.
gpu_partition=
gpu_time=
gpu_options=        # such as "--cpus-per-task 8 --mem 64G --constraint a100"
