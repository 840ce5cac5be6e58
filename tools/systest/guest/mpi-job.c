// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * An MPI job that checks every word that it gets. Each rank prints its host,
 * and how many bytes it has checked.
 */

#include <err.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

/* From what fits in a work request to what is fetched by RDMA. */
#define MAX_WORDS 0x100000

static uint64_t own[MAX_WORDS], got[MAX_WORDS];
static unsigned long checked;

static uint64_t word(int rank, int count, int index)
{
	return ((uint64_t)count << 32 | index) * 0x9e3779b97f4a7c15 + rank;
}

/* Each word must be the sum of those of the ranks from `first` to `last`. */
static void check(const char *step, int count, int first, int last)
{
	for (int i = 0; i < count; i++) {
		for (int rank = first; rank <= last; rank++)
			got[i] -= word(rank, count, i);
		if (got[i])
			errx(1, "%s: word %d of %d is wrong", step, i, count);
	}
	checked += count * sizeof(*got);
}

int main(int argc, char **argv)
{
	char host[64];
	int rank, size;

	/* A call that fails ends the job. */
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	for (int count = 1; count <= MAX_WORDS; count *= 4) {
		int next = (rank + 1) % size, previous = (rank + size - 1) % size;

		for (int i = 0; i < count; i++)
			own[i] = word(rank, count, i);
		MPI_Sendrecv(own, count, MPI_UINT64_T, next, 0, got, count, MPI_UINT64_T, previous,
			     0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		check("ring", count, previous, previous);
		MPI_Allreduce(own, got, count, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
		check("sum", count, 0, size - 1);
	}
	gethostname(host, sizeof(host));
	printf("%s has checked %lu bytes\n", host, checked);
	return MPI_Finalize();
}
