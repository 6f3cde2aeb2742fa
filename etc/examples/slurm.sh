#!/bin/sh
# A script for Slurm, as an array of three. Submit it from a folder with pi.c.
#SBATCH --job-name=pi
#SBATCH --ntasks=2
#SBATCH --time=5
#SBATCH --array=1-3
set -e
mpicc -O2 -o "pi-$SLURM_ARRAY_TASK_ID" pi.c
srun "./pi-$SLURM_ARRAY_TASK_ID" "${SLURM_ARRAY_TASK_ID}000"
