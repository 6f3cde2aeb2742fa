#!/bin/sh
# A script for PBS. Submit it from a folder with pi.c.
#PBS -N pi
#PBS -l nodes=1:ppn=2,walltime=00:05:00
set -e
cd "$PBS_O_WORKDIR"
mpicc -O2 -o pi pi.c
mpirun -np "$(wc -l <"$PBS_NODEFILE")" ./pi 1000000
