// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * burst COUNT: has that many processes each register a region or start a QP, at once.
 *
 * It prints "ready" when all have the card open, and lets them go at the first line of its input.
 */

#include "cases.h"
#include <sys/wait.h>

static void wait_for_close(const int ends[2])
{
	char byte;

	close(ends[1]);
	DONE(read(ends[0], &byte, 1));
}

static void create(int index, const int ready[2], const int go[2])
{
	struct ibv_qp *qp, *peer;
	struct ibv_mr *mr;
	struct ibv_cq *cq;

	context = open_card();
	pd = MADE(ibv_alloc_pd(context));
	cq = new_cq(NULL);
	qp = new_qp(IBV_QPT_RC, cq, NULL);
	peer = new_qp(IBV_QPT_RC, new_cq(NULL), NULL);
	close(ready[1]);
	wait_for_close(go);

	mr = index % 2 ? new_region(PAGE) : NULL;
	connect_to(qp, peer->qp_num);
	connect_to(peer, qp->qp_num);
	if (!mr)
		mr = new_region(PAGE);

	/* This fails if a command's mailbox was mixed up with another process's. */
	post(qp, IBV_WR_RDMA_WRITE, piece(mr, 8), (uintptr_t)mr->addr + 8, mr->rkey);
	EQUAL(outcome(cq), IBV_WC_SUCCESS);
}

int main(int argc, char **argv)
{
	int ready[2], go[2], count, status;

	EQUAL(argc, 2);
	count = atoi(argv[1]);
	DONE(pipe(ready));
	DONE(pipe(go));
	for (int i = 0; i < count; i++) {
		if (fork() == 0) {
			create(i, ready, go);
			return 0;
		}
	}

	wait_for_close(ready);
	puts("ready");
	fflush(stdout);
	getchar();
	close(go[1]);
	while (count--) {
		HOLDS(wait(&status) > 0);
		EQUAL(status, 0);
	}
	return 0;
}
