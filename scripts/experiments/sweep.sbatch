#!/usr/bin/env bash
# One process for each GPU. The output folder must be on a file system that all nodes share.
# If the job runs out of time, submit it again: it goes on from its checkpoints.
#   sbatch scripts/experiments/sweep.sbatch scripts/experiments/tuning.toml out/tuning
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --time=08:00:00
srun jaxssp sweep "$1" --out "$2" --distributed --no-progress
