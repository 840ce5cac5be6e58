// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Uses as much of a card as it promises.
 */

#include "cases.h"

#define MLID 0xc3ff
#define GRH_LEN 40

static struct ibv_device_attr limits(void)
{
	struct ibv_device_attr attr;

	DONE(ibv_query_device(context, &attr));
	return attr;
}

static struct ibv_qp *new_datagram_qp(struct ibv_cq *cq)
{
	struct ibv_qp_attr attr = { .port_num = PORT, .qkey = QKEY };
	struct ibv_qp_init_attr shape = {
		.qp_type = IBV_QPT_UD,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { 1, 1, 1, 1, 0 },
	};
	struct ibv_qp *qp = MADE(ibv_create_qp(pd, &shape));

	move(qp, attr, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
	move(qp, attr, IBV_QPS_RTR, 0);
	return qp;
}

static void post_receive(struct ibv_qp *qp, struct ibv_mr *mr)
{
	struct ibv_sge room = piece(mr, PAGE);
	struct ibv_recv_wr *bad, request = { .sg_list = &room, .num_sge = 1 };

	DONE(ibv_post_recv(qp, &request, &bad));
}

static struct ibv_cq *next_cq_event(struct ibv_comp_channel *channel)
{
	struct ibv_cq *cq;
	void *unused;

	DONE(ibv_get_cq_event(channel, &cq, &unused));
	ibv_ack_cq_events(cq, 1);
	return cq;
}

/* The last of them must still get its events. */
static void make_cqs(int count, int vector)
{
	struct ibv_comp_channel *channel = MADE(ibv_create_comp_channel(context));
	struct ibv_cq *cq = NULL;
	struct ibv_qp *qp;

	while (count--)
		cq = MADE(ibv_create_cq(context, 1, NULL, channel, vector));
	qp = new_datagram_qp(cq);
	post_receive(qp, new_region(PAGE));
	DONE(ibv_req_notify_cq(cq, 0));
	move(qp, (struct ibv_qp_attr){}, IBV_QPS_ERR, 0);
	HOLDS(next_cq_event(channel) == cq);
	EQUAL(outcome(cq), IBV_WC_WR_FLUSH_ERR);
}

static void many_cqs(void)
{
	make_cqs(8200, 0);
}

/* The kernel has a few itself. */
static void every_cq(void)
{
	make_cqs(limits().max_cq - 64, context->num_comp_vectors - 1);
}

static void send_to_group(struct ibv_qp *qp, union ibv_gid group, struct ibv_mr *mr)
{
	struct ibv_ah_attr way = {
		.grh.dgid = group,
		.dlid = MLID,
		.is_global = true,
		.port_num = PORT,
	};
	struct ibv_sge data = piece(mr, 8);
	struct ibv_send_wr *bad, request = {
		.opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED,
		.sg_list = &data,
		.num_sge = 1,
		.wr.ud = { MADE(ibv_create_ah(pd, &way)), 0xffffff, QKEY },
	};

	DONE(ibv_post_send(qp, &request, &bad));
	EQUAL(outcome(qp->send_cq), IBV_WC_SUCCESS);
}

/* Each member has its own CQ, so one datagram raises all of their events at once. */
static void full_group(void)
{
	const union ibv_gid group = { .raw = { 0xff, 0x12, [15] = 0x77 } };
	const int count = limits().max_mcast_qp_attach;
	struct ibv_comp_channel *channel = MADE(ibv_create_comp_channel(context));
	struct ibv_qp **members = MADE(calloc(count, sizeof(*members)));
	struct ibv_qp *sender = new_datagram_qp(new_cq(NULL));
	struct ibv_mr *mr = new_region(PAGE);

	for (int i = 0; i < count; i++) {
		members[i] = new_datagram_qp(MADE(ibv_create_cq(context, 1, NULL, channel, 0)));
		DONE(ibv_attach_mcast(members[i], &group, MLID));
	}
	EQUAL(ibv_attach_mcast(sender, &group, MLID), ENOMEM);
	move(sender, (struct ibv_qp_attr){}, IBV_QPS_RTS, IBV_QP_SQ_PSN);

	for (int round = 0; round < 3; round++) {
		for (int i = 0; i < count; i++) {
			post_receive(members[i], mr);
			DONE(ibv_req_notify_cq(members[i]->recv_cq, 0));
		}
		send_to_group(sender, group, mr);
		for (int i = 0; i < count; i++) {
			struct ibv_wc completion;

			EQUAL(ibv_poll_cq(next_cq_event(channel), 1, &completion), 1);
			EQUAL(completion.status, IBV_WC_SUCCESS);
			EQUAL(completion.byte_len, GRH_LEN + 8);
		}
	}
}

static void largest_queues(void)
{
	struct ibv_srq_init_attr shape = { .attr = { limits().max_srq_wr, 1 } };
	struct ibv_mr *from = new_region(64 * PAGE), *to = new_region(64 * PAGE);
	struct ibv_cq *cq = MADE(ibv_create_cq(context, limits().max_cqe, NULL, NULL, 0));

	MADE(ibv_create_srq(pd, &shape));
	for (size_t i = 0; i < from->length; i++)
		((char *)from->addr)[i] = i % 251;
	post(new_loop(cq), IBV_WR_RDMA_WRITE, piece(from, from->length), (uintptr_t)to->addr,
	     to->rkey);
	EQUAL(outcome(cq), IBV_WC_SUCCESS);
	HOLDS(!memcmp(from->addr, to->addr, from->length));
}

static const struct test_case cases[] = {
	{ "many-cqs", many_cqs },
	{ "every-cq", every_cq },
	{ "full-group", full_group },
	{ "largest-queues", largest_queues },
};

int main(int, char **argv)
{
	return run_case(cases, COUNT(cases), argv);
}
