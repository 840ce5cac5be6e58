// SPDX-License-Identifier: MIT OR Apache-2.0
/* Commands that libibverbs would not write, and pages that it would not map. */

#include "cases.h"
#include <sys/wait.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/mlx4-abi.h>
#include <rdma/mthca-abi.h>

#define EXTENDED(name) (IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_##name)
#define PLAIN(name) IB_USER_VERBS_CMD_##name
#define WRITE_END_PADDING 0x800

struct message {
	struct ib_uverbs_cmd_hdr header;
	char body[256];
};

static uint32_t response[128];

static int submit(const struct message *message, size_t len)
{
	return write(context->cmd_fd, message, len) == (ssize_t)len ? 0 : errno;
}

static int plain(uint32_t command, const void *request, size_t len)
{
	struct message message = { .header = { command, 2 + len / 4, COUNT(response) } };

	memcpy(message.body, request, len);
	return submit(&message, sizeof(message.header) + len);
}

static int extended(uint32_t command, const void *request, size_t len)
{
	struct message message = { .header = { command, len / 8, sizeof(response) / 8 } };
	struct ib_uverbs_ex_cmd_hdr more = { .response = (uintptr_t)response };

	memcpy(message.body, &more, sizeof(more));
	memcpy(message.body + sizeof(more), request, len);
	return submit(&message, sizeof(message.header) + sizeof(more) + len);
}

static int dealloc_pd(uint32_t handle)
{
	return plain(PLAIN(DEALLOC_PD), &handle, sizeof(handle));
}

static void framing(void)
{
	struct message message = { .header = { PLAIN(ALLOC_PD), 4, 8 } };
	uint64_t query[2] = { 0, 1 }, to = (uintptr_t)response;

	EQUAL(submit(&message, 4), EINVAL);
	EQUAL(submit(&message, 20), EINVAL);
	EQUAL(submit(&message, 16), EFAULT);
	EQUAL(submit(NULL, 16), EFAULT);
	EQUAL(plain(PLAIN(REG_MR), &to, sizeof(to)), ENOSPC);
	EQUAL(plain(0xff, &to, sizeof(to)), EOPNOTSUPP);
	EQUAL(plain(0x100, &to, sizeof(to)), EINVAL);
	EQUAL(plain(PLAIN(GET_CONTEXT), &to, sizeof(to)), EINVAL);
	EQUAL(extended(EXTENDED(QUERY_DEVICE), query, 0), ENOSPC);
	EQUAL(extended(EXTENDED(QUERY_DEVICE), query, sizeof(query)), EOPNOTSUPP);
	memset(response, 0xff, sizeof(response));
	DONE(extended(EXTENDED(QUERY_DEVICE), query, sizeof(*query)));
	EQUAL(response[COUNT(response) - 1], 0);
}

static void handles(void)
{
	struct ibv_cq *cq = new_cq(NULL);
	int status;

	EQUAL(dealloc_pd(cq->handle), EINVAL);
	EQUAL(dealloc_pd(~0), ENOENT);
	/* A child has credentials of its own, with which it may use only the ioctl. */
	if (fork() == 0)
		_exit(dealloc_pd(pd->handle));
	wait(&status);
	EQUAL(WEXITSTATUS(status), EACCES);

	/* The first context's objects are nothing to a second. */
	while (pd->handle < 10)
		pd = MADE(ibv_alloc_pd(context));
	context = open_card();
	EQUAL(dealloc_pd(pd->handle), ENOENT);
	DONE(ibv_dealloc_pd(pd));
}

static void address_handles(void)
{
	struct ib_uverbs_create_ah request = {
		.response = (uintptr_t)response,
		.pd_handle = pd->handle,
		.attr = { .dlid = own_lid(), .port_num = 9 },
	};
	uint32_t handle;

	EQUAL(plain(PLAIN(CREATE_AH), &request, sizeof(request)), EINVAL);
	request.attr.port_num = PORT;
	DONE(plain(PLAIN(CREATE_AH), &request, sizeof(request)));
	handle = response[0];
	EQUAL(dealloc_pd(pd->handle), EBUSY);
	DONE(plain(PLAIN(DESTROY_AH), &handle, sizeof(handle)));
	EQUAL(plain(PLAIN(DESTROY_AH), &handle, sizeof(handle)), ENOENT);
	DONE(dealloc_pd(pd->handle));
}

static int modify_cq(struct ibv_cq *cq, uint32_t mask, uint32_t reserved)
{
	struct ib_uverbs_ex_modify_cq request = { cq->handle, mask, { 4, 100 }, reserved };

	return extended(EXTENDED(MODIFY_CQ), &request, sizeof(request));
}

static void moderation(void)
{
	struct ibv_cq *cq = new_cq(NULL);

	EQUAL(modify_cq(cq, 0, 0), EINVAL);
	EQUAL(modify_cq(cq, IBV_CQ_ATTR_MODERATE, 1), EINVAL);
	EQUAL(modify_cq(cq, IBV_CQ_ATTR_MODERATE | 2, 0), EOPNOTSUPP);
	EQUAL(modify_cq(cq, IBV_CQ_ATTR_MODERATE, 0), is_connectx() ? 0 : EOPNOTSUPP);
}

static void create_flags(void)
{
	struct ib_uverbs_ex_create_cq cq = { .cqe = 1, .comp_channel = -1, .flags = 1 << 1 };
	struct ib_uverbs_ex_create_qp qp = { .qp_type = IBV_QPT_RC };

	EQUAL(extended(EXTENDED(CREATE_CQ), &cq, sizeof(cq)), EOPNOTSUPP);
	qp.create_flags = WRITE_END_PADDING;
	EQUAL(extended(EXTENDED(CREATE_QP), &qp, sizeof(qp)), EOPNOTSUPP);
	qp.create_flags = 1 << 20;
	EQUAL(extended(EXTENDED(CREATE_QP), &qp, sizeof(qp)), EINVAL);
}

static int create_cq(int channel, const void *private, size_t len)
{
	struct ib_uverbs_create_cq common = {
		.response = (uintptr_t)response,
		.cqe = 1,
		.comp_channel = channel,
	};
	char request[sizeof(common) + len];

	memcpy(mempcpy(request, &common, sizeof(common)), private, len);
	return plain(PLAIN(CREATE_CQ), request, sizeof(request));
}

static void connectx_cq(uintptr_t page, uintptr_t constant)
{
	struct mlx4_ib_create_cq good = { page, page + PAGE };
	const struct {
		struct mlx4_ib_create_cq request;
		int error;
	} bad[] = {
		{ { constant, page }, EFAULT },
		{ { page, constant }, EFAULT },
		{ { page + 64, page }, EINVAL },
		{ { page, page + PAGE - 4 }, EINVAL },
	};

	for (size_t i = 0; i < COUNT(bad); i++)
		EQUAL(create_cq(-1, &bad[i].request, sizeof(good)), bad[i].error);
	EQUAL(create_cq(-1, &good, sizeof(good) / 2), EINVAL);
	EQUAL(create_cq(context->async_fd, &good, sizeof(good)), EBADF);
	EQUAL(create_cq(context->cmd_fd, &good, sizeof(good)), EBADF);
	DONE(create_cq(-1, &good, sizeof(good)));
}

/* Returns the request for a CQ in a new domain and a new region of the present context. */
static struct mthca_create_cq infinihost_request(uintptr_t page, int access)
{
	uint64_t to = (uintptr_t)response;
	struct mthca_create_cq request = { .arm_db_page = page + PAGE, .set_db_page = page + PAGE };
	struct {
		struct ib_uverbs_reg_mr common;
		struct mthca_reg_mr private;
	} region = { .common = { .response = to, .start = page, .length = PAGE } };

	DONE(plain(PLAIN(ALLOC_PD), &to, sizeof(to)));
	region.common.pd_handle = response[0];
	region.common.access_flags = access;
	request.pdn = response[1];
	DONE(plain(PLAIN(REG_MR), &region, sizeof(region)));
	request.lkey = response[1];
	request.set_db_index = 1;
	return request;
}

static void infinihost_cq(uintptr_t page)
{
	struct mthca_create_cq foreign = infinihost_request(page, IBV_ACCESS_LOCAL_WRITE), own;

	/* Both entries start out as the card's. */
	memset((void *)page, 0x80, 64);
	context = open_card();
	EQUAL(create_cq(-1, &foreign, sizeof(own)), EINVAL);
	own = infinihost_request(page, 0);
	EQUAL(create_cq(-1, &own, sizeof(own)), EINVAL);
	own = infinihost_request(page, IBV_ACCESS_LOCAL_WRITE);
	foreign.lkey = own.lkey;
	EQUAL(create_cq(-1, &foreign, sizeof(own)), EINVAL);
	DONE(create_cq(-1, &own, sizeof(own)));
}

/* The card must reach no memory for a queue but what is the program's own to write. */
static void queue_memory(void)
{
	uintptr_t page = (uintptr_t)map_pages(2 * PAGE, PROT_READ | PROT_WRITE);

	if (is_connectx())
		connectx_cq(page, (uintptr_t)map_pages(PAGE, PROT_READ));
	else
		infinihost_cq(page);
}

static void doorbells(void)
{
	int file = context->cmd_fd, unused = open("/dev/infiniband/uverbs0", O_RDWR);

	MADE(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, file, 0));
	REFUSED(mmap(NULL, 2 * PAGE, PROT_WRITE, MAP_SHARED, file, 0), EINVAL);
	REFUSED(mmap(NULL, PAGE, PROT_WRITE, MAP_PRIVATE, file, 0), EINVAL);
	REFUSED(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, file, 2 * PAGE), EINVAL);
	REFUSED(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, unused, 0), EINVAL);
}

int main(int, char **argv)
{
	static const struct test_case cases[] = {
		{ "framing", framing },
		{ "handles", handles },
		{ "address-handles", address_handles },
		{ "moderation", moderation },
		{ "create-flags", create_flags },
		{ "queue-memory", queue_memory },
		{ "doorbells", doorbells },
	};

	return run_case(cases, COUNT(cases), argv);
}
