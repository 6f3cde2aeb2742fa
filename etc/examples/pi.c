/*
 * pi [INTERVALS]: integrate 4 / (1 + x^2) from 0 to 1, and print the result.
 *
 *	mpicc -O2 -o pi pi.c
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int rank, ranks;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);

	char *rest = "";
	long long intervals = argc > 1 ? strtoll(argv[1], &rest, 10) : 1000000;
	if (argc > 2 || *rest || intervals < 1) {
		if (rank == 0)
			fprintf(stderr, "usage: pi [INTERVALS]\n");
		MPI_Finalize();
		return 64;
	}

	double part = 0, sum = 0;
	for (long long i = rank; i < intervals; i += ranks) {
		double x = (i + 0.5) / intervals;
		part += 4 / (1 + x * x);
	}
	MPI_Reduce(&part, &sum, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
	if (rank == 0)
		printf("pi is about %.10f, from %lld intervals on %d rank%s\n",
		       sum / intervals, intervals, ranks, ranks == 1 ? "" : "s");

#if defined MPICH_NUMVERSION && MPICH_NUMVERSION < 40200000
	usleep(100000); /* across hosts, these can hang if a rank finalizes too early */
#endif
	MPI_Finalize();
	return 0;
}
