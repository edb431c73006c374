#!/usr/bin/env bash
# Runs any raymt command on a Slurm allocation; see docs/clusters.md. Submit it where `raymt` is on the path:
#
#     sbatch --nodes=2 --gpus-per-node=4 --cpus-per-task=16 --mem=128G --time=24:00:00 cluster.sbatch sweep mine.yaml
#
#SBATCH --job-name=raymt
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
# Three minutes before the time limit, runs save a checkpoint and the job goes back into the queue.
#SBATCH --signal=TERM@180
#SBATCH --requeue
#SBATCH --open-mode=append
exec raymt slurm "$@"
