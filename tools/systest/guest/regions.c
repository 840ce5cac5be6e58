// SPDX-License-Identifier: MIT OR Apache-2.0
/* Registered memory: what the card reaches through it, and what it costs. */

#include "cases.h"
#include <sys/resource.h>

#define MIB (1024L * 1024)
#define NOBODY 65534

static long pinned_kib(void)
{
	FILE *status = MADE(fopen("/proc/self/status", "r"));
	char line[200];
	long kib = -1;

	while (fgets(line, sizeof(line), status) && sscanf(line, "VmPin: %ld", &kib) != 1)
		;
	fclose(status);
	return kib;
}

/* Fills `len` bytes at `memory` by way of a region that calls them `address`. */
static void fill_through_card(char *memory, size_t len, uint64_t address)
{
	struct ibv_mr *target = MADE(ibv_reg_mr_iova(pd, memory, len, address, EVERY_RIGHT));
	struct ibv_mr *source = new_region(len);
	struct ibv_qp *qp = new_loop(new_cq(NULL));
	uint32_t *words = source->addr;

	for (size_t i = 0; i < len / sizeof(*words); i++)
		words[i] = i + address;
	memory[-1] = 1;
	memory[len] = 2;
	post(qp, IBV_WR_RDMA_WRITE, piece(source, len), address, target->rkey);
	EQUAL(outcome(qp->send_cq), IBV_WC_SUCCESS);
	DONE(memcmp(memory, words, len));

	/* The card's pages may reach beyond the region, but a peer must not. */
	post(qp, IBV_WR_RDMA_WRITE, piece(source, 2), address + len - 1, target->rkey);
	EQUAL(outcome(qp->send_cq), IBV_WC_REM_ACCESS_ERR);
	HOLDS(memory[-1] == 1 && memory[len] == 2);
	DONE(ibv_dereg_mr(target));
}

/* Returns the first of two huge pages, behind which there are small ones. */
static char *map_mixed_pages(void)
{
	char *area = map_pages(10 * MIB, PROT_READ | PROT_WRITE);
	char *huge = area + (-(uintptr_t)area & (2 * MIB - 1));

	madvise(huge, 4 * MIB, MADV_HUGEPAGE);
	madvise(huge + 4 * MIB, 2 * MIB, MADV_NOHUGEPAGE);
	return huge;
}

static void page_sizes(void)
{
	char *huge = map_mixed_pages(), *start = huge + MIB + 100;

	fill_through_card(start, MIB + MIB / 2, (uintptr_t)start);
	fill_through_card(huge + 4 * MIB - MIB / 4 + 8, MIB / 2, 8);
}

/* Huge pages, under an address that is not as far into one as the memory. */
static void other_address(void)
{
	fill_through_card(map_mixed_pages() + MIB + 100, MIB + MIB / 2, 3 * PAGE + 100);
}

static void rights(void)
{
	char *constant = map_pages(2 * PAGE, PROT_READ);
	char *writable = map_pages(PAGE, PROT_READ | PROT_WRITE);
	long before = pinned_kib();

	REFUSED(ibv_reg_mr(pd, constant, PAGE, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	REFUSED(ibv_reg_mr(pd, constant, PAGE, IBV_ACCESS_MW_BIND), EFAULT);
	REFUSED(ibv_reg_mr(pd, constant, PAGE, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	REFUSED(ibv_reg_mr(pd, writable, PAGE, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
	REFUSED(ibv_reg_mr(pd, writable, PAGE, IBV_ACCESS_ON_DEMAND), EOPNOTSUPP);
	REFUSED(ibv_reg_mr(pd, writable, 0, 0), EINVAL);
	REFUSED(ibv_reg_mr(pd, writable, -PAGE, 0), EINVAL);
	REFUSED(ibv_reg_mr_iova(pd, writable, 8, 1, 0), EINVAL);
	DONE(munmap(constant + PAGE, PAGE));
	REFUSED(ibv_reg_mr(pd, constant, PAGE + 1, 0), EFAULT);
	EQUAL(pinned_kib(), before);
}

static void reregistration(void)
{
	struct ibv_mr *source = new_region(PAGE), *target = new_region(PAGE);
	char *old = target->addr, *new = map_pages(PAGE, PROT_READ | PROT_WRITE);
	struct ibv_pd *other = MADE(ibv_alloc_pd(context));
	struct ibv_qp *qp = new_loop(new_cq(NULL));
	int file = open("/proc/self/exe", O_RDONLY);
	struct ibv_mr *constant;

	strcpy(source->addr, "moved");
	DONE(ibv_rereg_mr(target, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, new, PAGE, 0));
	post(qp, IBV_WR_RDMA_WRITE, piece(source, PAGE), (uintptr_t)new, target->rkey);
	EQUAL(outcome(qp->send_cq), IBV_WC_SUCCESS);
	HOLDS(!strcmp(new, "moved") && !*old);

	DONE(ibv_rereg_mr(target, IBV_REREG_MR_CHANGE_PD, other, NULL, 0, 0));
	EQUAL(ibv_dealloc_pd(other), EBUSY);
	post(qp, IBV_WR_RDMA_WRITE, piece(source, PAGE), (uintptr_t)new, target->rkey);
	EQUAL(outcome(qp->send_cq), IBV_WC_REM_ACCESS_ERR);
	DONE(ibv_dereg_mr(target));
	DONE(ibv_dealloc_pd(other));

	constant = MADE(ibv_reg_mr(pd, mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, file, 0), PAGE, 0));
	EQUAL(ibv_rereg_mr(constant, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, EVERY_RIGHT),
	      IBV_REREG_MR_ERR_CMD);
	EQUAL(ibv_rereg_mr(constant, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_MW_BIND),
	      IBV_REREG_MR_ERR_CMD);
}

static void locked_memory(void)
{
	char *memory = map_pages(MIB, PROT_READ | PROT_WRITE);
	struct ibv_mr *mr;

	DONE(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ MIB, MIB }));
	DONE(setuid(NOBODY));
	context = open_card();
	pd = MADE(ibv_alloc_pd(context));

	mr = MADE(ibv_reg_mr(pd, memory, MIB, EVERY_RIGHT));
	EQUAL(pinned_kib(), 1024);
	REFUSED(ibv_reg_mr(pd, memory, 1, 0), ENOMEM);
	HOLDS(!ibv_create_cq(context, 1, NULL, NULL, 0));
	DONE(ibv_dereg_mr(mr));
	EQUAL(pinned_kib(), 0);

	/* Their doorbell records share pages, or these would not fit. */
	for (int i = 0; i < 200; i++)
		MADE(ibv_create_cq(context, 1, NULL, NULL, 0));
	DONE(ibv_close_device(context));
	EQUAL(pinned_kib(), 0);
}

int main(int, char **argv)
{
	static const struct test_case cases[] = {
		{ "page-sizes", page_sizes },
		{ "other-address", other_address },
		{ "rights", rights },
		{ "reregistration", reregistration },
		{ "locked-memory", locked_memory },
	};

	return run_case(cases, COUNT(cases), argv);
}
