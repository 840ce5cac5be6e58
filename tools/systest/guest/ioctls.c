// SPDX-License-Identifier: MIT OR Apache-2.0
/* Calls of the verbs ioctl that libibverbs would not make. */

#include "cases.h"
#include <stddef.h>
#include <sys/ioctl.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#define UNKNOWN 0x1f
#define IOCTL_OF_32_BITS 54

struct call {
	struct ib_uverbs_ioctl_hdr header;
	struct ib_uverbs_attr attrs[8];
};

/* All that the kernel looks at, in memory that a 32-bit program could have. */
static struct {
	struct call call;
	uint64_t request[16];
	uint32_t response[128];
} *low;

static struct call *begin(uint16_t method)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT;

	low = MADE(mmap(NULL, sizeof(*low), PROT_READ | PROT_WRITE, flags, -1, 0));
	memset(low->response, 0xff, sizeof(low->response));
	low->call.header = (struct ib_uverbs_ioctl_hdr){
		.length = sizeof(low->call.header),
		.object_id = UVERBS_OBJECT_DEVICE,
		.method_id = method,
		.driver_id = is_connectx() ? RDMA_DRIVER_MLX4 : RDMA_DRIVER_MTHCA,
	};
	return &low->call;
}

static struct ib_uverbs_attr *add(uint16_t id, uint16_t len, uint64_t data)
{
	struct ib_uverbs_attr *attr = &low->call.attrs[low->call.header.num_attrs++];

	low->call.header.length += sizeof(*attr);
	*attr = (struct ib_uverbs_attr){ .attr_id = id, .len = len, .data = data };
	return attr;
}

static int submit(void)
{
	return ioctl(context->cmd_fd, RDMA_VERBS_IOCTL, &low->call) ? errno : 0;
}

/* Its attributes are the command, the request and the response. */
static struct call *query_port(void)
{
	struct call *call = begin(UVERBS_METHOD_INVOKE_WRITE);
	struct ib_uverbs_query_port request = { .port_num = PORT };

	memcpy(low->request, &request, sizeof(request));
	add(UVERBS_ATTR_WRITE_CMD, 8, IB_USER_VERBS_CMD_QUERY_PORT);
	add(UVERBS_ATTR_CORE_IN, sizeof(request), (uintptr_t)low->request);
	add(UVERBS_ATTR_CORE_OUT, sizeof(low->response), (uintptr_t)low->response);
	return call;
}

static void check_answer(void)
{
	EQUAL(((struct ib_uverbs_query_port_resp *)low->response)->lid, own_lid());
	EQUAL(low->response[COUNT(low->response) - 1], 0);
	HOLDS(low->call.attrs[2].flags & UVERBS_ATTR_F_VALID_OUTPUT);
}

#define SPOILT(field, value, error) ((field) = (value), EQUAL(submit(), error))

static void header(void)
{
	query_port();
	DONE(submit());
	check_answer();
	HOLDS(ioctl(context->cmd_fd, RDMA_VERBS_IOCTL + 1, &low->call) && errno == ENOTTY);
	HOLDS(ioctl(context->cmd_fd, RDMA_VERBS_IOCTL, NULL) && errno == EFAULT);
	SPOILT(query_port()->header.length, 24, EINVAL);
	SPOILT(query_port()->header.num_attrs, 0xffff, EINVAL);
	SPOILT(query_port()->header.driver_id, RDMA_DRIVER_RXE, EINVAL);
	SPOILT(query_port()->header.reserved1, 1, EPROTONOSUPPORT);
	SPOILT(query_port()->header.reserved2, 1, EPROTONOSUPPORT);
	SPOILT(query_port()->header.object_id, UNKNOWN, EPROTONOSUPPORT);
	SPOILT(query_port()->header.method_id, UNKNOWN, EPROTONOSUPPORT);
}

static void attributes(void)
{
	struct ib_uverbs_attr *unknown;

	SPOILT(query_port()->attrs[0].attr_id, UNKNOWN, EINVAL);
	SPOILT(query_port()->attrs[0].len, 4, EINVAL);
	SPOILT(query_port()->attrs[0].data, 1ULL << 32, EINVAL);
	SPOILT(query_port()->attrs[0].data, 0xff, EOPNOTSUPP);
	SPOILT(query_port()->attrs[1].attr_data.reserved, 1, EINVAL);
	SPOILT(query_port()->attrs[1].attr_id, UNKNOWN, ENOSPC);
	SPOILT(query_port()->attrs[1].len, 12, ENOSPC);
	SPOILT(query_port()->attrs[1].data, 8, EFAULT);
	SPOILT(query_port()->attrs[2].attr_id, UVERBS_ATTR_CORE_IN, EINVAL);
	SPOILT(query_port()->attrs[2].len, 36, ENOSPC);
	SPOILT(query_port()->attrs[2].data, 8, EFAULT);

	/* What a later kernel may know is fine while it asks for nothing. */
	query_port()->attrs[1].len = sizeof(low->request);
	unknown = add(UNKNOWN, 8, 1);
	DONE(submit());
	low->request[COUNT(low->request) - 1] = 1;
	EQUAL(submit(), EOPNOTSUPP);
	unknown->flags = UVERBS_ATTR_F_MANDATORY;
	EQUAL(submit(), EPROTONOSUPPORT);

	/* A short request lies in its attribute. */
	begin(UVERBS_METHOD_INVOKE_WRITE);
	add(UVERBS_ATTR_WRITE_CMD, 8, IB_USER_VERBS_CMD_DEALLOC_PD);
	add(UVERBS_ATTR_CORE_IN, 4, pd->handle);
	DONE(submit());
	EQUAL(submit(), ENOENT);
}

static int query_gid(uint64_t port, uint64_t index, uint32_t flags, uint16_t len)
{
	begin(UVERBS_METHOD_QUERY_GID_ENTRY);
	add(UVERBS_ATTR_QUERY_GID_ENTRY_PORT, 8, port);
	add(UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX, 8, index);
	add(UVERBS_ATTR_QUERY_GID_ENTRY_FLAGS, 4, flags);
	add(UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY, len, (uintptr_t)low->response);
	return submit();
}

static int query_gids(uint64_t entry_size, uint16_t len)
{
	begin(UVERBS_METHOD_QUERY_GID_TABLE);
	add(UVERBS_ATTR_QUERY_GID_TABLE_ENTRY_SIZE, 8, entry_size);
	add(UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES, len, (uintptr_t)low->response);
	add(UVERBS_ATTR_QUERY_GID_TABLE_RESP_NUM_ENTRIES, 8, (uintptr_t)low->request);
	return submit();
}

static void queries(void)
{
	struct ibv_port_attr port;

	DONE(ibv_query_port(context, PORT, &port));
	EQUAL(port.active_speed_ex, port.active_speed);
	DONE(query_gid(PORT, 0, 0, sizeof(low->response)));
	EQUAL(low->response[COUNT(low->response) - 1], 0);
	EQUAL(query_gid(PORT, 0, 0, 31), EINVAL);
	EQUAL(query_gid(PORT, 0, 1, 32), EINVAL);
	EQUAL(query_gid(0, 0, 0, 32), EINVAL);
	EQUAL(query_gid(0x100 + PORT, 0, 0, 32), EINVAL);
	EQUAL(query_gid(PORT, port.gid_tbl_len, 0, 32), EINVAL);
	EQUAL(query_gid(PORT, 0x10000, 0, 32), EINVAL);

	DONE(query_gids(1, sizeof(low->response)));
	HOLDS(low->request[0] > 0);
	EQUAL(query_gids(1, low->request[0] - 1), EINVAL);
	EQUAL(query_gids(0, 32), EINVAL);
	EQUAL(query_gids(32, 33), EINVAL);
}

static int destroy_cq(uint64_t handle, uint16_t handle_len, uint16_t len)
{
	begin(UVERBS_METHOD_CQ_DESTROY)->header.object_id = UVERBS_OBJECT_CQ;
	add(UVERBS_ATTR_DESTROY_CQ_HANDLE, handle_len, handle);
	add(UVERBS_ATTR_DESTROY_CQ_RESP, len, (uintptr_t)low->response);
	return submit();
}

/* A provider that cleans up after a failure must leave its cause in errno. */
static void destroy(void)
{
	struct ibv_pd *other = MADE(ibv_alloc_pd(context));
	struct ibv_mr *mr = new_region(1);
	struct ibv_cq *cq = new_cq(NULL);
	struct ibv_srq *srq = new_srq();
	struct ibv_qp *qp = new_qp(IBV_QPT_RC, cq, srq);

	errno = EDOM;
	DONE(ibv_destroy_qp(qp));
	DONE(ibv_destroy_srq(srq));
	DONE(ibv_destroy_cq(cq));
	DONE(ibv_dereg_mr(mr));
	DONE(ibv_dealloc_pd(other));
	EQUAL(errno, EDOM);

	cq = new_cq(NULL);
	EQUAL(destroy_cq(cq->handle, 8, 8), EINVAL);
	EQUAL(destroy_cq(cq->handle, 0, 4), EINVAL);
	DONE(destroy_cq(cq->handle, 0, 8));
	EQUAL(low->response[0] | low->response[1], 0);
	EQUAL(destroy_cq(cq->handle, 0, 8), ENOENT);
}

/* The kernel takes this way in for a 32-bit program's, and must ignore the upper half. */
static void narrow(void)
{
	uint64_t argument = (uintptr_t)query_port() | (1ULL << 40);
	int result;

	asm volatile("int $0x80"
		     : "=a"(result)
		     : "a"(IOCTL_OF_32_BITS), "b"(context->cmd_fd), "c"(RDMA_VERBS_IOCTL),
		       "d"(argument)
		     : "memory", "r8", "r9", "r10", "r11");
	DONE(result);
	check_answer();
}

int main(int, char **argv)
{
	static const struct test_case cases[] = {
		{ "header", header },
		{ "attributes", attributes },
		{ "queries", queries },
		{ "destroy", destroy },
		{ "32-bit", narrow },
	};

	return run_case(cases, COUNT(cases), argv);
}
