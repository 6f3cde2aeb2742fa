/*
 * heat [--size N] [--steps N]: let heat spread through a square plate whose
 * top edge is held at 100 degrees, and write a summary to the file OUT.
 *
 *	mpicc -O2 -o heat heat.c
 *
 * Each rank has a band of rows, so the work divides well and the result does
 * not depend on the number of ranks. On SIGUSR1 the plate is saved to the file
 * "checkpoint", and a run that finds this file goes on from there.
 */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank, ranks;
static int size = 500, steps = 2000;
static int first, rows; /* this rank's band */
static double *plate;   /* the band, between a copy of each neighbour's nearest row */
static volatile sig_atomic_t signalled;

static void note_signal(int number) { signalled = number; }

static double *row(double *band, int i) { return band + (size_t)i * size; }

static void fail(const char *why)
{
	fprintf(stderr, "heat: %s\n", why);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static int read_options(int argc, char **argv)
{
	for (int i = 1; i < argc; i += 2) {
		int *option = !strcmp(argv[i], "--size") ? &size : !strcmp(argv[i], "--steps") ? &steps : NULL;
		char extra;
		if (!option || i + 1 == argc || sscanf(argv[i + 1], "%9d%c", option, &extra) != 1)
			return 0;
	}
	return size >= 3 && size >= ranks && size <= 40000 && steps >= 0;
}

/* A checkpoint is the size, the steps done, then the rows. */
static MPI_Offset band_offset(void) { return 2 * sizeof(int) + (MPI_Offset)first * size * sizeof(double); }

static void save(int done)
{
	MPI_File file;
	int head[2] = {size, done};
	if (MPI_File_open(MPI_COMM_WORLD, "checkpoint.new", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file) ||
	    MPI_File_write_at(file, 0, head, rank == 0 ? 2 : 0, MPI_INT, MPI_STATUS_IGNORE) ||
	    MPI_File_write_at(file, band_offset(), row(plate, 1), rows * size, MPI_DOUBLE, MPI_STATUS_IGNORE) ||
	    MPI_File_sync(file) || MPI_File_close(&file))
		fail("cannot write checkpoint.new");
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0) {
		if (rename("checkpoint.new", "checkpoint"))
			fail("cannot rename checkpoint.new");
		fprintf(stderr, "heat: saved step %d\n", done);
	}
}

/* restore returns the number of steps done. */
static int restore(void)
{
	MPI_File file;
	int head[2] = {0, 0}, found = access("checkpoint", F_OK) == 0;
	MPI_Bcast(&found, 1, MPI_INT, 0, MPI_COMM_WORLD);
	if (!found)
		return 0;
	if (MPI_File_open(MPI_COMM_WORLD, "checkpoint", MPI_MODE_RDONLY, MPI_INFO_NULL, &file) ||
	    MPI_File_read_at(file, 0, head, 2, MPI_INT, MPI_STATUS_IGNORE) || head[0] != size || head[1] > steps ||
	    MPI_File_read_at(file, band_offset(), row(plate, 1), rows * size, MPI_DOUBLE, MPI_STATUS_IGNORE) ||
	    MPI_File_close(&file))
		fail("checkpoint is unreadable, or from a run with other options");
	if (rank == 0)
		fprintf(stderr, "heat: going on from step %d\n", head[1]);
	return head[1];
}

static void step(double *next)
{
	int up = rank > 0 ? rank - 1 : MPI_PROC_NULL, down = rank < ranks - 1 ? rank + 1 : MPI_PROC_NULL;
	MPI_Sendrecv(row(plate, 1), size, MPI_DOUBLE, up, 0,
		     row(plate, rows + 1), size, MPI_DOUBLE, down, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	MPI_Sendrecv(row(plate, rows), size, MPI_DOUBLE, down, 0,
		     row(plate, 0), size, MPI_DOUBLE, up, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	for (int i = 1; i <= rows; i++) {
		const double *above = row(plate, i - 1), *here = row(plate, i), *below = row(plate, i + 1);
		double *out = row(next, i);
		for (int j = 1; j < size - 1; j++)
			out[j] = (above[j] + below[j] + here[j - 1] + here[j + 1]) / 4;
	}
}

static void report(void)
{
	double part = 0, sum = 0;
	for (double *cell = row(plate, 1); cell < row(plate, rows + 1); cell++)
		part += *cell;
	MPI_Reduce(&part, &sum, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
	if (rank != 0)
		return;
	FILE *out = fopen("OUT", "w");
	if (!out || fprintf(out, "size: %d\nsteps: %d\nmean: %.6f\n", size, steps, sum / size / size) < 0 || fclose(out))
		fail("cannot write OUT");
}

int main(int argc, char **argv)
{
	struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART};
	sigaction(SIGUSR1, &action, NULL);
	MPI_Init(&argc, &argv);
	sigaction(SIGUSR1, &action, NULL); /* MPI_Init may have set its own */
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (!read_options(argc, argv)) {
		if (rank == 0)
			fprintf(stderr, "usage: heat [--size 3..40000] [--steps N], with a row or more for each rank\n");
		MPI_Finalize();
		return 64;
	}

	first = (long)size * rank / ranks;
	rows = (long)size * (rank + 1) / ranks - first;
	plate = calloc((size_t)(rows + 2) * size, sizeof(double));
	double *next = calloc((size_t)(rows + 2) * size, sizeof(double));
	if (!plate || !next)
		fail("out of memory");
	for (int j = 0; rank == 0 && j < size; j++)
		plate[j] = next[j] = 100;

	for (int done = restore(); done < steps; done++) {
		if (done % 16 == 0) { /* the ranks must agree on the step to save */
			int mine = signalled, any;
			MPI_Allreduce(&mine, &any, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
			if (any) {
				save(done);
				signalled = 0;
			}
		}
		step(next);
		double *old = plate;
		plate = next;
		next = old;
	}
	report();

#if defined MPICH_NUMVERSION && MPICH_NUMVERSION < 40200000
	usleep(100000); /* across hosts, these can hang if a rank finalizes too early */
#endif
	MPI_Finalize();
	return 0;
}
