// SPDX-License-Identifier: GPL-2.0
/* Chains of requests, and their completions. */

#include "bench.h"

static struct ironband_test_sent next_sent(struct bench *b)
{
	struct ironband_test_sent sent;

	KUNIT_ASSERT_EQ(b->test, ironband_test_take_sent(b->card, &sent), 0);
	return sent;
}

static void a_datagram_arrives_with_its_sender(struct kunit *test)
{
	struct bench *b = bench_new(test, false);
	struct ib_send_wr *wr = &b->ep.requests[0].send.wr;
	struct endpoint *ep = &b->ep;
	struct ironband_test_sent sent;
	struct ib_wc *wc = b->wc;

	wr->opcode = IB_WR_SEND_WITH_IMM;
	wr->ex.imm_data = cpu_to_be32(0x01020304);
	ep->requests[1].send.wr.ex = wr->ex;
	KUNIT_ASSERT_EQ(test, endpoint_recv(ep, 2), 0);
	KUNIT_ASSERT_EQ(test, endpoint_send(ep, 2), 0);
	KUNIT_EXPECT_EQ(test, ep->bad, -1);
	sent = next_sent(b);
	KUNIT_EXPECT_MEMEQ(test, sent.immediate, "\1\2\3\4", 4);

	KUNIT_ASSERT_EQ(test, bench_poll(b), 2);
	for (int i = 0; i < 2; i++) {
		KUNIT_EXPECT_EQ(test, wc[i].wr_id, RECV_ID + i);
		KUNIT_EXPECT_EQ(test, wc[i].status, IB_WC_SUCCESS);
		KUNIT_EXPECT_EQ(test, wc[i].opcode, IB_WC_RECV);
		KUNIT_EXPECT_PTR_EQ(test, wc[i].qp, ep->qp);
		KUNIT_EXPECT_EQ(test, wc[i].byte_len, IB_GRH_BYTES + 8);
		KUNIT_EXPECT_EQ(test, wc[i].src_qp, ep->qp->qp_num);
		KUNIT_EXPECT_EQ(test, wc[i].slid, 1);
		KUNIT_EXPECT_EQ(test, endpoint_buffer(ep, i)->received, payload_of(i));
	}
	KUNIT_EXPECT_EQ(test, wc[0].wc_flags, IB_WC_WITH_IMM);
	KUNIT_EXPECT_EQ(test, be32_to_cpu(wc[0].ex.imm_data), 0x01020304);
	KUNIT_EXPECT_EQ(test, wc[1].wc_flags, 0);
}

static void options_reach_the_driver(struct kunit *test)
{
	static const int flags[] = { 0, IB_SEND_SOLICITED, IB_SEND_FENCE, IB_SEND_IP_CSUM };
	struct bench *b = bench_new(test, true);

	for (int i = 0; i < ARRAY_SIZE(flags); i++) {
		b->ep.requests[i].send.wr.send_flags = flags[i];
		b->ep.requests[i].send.remote_qpn = 0xffffff;
	}
	KUNIT_ASSERT_EQ(test, endpoint_send(&b->ep, ARRAY_SIZE(flags)), 0);
	for (int i = 0; i < ARRAY_SIZE(flags); i++) {
		struct ironband_test_sent sent = next_sent(b);

		KUNIT_EXPECT_EQ(test, sent.solicited, flags[i] == IB_SEND_SOLICITED);
		KUNIT_EXPECT_EQ(test, sent.fenced, flags[i] == IB_SEND_FENCE);
		KUNIT_EXPECT_EQ(test, sent.checksummed, flags[i] == IB_SEND_IP_CSUM);
		KUNIT_EXPECT_EQ(test, sent.remote_qpn, 0xffffff);
		KUNIT_EXPECT_EQ(test, sent.remote_qkey, QKEY);
	}
}

static void empty_entries_are_skipped(struct kunit *test)
{
	struct bench *b = bench_new(test, false);
	struct wr_pair *r = b->ep.requests;

	r[0].send_list[0] = (struct ib_sge){};
	r[1].send.wr.sg_list = NULL;
	r[1].send.wr.num_sge = 0;
	KUNIT_ASSERT_EQ(test, endpoint_send(&b->ep, 2), 0);
	KUNIT_EXPECT_EQ(test, next_sent(b).len, 5);
	KUNIT_EXPECT_EQ(test, next_sent(b).len, 0);
}

static void a_full_queue_ends_a_chain(struct kunit *test)
{
	struct bench *b = bench_new(test, false);
	struct ironband_test_census before = bench_census(b);
	struct endpoint *ep = &b->ep;

	ep->requests[DEPTH - 1].send.wr.send_flags = IB_SEND_SIGNALED;
	KUNIT_EXPECT_EQ(test, endpoint_recv(ep, DEPTH + 1), -ENOMEM);
	KUNIT_EXPECT_EQ(test, ep->bad, DEPTH);
	KUNIT_EXPECT_EQ(test, endpoint_send(ep, DEPTH + 1), -ENOMEM);
	KUNIT_EXPECT_EQ(test, ep->bad, DEPTH);
	/* Only polling makes room, and a chain that posts nothing rings no doorbell. */
	KUNIT_EXPECT_EQ(test, ib_post_recv(ep->qp, &ep->requests[0].recv, NULL), -ENOMEM);
	KUNIT_EXPECT_EQ(test, ib_post_send(ep->qp, &ep->requests[0].send.wr, NULL), -ENOMEM);
	KUNIT_EXPECT_EQ(test, ib_post_send(ep->qp, NULL, NULL), 0);
	KUNIT_EXPECT_EQ(test, bench_census(b).send_doorbells, before.send_doorbells + 1);
	KUNIT_EXPECT_EQ(test, bench_census(b).recv_doorbells, before.recv_doorbells + 1);

	KUNIT_EXPECT_EQ(test, bench_poll(b), DEPTH + 1);
	KUNIT_EXPECT_EQ(test, endpoint_recv(ep, DEPTH), 0);
	KUNIT_EXPECT_EQ(test, endpoint_send(ep, DEPTH), 0);
}

/* Spoils both requests of @r in the way that @how numbers. Returns false past the last way. */
static bool spoil_lists(struct wr_pair *r, int how)
{
	switch (how) {
	case 0:
		r->send.wr.num_sge = SGES + 1;
		break;
	case 1:
		r->send.wr.num_sge = -1;
		break;
	case 2:
		r->send.wr.sg_list = NULL;
		r->recv.sg_list = NULL;
		break;
	case 3:
		r->send_list[1].lkey++;
		break;
	case 4:
		r->send_list[1].length = BIT(31);
		break;
	default:
		return false;
	}
	r->recv.num_sge = r->send.wr.num_sge;
	r->recv_list[1] = r->send_list[1];
	return true;
}

/* Expects the third of four sends to be refused, and just the first two to go. */
static void expect_third_send_refused(struct bench *b)
{
	int doorbells = bench_census(b).send_doorbells;

	b->ep.requests[1].send.wr.send_flags = IB_SEND_SIGNALED;
	KUNIT_EXPECT_EQ(b->test, endpoint_send(&b->ep, 4), -EINVAL);
	KUNIT_EXPECT_EQ(b->test, b->ep.bad, 2);
	KUNIT_EXPECT_EQ(b->test, bench_census(b).send_doorbells, doorbells + 1);
	KUNIT_EXPECT_EQ(b->test, bench_count_sent(b), 2);
}

static void a_bad_list_ends_a_chain(struct kunit *test)
{
	struct bench *b = bench_new(test, false);

	for (int how = 0; spoil_lists(&b->ep.requests[2], how); how++) {
		KUNIT_EXPECT_EQ(test, endpoint_recv(&b->ep, 4), -EINVAL);
		KUNIT_EXPECT_EQ(test, b->ep.bad, 2);
		expect_third_send_refused(b);
		KUNIT_EXPECT_EQ(test, bench_poll(b), 3);

		/* No receive is left. */
		KUNIT_EXPECT_EQ(test, endpoint_send(&b->ep, 2), 0);
		KUNIT_EXPECT_EQ(test, bench_count_sent(b), 2);
		KUNIT_EXPECT_EQ(test, bench_poll(b), 1);
		endpoint_prepare(&b->ep);
	}
}

static void a_bad_send_ends_a_chain(struct kunit *test)
{
	struct bench *b = bench_new(test, false);
	struct ib_ud_wr wrong[8];

	for (int i = 0; i < ARRAY_SIZE(wrong); i++)
		wrong[i] = b->ep.requests[2].send;
	wrong[0].wr.opcode = IB_WR_RDMA_WRITE;
	wrong[1].wr.opcode = 0x7fff;
	wrong[2].wr.send_flags = BIT(3);
	wrong[3].wr.send_flags = IB_SEND_IP_CSUM;
	wrong[4].remote_qpn = BIT(24);
	wrong[5].ah = NULL;
	wrong[6].ah = ERR_PTR(-ENOMEM);
	wrong[7].ah = bench_new(test, false)->ep.ah;
	for (int i = 0; i < ARRAY_SIZE(wrong); i++) {
		b->ep.requests[2].send = wrong[i];
		expect_third_send_refused(b);
		KUNIT_EXPECT_EQ(test, bench_poll(b), 1);
	}
}

static void only_signaled_sends_complete(struct kunit *test)
{
	struct bench *b = bench_new(test, false);
	struct endpoint *ep = &b->ep;
	struct ib_qp_init_attr attr;

	ep->requests[2].send.wr.send_flags = IB_SEND_SIGNALED;
	ep->requests[6].send.wr.send_flags = IB_SEND_SIGNALED;
	KUNIT_ASSERT_EQ(test, endpoint_send(ep, DEPTH), 0);
	KUNIT_EXPECT_EQ(test, ib_poll_cq(ep->cq, -1, b->wc), -EINVAL);
	KUNIT_EXPECT_EQ(test, ib_poll_cq(ep->cq, 0, b->wc), 0);
	for (int id = 2; id <= 6; id += 4) {
		KUNIT_ASSERT_EQ(test, ib_poll_cq(ep->cq, 1, b->wc), 1);
		KUNIT_EXPECT_EQ(test, b->wc[0].wr_id, id);
		KUNIT_EXPECT_EQ(test, b->wc[0].opcode, IB_WC_SEND);
		KUNIT_EXPECT_EQ(test, ib_req_notify_cq(ep->cq, IB_CQ_NEXT_COMP), 0);
	}
	KUNIT_EXPECT_EQ(test, bench_poll(b), 0);

	KUNIT_ASSERT_EQ(test, ib_destroy_qp(ep->qp), 0);
	attr = endpoint_qp_attr(ep);
	attr.sq_sig_type = IB_SIGNAL_ALL_WR;
	ep->qp = ib_create_qp(ep->pd, &attr);
	KUNIT_ASSERT_EQ(test, endpoint_make_ready(ep), 0);
	KUNIT_ASSERT_EQ(test, endpoint_send(ep, DEPTH), 0);
	KUNIT_EXPECT_EQ(test, bench_poll(b), DEPTH);
}

static void failures_complete_unasked(struct kunit *test)
{
	struct bench *b = bench_new(test, false);
	struct endpoint *ep = &b->ep;
	struct ib_wc *wc = b->wc;

	KUNIT_ASSERT_EQ(test, endpoint_send(ep, 3), 0);
	ironband_test_set_faults(b->card, IRONBAND_TEST_FAIL_NEXT_SEND);
	KUNIT_ASSERT_EQ(test, endpoint_send(ep, 2), 0);
	KUNIT_ASSERT_EQ(test, bench_poll(b), 2);
	KUNIT_EXPECT_EQ(test, wc[0].wr_id, 0);
	KUNIT_EXPECT_EQ(test, wc[0].status, IB_WC_LOC_LEN_ERR);
	KUNIT_EXPECT_EQ(test, wc[1].wr_id, 1);
	KUNIT_EXPECT_EQ(test, wc[1].status, IB_WC_WR_FLUSH_ERR);

	KUNIT_EXPECT_EQ(test, endpoint_move(ep, IB_QPS_RTS, 0), 0);
	KUNIT_EXPECT_EQ(test, endpoint_send(ep, 1), 0);
	KUNIT_EXPECT_EQ(test, bench_count_sent(b), 4);

	KUNIT_ASSERT_EQ(test, endpoint_recv(ep, 2), 0);
	KUNIT_EXPECT_EQ(test, endpoint_move(ep, IB_QPS_ERR, 0), 0);
	KUNIT_ASSERT_EQ(test, bench_poll(b), 2);
	KUNIT_EXPECT_EQ(test, wc[1].wr_id, RECV_ID + 1);
	KUNIT_EXPECT_EQ(test, wc[1].status, IB_WC_WR_FLUSH_ERR);
}

static void a_qp_takes_its_completions_with_it(struct kunit *test)
{
	struct bench *b = bench_new(test, false);

	KUNIT_ASSERT_EQ(test, endpoint_recv(&b->ep, 2), 0);
	KUNIT_ASSERT_EQ(test, endpoint_send(&b->ep, 1), 0);
	KUNIT_ASSERT_EQ(test, ib_destroy_qp(b->ep.qp), 0);
	b->ep.qp = NULL;
	KUNIT_EXPECT_EQ(test, bench_poll(b), 0);
}

static void arming_calls_the_handler_once(struct kunit *test)
{
	struct bench *b = bench_new(test, false);
	struct ib_cq *cq = b->ep.cq;

	KUNIT_EXPECT_EQ(test, ib_req_notify_cq(cq, 0), -EINVAL);
	KUNIT_EXPECT_EQ(test, ib_req_notify_cq(cq, IB_CQ_NEXT_COMP | IB_CQ_SOLICITED), -EINVAL);
	KUNIT_EXPECT_EQ(test, ib_req_notify_cq(cq, IB_CQ_NEXT_COMP), 0);
	KUNIT_ASSERT_EQ(test, endpoint_recv(&b->ep, 2), 0);
	KUNIT_EXPECT_EQ(test, b->events, 0);
	KUNIT_ASSERT_EQ(test, endpoint_send(&b->ep, 2), 0);
	KUNIT_EXPECT_EQ(test, b->events, 1);
	/* What has come since that call is not missed, and what is older can be asked about. */
	KUNIT_EXPECT_EQ(test, ib_req_notify_cq(cq, IB_CQ_NEXT_COMP), 0);
	KUNIT_EXPECT_EQ(test, b->events, 2);
	KUNIT_EXPECT_EQ(test, ib_req_notify_cq(cq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS),
			1);
	KUNIT_EXPECT_EQ(test, b->events, 2);
}

static void a_queued_send_keeps_its_address(struct kunit *test)
{
	struct bench *b = bench_new(test, true);
	struct ib_ah_attr other = { .port = 1, .dlid = 77 };
	int handles = bench_census(b).ahs;
	struct endpoint *ep = &b->ep;

	ironband_test_set_faults(b->card, IRONBAND_TEST_STALL_SENDS);
	ep->requests[0].send.wr.send_flags = IB_SEND_SIGNALED;
	KUNIT_ASSERT_EQ(test, endpoint_send(ep, 1), 0);
	KUNIT_ASSERT_EQ(test, ib_modify_ah(ep->ah, &other), 0);
	KUNIT_ASSERT_EQ(test, endpoint_send(ep, 1), 0);
	KUNIT_ASSERT_EQ(test, ib_destroy_ah(ep->ah), 0);
	ep->ah = NULL;
	/* The requests and their lists are ours again too. */
	memset(ep->requests, 0xff, sizeof(*ep->requests));

	ironband_test_set_faults(b->card, 0);
	KUNIT_EXPECT_EQ(test, next_sent(b).attr.dlid, 1);
	KUNIT_EXPECT_EQ(test, next_sent(b).attr.dlid, 77);
	KUNIT_EXPECT_EQ(test, bench_poll(b), 2);
	KUNIT_EXPECT_EQ(test, bench_census(b).ahs, handles - 1);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(a_datagram_arrives_with_its_sender),
	KUNIT_CASE(options_reach_the_driver),
	KUNIT_CASE(empty_entries_are_skipped),
	KUNIT_CASE(a_full_queue_ends_a_chain),
	KUNIT_CASE(a_bad_list_ends_a_chain),
	KUNIT_CASE(a_bad_send_ends_a_chain),
	KUNIT_CASE(only_signaled_sends_complete),
	KUNIT_CASE(failures_complete_unasked),
	KUNIT_CASE(a_qp_takes_its_completions_with_it),
	KUNIT_CASE(arming_calls_the_handler_once),
	KUNIT_CASE(a_queued_send_keeps_its_address),
	{}
};

static struct kunit_suite suite = {
	.name = "ironband_c_posting",
	.test_cases = cases,
};

kunit_test_suite(suite);
