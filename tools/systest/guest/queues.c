// SPDX-License-Identifier: MIT OR Apache-2.0
/* CQs, QPs and SRQs: their lives and their events. */

#include "cases.h"
#include <poll.h>
#include <signal.h>

#define GRH_LEN 40

static bool is_readable(int file)
{
	return poll(&(struct pollfd){ file, POLLIN, 0 }, 1, 0);
}

static void in_use(void)
{
	struct ibv_cq *cq = new_cq(NULL);
	struct ibv_srq *srq = new_srq();
	struct ibv_qp *qp = new_qp(IBV_QPT_RC, cq, srq);

	EQUAL(ibv_destroy_cq(cq), EBUSY);
	EQUAL(ibv_destroy_srq(srq), EBUSY);
	DONE(ibv_destroy_qp(qp));
	DONE(ibv_destroy_cq(cq));
	EQUAL(ibv_dealloc_pd(pd), EBUSY);
	DONE(ibv_destroy_srq(srq));
	DONE(ibv_dealloc_pd(pd));
}

static void multicast(void)
{
	const union ibv_gid group = { .raw = { 0xff, 0x12, [15] = 7 } };
	const uint16_t lid = 0xc100;
	struct ibv_ah_attr to = {
		.grh.dgid = group, .dlid = lid, .is_global = 1, .port_num = PORT
	};
	struct ibv_qp *qp = new_qp(IBV_QPT_UD, new_cq(NULL), NULL);
	struct ibv_mr *out = new_region(PAGE), *in = new_region(PAGE);
	struct ibv_sge sent = piece(out, 100), room = piece(in, PAGE);
	struct ibv_recv_wr *unposted, receive = { .sg_list = &room, .num_sge = 1 };
	struct ibv_send_wr *unsent, send = {
		.opcode = IBV_WR_SEND,
		.sg_list = &sent,
		.num_sge = 1,
		.wr.ud = { MADE(ibv_create_ah(pd, &to)), 0xffffff, QKEY },
	};
	struct ibv_qp_attr attr = { .port_num = PORT, .qkey = QKEY };

	move(qp, attr, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
	move(qp, attr, IBV_QPS_RTR, 0);
	move(qp, attr, IBV_QPS_RTS, IBV_QP_SQ_PSN);
	EQUAL(ibv_attach_mcast(qp, &group, 1), EINVAL);
	DONE(ibv_attach_mcast(qp, &group, lid));
	strcpy(out->addr, "to all");
	DONE(ibv_post_recv(qp, &receive, &unposted));
	DONE(ibv_post_send(qp, &send, &unsent));
	EQUAL(outcome(qp->recv_cq), IBV_WC_SUCCESS);
	DONE(strcmp(in->addr + GRH_LEN, "to all"));

	EQUAL(ibv_destroy_qp(qp), EBUSY);
	DONE(ibv_detach_mcast(qp, &group, lid));
	EQUAL(ibv_detach_mcast(qp, &group, lid), EINVAL);
	/* This one is left for the kernel to detach. */
	DONE(ibv_attach_mcast(qp, &group, lid));
}

static void expect_event(enum ibv_event_type kind, void *object)
{
	struct ibv_async_event event = next_event();

	EQUAL(event.event_type, kind);
	HOLDS(event.element.qp == object);
}

static void object_events(void)
{
	struct ibv_srq *srq = new_srq();
	struct ibv_qp *from = new_qp(IBV_QPT_RC, new_cq(NULL), NULL);
	struct ibv_qp *to = new_qp(IBV_QPT_RC, new_cq(NULL), srq);
	struct ibv_sge room = piece(new_region(PAGE), PAGE);
	struct ibv_recv_wr *bad, receive = { .sg_list = &room, .num_sge = 1 };
	struct ibv_qp_attr attr = { .en_sqd_async_notify = 1 };
	struct ibv_srq_attr limit = { .srq_limit = 2 };

	connect_to(from, to->qp_num);
	listen_to(to, from->qp_num);
	for (int i = 0; i < 3; i++)
		DONE(ibv_post_srq_recv(srq, &receive, &bad));
	post(from, IBV_WR_SEND, room, 0, 0);
	expect_event(IBV_EVENT_COMM_EST, to);

	DONE(ibv_modify_srq(srq, &limit, IBV_SRQ_LIMIT));
	post(from, IBV_WR_SEND, room, 0, 0);
	expect_event(IBV_EVENT_SRQ_LIMIT_REACHED, srq);
	DONE(ibv_query_srq(srq, &limit));
	EQUAL(limit.srq_limit, 0);

	move(from, attr, IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY);
	expect_event(IBV_EVENT_SQ_DRAINED, from);

	/* An event that has not been read goes with its object. */
	move(to, attr, IBV_QPS_ERR, 0);
	EQUAL(poll(&(struct pollfd){ context->async_fd, POLLIN, 0 }, 1, -1), 1);
	DONE(ibv_destroy_qp(to));
	HOLDS(!is_readable(context->async_fd));
}

static void channel(void)
{
	struct ibv_comp_channel *events = MADE(ibv_create_comp_channel(context));
	struct ibv_cq *cq = new_cq(events), *woken;
	struct ibv_qp *qp = new_loop(cq);
	struct ibv_mr *mr = new_region(PAGE);
	sigset_t input;
	void *unused;

	sigemptyset(&input);
	sigaddset(&input, SIGIO);
	DONE(sigprocmask(SIG_BLOCK, &input, NULL));
	DONE(fcntl(events->fd, F_SETOWN, getpid()));
	DONE(fcntl(events->fd, F_SETFL, O_ASYNC | O_NONBLOCK));
	for (int i = 0; i < 2; i++) {
		DONE(ibv_req_notify_cq(cq, 0));
		HOLDS(ibv_get_cq_event(events, &woken, &unused) && errno == EAGAIN);
		post(qp, IBV_WR_RDMA_WRITE, piece(mr, 1), (uintptr_t)mr->addr, mr->rkey);
		EQUAL(sigwaitinfo(&input, NULL), SIGIO);
		EQUAL(outcome(cq), IBV_WC_SUCCESS);
		if (i == 0) {
			DONE(ibv_get_cq_event(events, &woken, &unused));
			HOLDS(woken == cq);
		}
	}
	/* The library waits until as many have been acknowledged as the kernel says were read. */
	ibv_ack_cq_events(cq, 1);
	HOLDS(is_readable(events->fd));
	DONE(ibv_destroy_qp(qp));
	DONE(ibv_destroy_cq(cq));
	HOLDS(!is_readable(events->fd));
}

/* Makes DEPTH completions one after the other, and returns how many events they raise. */
static int count_events(struct ibv_qp *qp, struct ibv_mr *mr)
{
	struct ibv_cq *cq = qp->send_cq, *woken;
	int events = 0;
	void *unused;

	DONE(ibv_req_notify_cq(cq, 0));
	for (int i = 1; i <= DEPTH; i++) {
		post(qp, IBV_WR_RDMA_WRITE, piece(mr, 1), (uintptr_t)mr->addr, mr->rkey);
		EQUAL(outcome(cq), IBV_WC_SUCCESS);
		/* Its answer comes through the card's queue of events, and gives those time. */
		own_lid();
		if (!is_readable(cq->channel->fd))
			continue;
		DONE(ibv_get_cq_event(cq->channel, &woken, &unused));
		ibv_ack_cq_events(cq, 1);
		DONE(ibv_req_notify_cq(cq, 0));
		events++;
	}
	return events;
}

static void moderation(void)
{
	struct ibv_modify_cq_attr attr = { IBV_CQ_ATTR_MODERATE, { 32, 65535 } };
	struct ibv_qp *qp = new_loop(new_cq(MADE(ibv_create_comp_channel(context))));
	struct ibv_mr *mr = new_region(PAGE);
	struct ibv_device_attr_ex device;
	int plain, moderated;

	DONE(ibv_query_device_ex(context, NULL, &device));
	EQUAL(device.cq_mod_caps.max_cq_count, 65535);
	EQUAL(device.cq_mod_caps.max_cq_period, 65535);
	plain = count_events(qp, mr);
	DONE(ibv_modify_cq(qp->send_cq, &attr));
	moderated = count_events(qp, mr);
	if (moderated == 0 || moderated * 2 > plain)
		errx(1, "%d events when moderated, and %d when not", moderated, plain);
}

static struct ibv_xrcd *open_domain(struct ibv_context *in, int file, int flags)
{
	struct ibv_xrcd_init_attr attr = {
		IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, file, flags
	};

	return ibv_open_xrcd(in, &attr);
}

static struct ibv_qp *open_target(struct ibv_xrcd *domain, uint32_t number)
{
	struct ibv_qp_open_attr attr = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_num = number,
		.xrcd = domain,
		.qp_type = IBV_QPT_XRC_RECV,
	};

	return ibv_open_qp(domain->context, &attr);
}

static void shared_domain(void)
{
	int file = fileno(MADE(tmpfile()));
	struct ibv_context *second = open_card();
	struct ibv_qp_init_attr_ex shape = {
		.qp_type = IBV_QPT_XRC_RECV,
		.comp_mask = IBV_QP_INIT_ATTR_XRCD,
	};
	struct ibv_qp *made, *opened;
	struct ibv_xrcd *shared;
	uint32_t number;

	REFUSED(open_domain(context, file, 0), EAGAIN);
	shape.xrcd = MADE(open_domain(context, file, O_CREAT));
	REFUSED(open_domain(second, file, O_CREAT | O_EXCL), EINVAL);
	shared = MADE(open_domain(second, file, 0));
	made = MADE(ibv_create_qp_ex(context, &shape));
	number = made->qp_num;
	REFUSED(open_target(MADE(open_domain(second, -1, O_CREAT)), number), EINVAL);
	opened = MADE(open_target(shared, number));
	EQUAL(ibv_close_xrcd(shape.xrcd), EBUSY);

	/* It outlives its maker's hold, and no longer than the last. */
	DONE(ibv_destroy_qp(made));
	DONE(ibv_close_xrcd(shape.xrcd));
	listen_to(opened, number);
	DONE(ibv_destroy_qp(opened));
	REFUSED(open_target(shared, number), EINVAL);
}

static void empty_srq(void)
{
	struct ibv_srq_init_attr shape = { .attr = { .max_wr = 0, .max_sge = 1 } };

	DONE(ibv_destroy_srq(MADE(ibv_create_srq(pd, &shape))));
}

int main(int, char **argv)
{
	static const struct test_case cases[] = {
		{ "in-use", in_use },
		{ "multicast", multicast },
		{ "object-events", object_events },
		{ "channel", channel },
		{ "moderation", moderation },
		{ "shared-domain", shared_domain },
		{ "empty-srq", empty_srq },
	};

	return run_case(cases, COUNT(cases), argv);
}
