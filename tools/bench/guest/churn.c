// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Creates and destroys verbs objects. For each line "KIND COUNT" that it reads,
 * it does so COUNT times and prints the microseconds that this has taken. The
 * kinds "qps" and "groups" are kept instead, until a line "release COUNT".
 */

#include <err.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/mman.h>
#include <infiniband/verbs.h>

#define REGION_LEN (64L << 20)
#define HUGE_PAGE (2L << 20)
#define MAX_KEPT 10000
#define FIRST_GROUP 0xef010000

static struct ibv_pd *pd;
static struct ibv_cq *cq;

static struct ibv_qp *kept_qps[MAX_KEPT];
static int qp_count;
static int member = -1;

static void *made(void *object, const char *what)
{
	if (!object || object == MAP_FAILED)
		err(1, "cannot get %s", what);
	return object;
}

/* The memory is there beforehand, so that no round pays for page faults. */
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
	struct ibv_qp_init_attr shape = {
		.qp_type = IBV_QPT_RC,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { depth, depth, 1, 1, 0 },
	};

	return made(ibv_create_qp(pd, &shape), "a QP");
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

static void churn_region(char *memory)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, memory, REGION_LEN, IBV_ACCESS_LOCAL_WRITE);

	if (ibv_dereg_mr(made(mr, "a region")))
		errx(1, "cannot deregister a region");
}

static long microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int main(void)
{
	struct ibv_device **devices = made(ibv_get_device_list(NULL), "the devices");
	struct ibv_device *card = made(devices[0], "a card");
	struct ibv_context *context = made(ibv_open_device(card), "a context");
	char *huge = new_memory(MADV_HUGEPAGE), *small = new_memory(MADV_NOHUGEPAGE);
	char kind[16];
	int count;

	pd = made(ibv_alloc_pd(context), "a PD");
	cq = made(ibv_create_cq(context, 256, NULL, NULL, 0), "a CQ");
	setlinebuf(stdout);
	while (scanf("%15s %d", kind, &count) == 2) {
		long start = microseconds();

		while (count-- > 0) {
			if (!strcmp(kind, "qp"))
				destroy_qp(new_qp(128));
			else if (!strcmp(kind, "qps"))
				keep_qp();
			else if (!strcmp(kind, "groups"))
				keep_group(count + 1);
			else if (!strcmp(kind, "release"))
				release();
			else
				churn_region(strcmp(kind, "huge") ? small : huge);
		}
		printf("%ld\n", microseconds() - start);
	}
	return 0;
}
