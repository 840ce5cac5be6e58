/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * What the programs that are lists of cases share. Each case is a function that
 * returns if all is well. It starts with the first card open.
 */

#ifndef CASES_H
#define CASES_H

#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <sys/mman.h>
#include <infiniband/verbs.h>

#define PORT 1
#define PAGE 4096L
#define DEPTH 256
#define QKEY 0x11111111
#define EVERY_RIGHT (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)
#define COUNT(array) (sizeof(array) / sizeof(*(array)))

struct test_case {
	const char *name;
	void (*run)(void);
};

static struct ibv_context *context;
static struct ibv_pd *pd;

static inline void equal_at(int line, const char *text, long found, long expected)
{
	if (found != expected)
		errx(1, "line %d: %s is %ld, not %ld", line, text, found, expected);
}

static inline void *made_at(int line, const char *text, void *object)
{
	if (!object || object == MAP_FAILED)
		err(1, "line %d: %s", line, text);
	return object;
}

static inline int error_of(const void *object)
{
	return object && object != MAP_FAILED ? 0 : errno;
}

#define EQUAL(found, expected) equal_at(__LINE__, #found, found, expected)
#define HOLDS(condition) equal_at(__LINE__, #condition, !!(condition), true)
#define DONE(call) equal_at(__LINE__, #call, call, 0)
#define MADE(call) made_at(__LINE__, #call, call)
#define REFUSED(call, error) equal_at(__LINE__, #call, error_of(call), error)

static inline struct ibv_context *open_card(void)
{
	struct ibv_device **devices = MADE(ibv_get_device_list(NULL));

	return MADE(ibv_open_device(MADE(devices[0])));
}

static inline bool is_connectx(void)
{
	return !strncmp(context->device->name, "mlx4", 4);
}

static inline char *map_pages(size_t len, int protection)
{
	return MADE(mmap(NULL, len, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

static inline struct ibv_mr *new_region(size_t len)
{
	return MADE(ibv_reg_mr(pd, map_pages(len, PROT_READ | PROT_WRITE), len, EVERY_RIGHT));
}

static inline struct ibv_cq *new_cq(struct ibv_comp_channel *channel)
{
	return MADE(ibv_create_cq(context, 2 * DEPTH, NULL, channel, 0));
}

static inline struct ibv_srq *new_srq(void)
{
	struct ibv_srq_init_attr shape = { .attr = { .max_wr = DEPTH, .max_sge = 1 } };

	return MADE(ibv_create_srq(pd, &shape));
}

static inline struct ibv_qp *new_qp(enum ibv_qp_type type, struct ibv_cq *cq, struct ibv_srq *srq)
{
	struct ibv_qp_init_attr shape = {
		.qp_type = type,
		.send_cq = cq,
		.recv_cq = cq,
		.srq = srq,
		.cap = { DEPTH, DEPTH, 1, 1, 0 },
	};

	return MADE(ibv_create_qp(pd, &shape));
}

static inline uint16_t own_lid(void)
{
	struct ibv_port_attr port;

	DONE(ibv_query_port(context, PORT, &port));
	return port.lid;
}

static inline void move(struct ibv_qp *qp, struct ibv_qp_attr attr, enum ibv_qp_state to, int mask)
{
	attr.qp_state = to;
	DONE(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask));
}

/* Lets an RC QP receive from another on the same port. */
static inline void listen_to(struct ibv_qp *qp, uint32_t peer)
{
	struct ibv_qp_attr attr = {
		.port_num = PORT,
		.qp_access_flags = EVERY_RIGHT,
		.path_mtu = IBV_MTU_2048,
		.dest_qp_num = peer,
		.max_dest_rd_atomic = 1,
		.min_rnr_timer = 12,
		.ah_attr = { .dlid = own_lid(), .port_num = PORT },
	};

	move(qp, attr, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	move(qp, attr, IBV_QPS_RTR,
	     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
	     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
}

static inline void connect_to(struct ibv_qp *qp, uint32_t peer)
{
	struct ibv_qp_attr attr = {
		.timeout = 20,
		.retry_cnt = 7,
		.rnr_retry = 7,
		.max_rd_atomic = 1,
	};

	listen_to(qp, peer);
	move(qp, attr, IBV_QPS_RTS,
	     IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
	     IBV_QP_MAX_QP_RD_ATOMIC);
}

/* An RC QP whose peer is another of this program's. */
static inline struct ibv_qp *new_loop(struct ibv_cq *cq)
{
	struct ibv_qp *qp = new_qp(IBV_QPT_RC, cq, NULL);
	struct ibv_qp *peer = new_qp(IBV_QPT_RC, new_cq(NULL), NULL);

	connect_to(qp, peer->qp_num);
	connect_to(peer, qp->qp_num);
	return qp;
}

static inline struct ibv_sge piece(struct ibv_mr *mr, uint32_t len)
{
	return (struct ibv_sge){ (uintptr_t)mr->addr, len, mr->lkey };
}

/* Posts a signalled request. `address` and `key` are the peer's, if it needs them. */
static inline void post(struct ibv_qp *qp, enum ibv_wr_opcode opcode, struct ibv_sge data,
			uint64_t address, uint32_t key)
{
	struct ibv_send_wr *bad, request = {
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.sg_list = &data,
		.num_sge = 1,
		.wr.rdma = { address, key },
	};

	DONE(ibv_post_send(qp, &request, &bad));
}

/* Waits for a completion, and returns its status. */
static inline enum ibv_wc_status outcome(struct ibv_cq *cq)
{
	struct ibv_wc completion;
	int count;

	while ((count = ibv_poll_cq(cq, 1, &completion)) == 0)
		;
	EQUAL(count, 1);
	return completion.status;
}

/* Waits for an event that is not a port's, and acknowledges it. */
static inline struct ibv_async_event next_event(void)
{
	struct ibv_async_event event;

	do {
		DONE(ibv_get_async_event(context, &event));
		ibv_ack_async_event(&event);
	} while (event.event_type == IBV_EVENT_CLIENT_REREGISTER);
	return event;
}

/* Runs the case that the program's argument names. */
static inline int run_case(const struct test_case *cases, size_t count, char **argv)
{
	setlinebuf(stdout);
	for (size_t i = 0; argv[1] && i < count; i++) {
		if (strcmp(argv[1], cases[i].name))
			continue;
		context = open_card();
		pd = MADE(ibv_alloc_pd(context));
		cases[i].run();
		return 0;
	}
	errx(2, "there is no such case");
}

#endif
