#!/bin/sh
# With only sftp or a Windows share: paste a program below, and drop this file.
#SBATCH --ntasks=2 --time=1
set -e
cat >main.c <<'END'
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	int rank, ranks;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	printf("rank %d of %d\n", rank, ranks);
	return MPI_Finalize();
}
END
mpicc -o main main.c
mpiexec ./main
