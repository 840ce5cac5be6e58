// SPDX-License-Identifier: MIT OR Apache-2.0
/* Programs that open a card, do what daemons do to themselves, and then use it. */

#include "cases.h"
#include <grp.h>
#include <sys/wait.h>

#define NOBODY 65534
#define PATIENCE_SECONDS 120

/* Makes one object of each kind, moves a page with them, and destroys them. */
static void work(void)
{
	struct ibv_comp_channel *channel = MADE(ibv_create_comp_channel(context));
	struct ibv_mr *from = new_region(PAGE), *to = new_region(PAGE);
	struct ibv_cq *cq = new_cq(channel);
	struct ibv_qp *qp = new_loop(cq);

	alarm(PATIENCE_SECONDS);
	memset(from->addr, 0x5a, PAGE);
	post(qp, IBV_WR_RDMA_WRITE, piece(from, PAGE), (uintptr_t)to->addr, to->rkey);
	EQUAL(outcome(cq), IBV_WC_SUCCESS);
	DONE(memcmp(from->addr, to->addr, PAGE));
	DONE(ibv_destroy_qp(qp));
	DONE(ibv_destroy_cq(cq));
	DONE(ibv_dereg_mr(from));
	DONE(ibv_destroy_srq(new_srq()));
	DONE(ibv_dealloc_pd(MADE(ibv_alloc_pd(context))));
}

static void after_setuid(void)
{
	DONE(setuid(NOBODY));
	work();
}

static void after_setgroups(void)
{
	DONE(setgroups(0, NULL));
	work();
}

static void after_fork(void)
{
	int status;

	if (fork() == 0) {
		work();
		return;
	}
	HOLDS(wait(&status) > 0);
	EQUAL(status, 0);
}

/* Nothing that libibverbs could read from sysfs is left. */
static void after_chroot(void)
{
	static struct ibv_gid_entry entries[512];
	union ibv_gid gid;

	DONE(chroot("/dev/shm"));
	DONE(ibv_query_gid(context, PORT, 0, &gid));
	EQUAL(be64toh(gid.global.interface_id),
	      be64toh(ibv_get_device_guid(context->device)) + PORT);
	HOLDS(ibv_query_gid_table(context, entries, COUNT(entries), 0) > 0);
	DONE(memcmp(&entries[0].gid, &gid, sizeof(gid)));
	EQUAL(entries[0].port_num, PORT);
	EQUAL(entries[0].gid_type, IBV_GID_TYPE_IB);
	work();
}

/* Prints the error with which a user is refused a Q_Key of a privileged service, or 0. */
static void controlled_qkey(void)
{
	struct ibv_qp *qp = new_qp(IBV_QPT_UD, new_cq(NULL), NULL);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = PORT, .qkey = 1U << 31 };
	int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;

	DONE(setuid(NOBODY));
	printf("%d\n", ibv_modify_qp(qp, &attr, mask));
}

int main(int, char **argv)
{
	static const struct test_case cases[] = {
		{ "setuid", after_setuid },
		{ "setgroups", after_setgroups },
		{ "fork", after_fork },
		{ "chroot", after_chroot },
		{ "controlled-qkey", controlled_qkey },
	};

	return run_case(cases, COUNT(cases), argv);
}
