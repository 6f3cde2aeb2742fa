/* An MPI program for the tests. Its first argument says what it does. */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static volatile sig_atomic_t warned;

static void warn(int number) { warned = number; }

static void touch(const char *name, int rank)
{
	char path[4096];
	snprintf(path, sizeof path, "%s.%d", name, rank);
	fclose(fopen(path, "w"));
}

int main(int argc, char **argv)
{
	int rank, ranks;
	char host[256], line[4096] = "";
	cpu_set_t cores;

	signal(SIGUSR1, warn);
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	gethostname(host, sizeof host);
	sched_getaffinity(0, sizeof cores, &cores);

	if (!strcmp(argv[1], "where")) {
		printf("rank %d of %d on %s with %d cores\n", rank, ranks, host, CPU_COUNT(&cores));
	} else if (!strcmp(argv[1], "args")) {
		for (int i = 2; i < argc; i++)
			snprintf(line + strlen(line), sizeof line - strlen(line), "[%s]", argv[i]);
		printf("%d %s\n", rank, line);
	} else if (!strcmp(argv[1], "env")) {
		printf("%d %s=%s\n", rank, argv[2], getenv(argv[2]) ? getenv(argv[2]) : "unset");
	} else if (!strcmp(argv[1], "read")) {
		printf("%d read %s", rank, fgets(line, sizeof line, stdin) ? line : "nothing\n");
	} else if (!strcmp(argv[1], "out") && rank == ranks - 1) {
		FILE *out = fopen("OUT", "w");
		fprintf(out, "written by rank %d\n", rank);
		fclose(out);
		touch("extra", rank);
		puts("chatter");
		fputs("a remark\n", stderr);
	} else if (!strcmp(argv[1], "fail") && rank == ranks - 1) {
		exit(3);
	} else if (!strcmp(argv[1], "crash") && rank == ranks - 1) {
		raise(SIGKILL);
	} else if (!strcmp(argv[1], "warn")) {
		touch(argv[2], rank);
		while (!warned)
			usleep(10000);
		printf("%d was warned\n", rank);
	} else if (!strcmp(argv[1], "hang")) {
		/* The last rank ignores SIGTERM and has a detached child; the rest wait. */
		if (rank == ranks - 1) {
			signal(SIGTERM, SIG_IGN);
			if (fork() == 0) {
				setsid();
				sleep(120);
				_exit(0);
			}
		}
		printf("rank %d hangs\n", rank);
		fflush(stdout);
		touch(argv[2], rank);
		for (int i = 0; i < 120; i++)
			sleep(1);
	}
	fflush(stdout);
	MPI_Barrier(MPI_COMM_WORLD);
	usleep(100000); /* without it, MPICH 4.0 may hang in MPI_Finalize across hosts */
	return MPI_Finalize();
}
