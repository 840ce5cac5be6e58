// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Takes orders to create and destroy verbs objects. The kinds "qps" and "groups"
 * are kept instead, until "release".
 */

#include "orders.h"
#include <stdint.h>
#include <string.h>
#include <unistd.h>
#include <net/if.h>
#include <netinet/in.h>

#define REGION_LEN (64L << 20)
#define HUGE_PAGE (2L << 20)
#define FIRST_GROUP 0xef010000

static struct ibv_pd *pd;
static struct ibv_cq *cq;

static struct ibv_qp *kept_qps[MAX_KEPT];
static int qp_count;
static int member = -1;

/* The memory stays, so that only a warm-up pays for page faults. */
static char *new_memory(int advice)
{
	char *area = made(mmap(NULL, REGION_LEN + HUGE_PAGE, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), "memory");

	area += -(uintptr_t)area & (HUGE_PAGE - 1);
	if (madvise(area, REGION_LEN, advice))
		err(1, "cannot choose the size of pages");
	return memset(area, 1, REGION_LEN);
}

static struct ibv_qp *new_qp(unsigned int depth)
{
	struct ibv_qp_init_attr attr = rc_qp_attr(cq, depth);

	return made(ibv_create_qp(pd, &attr), "a QP");
}

static void destroy_qp(struct ibv_qp *qp)
{
	if (ibv_destroy_qp(qp))
		errx(1, "cannot destroy a QP");
}

static void keep_qp(void)
{
	if (qp_count == MAX_KEPT)
		errx(1, "cannot keep more than %d QPs", MAX_KEPT);
	kept_qps[qp_count++] = new_qp(1);
}

static void keep_group(int number)
{
	struct ip_mreqn group = {
		.imr_multiaddr.s_addr = htonl(FIRST_GROUP + number),
		.imr_ifindex = if_nametoindex("ib0"),
	};

	if (member < 0)
		member = socket(AF_INET, SOCK_DGRAM, 0);
	if (setsockopt(member, IPPROTO_IP, IP_ADD_MEMBERSHIP, &group, sizeof(group)))
		err(1, "cannot join a group");
}

static void release(void)
{
	if (qp_count)
		destroy_qp(kept_qps[--qp_count]);
	if (member >= 0)
		close(member);
	member = -1;
}

static void churn_region(char **memory, int advice)
{
	struct ibv_mr *mr;

	if (!*memory)
		*memory = new_memory(advice);
	mr = ibv_reg_mr(pd, *memory, REGION_LEN, IBV_ACCESS_LOCAL_WRITE);
	if (ibv_dereg_mr(made(mr, "a region")))
		errx(1, "cannot deregister a region");
}

static void step(const char *kind, int number)
{
	static char *huge, *small;

	if (!strcmp(kind, "qp"))
		destroy_qp(new_qp(128));
	else if (!strcmp(kind, "qps"))
		keep_qp();
	else if (!strcmp(kind, "groups"))
		keep_group(number);
	else if (!strcmp(kind, "release"))
		release();
	else if (!strcmp(kind, "huge"))
		churn_region(&huge, MADV_HUGEPAGE);
	else
		churn_region(&small, MADV_NOHUGEPAGE);
}

int main(void)
{
	struct ibv_device **devices = made(ibv_get_device_list(NULL), "the devices");
	struct ibv_device *card = made(devices[0], "a card");
	struct ibv_context *context = made(ibv_open_device(card), "a context");

	pd = made(ibv_alloc_pd(context), "a PD");
	cq = made(ibv_create_cq(context, 256, NULL, NULL, 0), "a CQ");
	obey(step);
	return 0;
}
