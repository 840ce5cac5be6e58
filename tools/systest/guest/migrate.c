// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Connects two QPs of one card from port to port, with the same path the other
 * way round as their alternate. It arms them, migrates one, and checks that the
 * other follows. Then it does all that again, which takes them back.
 */

#include <err.h>
#include <string.h>
#include <infiniband/verbs.h>

static struct ibv_context *context;
static struct ibv_cq *cq;
static struct ibv_qp *qps[2];

static void *made(void *object, const char *what)
{
	if (!object)
		err(1, "cannot get %s", what);
	return object;
}

static void check(int error, const char *what)
{
	if (error)
		errx(1, "cannot %s: %s", what, strerror(error));
}

static int other_port(int port)
{
	return 3 - port;
}

static struct ibv_ah_attr path_from(int port)
{
	struct ibv_port_attr far;

	check(ibv_query_port(context, other_port(port), &far), "query a port");
	return (struct ibv_ah_attr){ .port_num = port, .dlid = far.lid };
}

static void move_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, enum ibv_qp_state state, int mask)
{
	attr->qp_state = state;
	check(ibv_modify_qp(qp, attr, IBV_QP_STATE | mask), "modify a QP");
}

static void connect_qp(struct ibv_qp *qp, int port, struct ibv_qp *peer)
{
	struct ibv_qp_attr attr = {
		.port_num = port,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.ah_attr = path_from(port),
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer->qp_num,
		.timeout = 18,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	move_qp(qp, &attr, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	move_qp(qp, &attr, IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
		IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	move_qp(qp, &attr, IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
		IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

static void rearm(struct ibv_qp *qp, int port)
{
	struct ibv_qp_attr attr = {
		.path_mig_state = IBV_MIG_REARM,
		.alt_ah_attr = path_from(port),
		.alt_port_num = port,
		.alt_timeout = 18,
	};

	move_qp(qp, &attr, IBV_QPS_RTS, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE);
}

/* Sends an empty message from the first QP to the second. */
static void exchange(void)
{
	struct ibv_send_wr *bad_send, send = { .opcode = IBV_WR_SEND };
	struct ibv_recv_wr *bad_receive, receive = {};
	struct ibv_wc wc;

	check(ibv_post_recv(qps[1], &receive, &bad_receive), "receive");
	check(ibv_post_send(qps[0], &send, &bad_send), "send");
	for (int left = 2; left;) {
		int count = ibv_poll_cq(cq, 1, &wc);

		if (count < 0)
			errx(1, "cannot poll");
		if (count && wc.status != IBV_WC_SUCCESS)
			errx(1, "the message failed: %s", ibv_wc_status_str(wc.status));
		left -= count;
	}
}

static void expect_state(struct ibv_qp *qp, enum ibv_mig_state state, int port)
{
	struct ibv_qp_init_attr shape;
	struct ibv_qp_attr attr;

	check(ibv_query_qp(qp, &attr, IBV_QP_PATH_MIG_STATE | IBV_QP_PORT | IBV_QP_AV, &shape),
	      "query a QP");
	if (attr.path_mig_state != state || attr.port_num != port ||
	    attr.ah_attr.dlid != path_from(port).dlid)
		errx(1, "state %d on port %d to LID %d, instead of state %d on port %d",
		     attr.path_mig_state, attr.port_num, attr.ah_attr.dlid, state, port);
}

/* Events of the ports may come in between. */
static void expect_migration(struct ibv_qp *qp)
{
	struct ibv_async_event event;

	do {
		if (ibv_get_async_event(context, &event))
			err(1, "cannot get an event");
		ibv_ack_async_event(&event);
	} while (event.event_type != IBV_EVENT_PATH_MIG);
	if (event.element.qp != qp)
		errx(1, "the wrong QP has migrated");
}

/* The first QP is on @port, and moves to the other. */
static void swap_ports(int port)
{
	struct ibv_qp_attr attr = { .path_mig_state = IBV_MIG_MIGRATED };

	rearm(qps[0], other_port(port));
	rearm(qps[1], port);
	exchange();
	expect_state(qps[0], IBV_MIG_ARMED, port);
	expect_state(qps[1], IBV_MIG_ARMED, other_port(port));

	move_qp(qps[0], &attr, IBV_QPS_RTS, IBV_QP_PATH_MIG_STATE);
	expect_migration(qps[0]);
	exchange();
	expect_migration(qps[1]);
	expect_state(qps[0], IBV_MIG_MIGRATED, other_port(port));
	expect_state(qps[1], IBV_MIG_MIGRATED, port);
}

int main(void)
{
	struct ibv_device **devices = made(ibv_get_device_list(NULL), "the devices");
	struct ibv_qp_init_attr shape = {
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
	};
	struct ibv_device_attr device;
	struct ibv_pd *pd;

	context = made(ibv_open_device(made(devices[0], "a card")), "a context");
	check(ibv_query_device(context, &device), "query the card");
	if (!(device.device_cap_flags & IBV_DEVICE_AUTO_PATH_MIG))
		errx(1, "the card does not offer path migration");
	pd = made(ibv_alloc_pd(context), "a PD");
	cq = made(ibv_create_cq(context, 2, NULL, NULL, 0), "a CQ");
	shape.send_cq = cq;
	shape.recv_cq = cq;
	qps[0] = made(ibv_create_qp(pd, &shape), "a QP");
	qps[1] = made(ibv_create_qp(pd, &shape), "a QP");
	connect_qp(qps[0], 1, qps[1]);
	connect_qp(qps[1], 2, qps[0]);
	swap_ports(1);
	swap_ports(2);
	return 0;
}
