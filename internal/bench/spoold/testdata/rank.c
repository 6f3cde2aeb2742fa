/* The shortest MPI job: nearly all of its time is the launch. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	int rank, ranks;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	printf("%d/%d\n", rank, ranks);
	MPI_Finalize();
	return 0;
}
