/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* What the benchmark's programs have in common. */

#ifndef ORDERS_H
#define ORDERS_H

#include <err.h>
#include <stdio.h>
#include <time.h>
#include <sys/mman.h>
#include <infiniband/verbs.h>

#define MAX_KEPT 10000

static inline void *made(void *object, const char *what)
{
	if (!object || object == MAP_FAILED)
		err(1, "cannot get %s", what);
	return object;
}

static inline struct ibv_qp_init_attr rc_qp_attr(struct ibv_cq *cq, unsigned int depth)
{
	return (struct ibv_qp_init_attr) {
		.qp_type = IBV_QPT_RC,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { depth, depth, 1, 1, 0 },
	};
}

static inline long microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/*
 * For each line "KIND COUNT" of the input, takes so many steps, numbered down
 * to 1, and prints the microseconds that they have taken.
 */
static inline void obey(void (*step)(const char *kind, int number))
{
	char kind[16];
	int count;

	setlinebuf(stdout);
	while (scanf("%15s %d", kind, &count) == 2) {
		long start = microseconds();

		for (; count > 0; count--)
			step(kind, count);
		printf("%ld\n", microseconds() - start);
	}
}

#endif
