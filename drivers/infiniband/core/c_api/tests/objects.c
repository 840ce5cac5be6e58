// SPDX-License-Identifier: GPL-2.0
/* Creating, changing and destroying domains, address handles, CQs and QPs. */

#include <linux/irqflags.h>

#include "bench.h"

static const struct ib_ah_attr far_away = {
	.grh = {
		.dgid.raw = { 0xfe, 0x80, [15] = 7 },
		.flow_label = 0xfffff,
		.sgid_index = 1,
		.hop_limit = 64,
		.traffic_class = 0xb8,
	},
	.dlid = 0xbfff,
	.sl = 15,
	.src_path_bits = 0x7f,
	.static_rate = IB_RATE_40_GBPS,
	.grh_flag = 1,
	.port = 2,
};

static void expect_address(struct kunit *test, struct ib_ah *ah, const struct ib_ah_attr *wanted)
{
	struct ib_ah_attr found;

	KUNIT_ASSERT_EQ(test, ib_query_ah(ah, &found), 0);
	KUNIT_EXPECT_MEMEQ(test, found.grh.dgid.raw, wanted->grh.dgid.raw, 16);
	KUNIT_EXPECT_EQ(test, found.grh.flow_label, wanted->grh.flow_label);
	KUNIT_EXPECT_EQ(test, found.grh.sgid_index, wanted->grh.sgid_index);
	KUNIT_EXPECT_EQ(test, found.grh.hop_limit, wanted->grh.hop_limit);
	KUNIT_EXPECT_EQ(test, found.grh.traffic_class, wanted->grh.traffic_class);
	KUNIT_EXPECT_EQ(test, found.dlid, wanted->dlid);
	KUNIT_EXPECT_EQ(test, found.sl, wanted->sl);
	KUNIT_EXPECT_EQ(test, found.src_path_bits, wanted->src_path_bits);
	KUNIT_EXPECT_EQ(test, found.static_rate, wanted->static_rate);
	KUNIT_EXPECT_EQ(test, found.grh_flag, wanted->grh_flag);
	KUNIT_EXPECT_EQ(test, found.port, wanted->port);
}

static void an_address_reads_back(struct kunit *test)
{
	struct endpoint *ep = &bench_new(test, true)->ep;
	struct ib_ah_attr attr = far_away;

	KUNIT_EXPECT_PTR_EQ(test, ep->ah->pd, ep->pd);
	KUNIT_EXPECT_PTR_EQ(test, ep->ah->device, ep->device);
	expect_address(test, ep->ah, &ep->own_address);
	KUNIT_EXPECT_EQ(test, ib_modify_ah(ep->ah, &attr), 0);
	expect_address(test, ep->ah, &attr);

	attr.static_rate = IB_RATE_1600_GBPS;
	KUNIT_EXPECT_EQ(test, ib_modify_ah(ep->ah, &attr), 0);
	expect_address(test, ep->ah, &attr);

	/* Without the flag, a global route is not even checked. */
	attr = ep->own_address;
	attr.grh.sgid_index = 0xff;
	KUNIT_EXPECT_EQ(test, ib_modify_ah(ep->ah, &attr), 0);
	expect_address(test, ep->ah, &ep->own_address);
}

static void a_wrong_address_changes_nothing(struct kunit *test)
{
	struct bench *b = bench_new(test, true);
	int handles = bench_census(b).ahs;
	struct ib_ah_attr wrong[9];

	for (int i = 0; i < ARRAY_SIZE(wrong); i++)
		wrong[i] = far_away;
	wrong[0].port = 0;
	wrong[1].port = 3;
	wrong[2].sl = 16;
	wrong[3].src_path_bits = 0x80;
	wrong[4].static_rate = 1;
	wrong[5].static_rate = IB_RATE_1600_GBPS + 1;
	wrong[6].grh.flow_label = 0x100000;
	wrong[7].grh.sgid_index = 2;
	wrong[8].grh.sgid_index = 0xff;
	for (int i = 0; i < ARRAY_SIZE(wrong); i++) {
		EXPECT_ERR_PTR(test, ib_create_ah(b->ep.pd, &wrong[i]), -EINVAL);
		KUNIT_EXPECT_EQ(test, ib_modify_ah(b->ep.ah, &wrong[i]), -EINVAL);
	}

	ironband_test_set_faults(b->card, IRONBAND_TEST_REFUSE_AH);
	EXPECT_ERR_PTR(test, ib_create_ah(b->ep.pd, &far_away), -ENOMEM);
	KUNIT_EXPECT_EQ(test, ib_modify_ah(b->ep.ah, &far_away), -ENOMEM);
	expect_address(test, b->ep.ah, &b->ep.own_address);
	KUNIT_EXPECT_EQ(test, bench_census(b).ahs, handles);
}

static void addresses_work_with_interrupts_off(struct kunit *test)
{
	struct endpoint *ep = &bench_new(test, true)->ep;
	struct ib_ah_attr attr;
	int err;

	scoped_guard(irqsave) {
		struct ib_ah *ah = ib_create_ah(ep->pd, &ep->own_address);

		err = ib_modify_ah(ah, &far_away) ?: ib_query_ah(ah, &attr) ?: ib_destroy_ah(ah);
	}
	KUNIT_EXPECT_EQ(test, err, 0);
}

static void optional_verbs_may_be_missing(struct kunit *test)
{
	struct endpoint *ep = &bench_new(test, false)->ep;
	struct ib_ah_attr attr;

	KUNIT_EXPECT_EQ(test, ib_query_ah(ep->ah, &attr), -ENOSYS);
	KUNIT_EXPECT_EQ(test, ib_modify_ah(ep->ah, &far_away), -ENOSYS);
	KUNIT_EXPECT_EQ(test, rdma_set_cq_moderation(ep->cq, 1, 1), -EOPNOTSUPP);
}

static void moderation_has_maxima(struct kunit *test)
{
	const u16 count = IRONBAND_TEST_MAX_CQ_COUNT, period = IRONBAND_TEST_MAX_CQ_PERIOD;
	struct bench *b = bench_new(test, true);

	KUNIT_EXPECT_EQ(test, rdma_set_cq_moderation(b->ep.cq, count, period), 0);
	KUNIT_EXPECT_EQ(test, rdma_set_cq_moderation(b->ep.cq, count + 1, 1), -EINVAL);
	KUNIT_EXPECT_EQ(test, rdma_set_cq_moderation(b->ep.cq, 1, period + 1), -EINVAL);
	KUNIT_EXPECT_EQ(test, bench_census(b).cq_count, count);
	KUNIT_EXPECT_EQ(test, bench_census(b).cq_period, period);
}

static void what_is_in_use_is_busy(struct kunit *test)
{
	struct bench *b = bench_new(test, false);
	struct ironband_test_census before = bench_census(b);
	struct endpoint *ep = &b->ep;

	KUNIT_ASSERT_EQ(test, ib_destroy_ah(ep->ah), 0);
	ep->ah = NULL;
	KUNIT_ASSERT_EQ(test, ib_dealloc_pd(ep->pd), -EBUSY);
	KUNIT_ASSERT_EQ(test, ib_destroy_cq(ep->cq), -EBUSY);
	KUNIT_EXPECT_EQ(test, bench_poll(b), 0);

	ep->ah = ib_create_ah(ep->pd, &ep->own_address);
	KUNIT_ASSERT_EQ(test, ib_destroy_qp(ep->qp), 0);
	ep->qp = NULL;
	KUNIT_ASSERT_EQ(test, ib_destroy_cq(ep->cq), 0);
	ep->cq = NULL;
	KUNIT_ASSERT_EQ(test, ib_dealloc_pd(ep->pd), -EBUSY);

	KUNIT_ASSERT_EQ(test, ib_destroy_ah(ep->ah), 0);
	ep->ah = NULL;
	KUNIT_ASSERT_EQ(test, ib_dealloc_pd(ep->pd), 0);
	ep->pd = NULL;
	KUNIT_EXPECT_EQ(test, bench_census(b).pds, before.pds - 1);
	KUNIT_EXPECT_EQ(test, bench_census(b).ahs, before.ahs - 1);
	KUNIT_EXPECT_EQ(test, bench_census(b).cqs, before.cqs - 1);
	KUNIT_EXPECT_EQ(test, bench_census(b).qps, before.qps - 1);
}

static void sizes_and_flags_are_checked(struct kunit *test)
{
	struct endpoint *ep = &bench_new(test, false)->ep;
	struct ib_device *device = ep->device;
	struct ib_cq_init_attr cq[] = {
		{ .cqe = 0 }, { .cqe = device->attrs.max_cqe + 1 }, { .cqe = UINT_MAX },
	};

	EXPECT_ERR_PTR(test, ib_alloc_pd(device, 1), -EOPNOTSUPP);
	for (int i = 0; i < ARRAY_SIZE(cq); i++)
		EXPECT_ERR_PTR(test, ib_create_cq(device, NULL, NULL, NULL, &cq[i]), -EINVAL);
	cq[0] = (struct ib_cq_init_attr){ .cqe = 1, .flags = 1 };
	EXPECT_ERR_PTR(test, ib_create_cq(device, NULL, NULL, NULL, &cq[0]), -EOPNOTSUPP);
}

static void a_qp_keeps_to_its_device(struct kunit *test)
{
	struct endpoint *ep = &bench_new(test, false)->ep;
	const struct ib_device_attr *limits = &ep->device->attrs;
	struct ib_qp_init_attr attr[9];

	for (int i = 0; i < ARRAY_SIZE(attr); i++)
		attr[i] = endpoint_qp_attr(ep);
	attr[0].qp_type = IB_QPT_RC;
	attr[1].create_flags = 1;
	attr[2].cap.max_send_wr = limits->max_qp_wr + 1;
	attr[3].cap.max_recv_wr = limits->max_qp_wr + 1;
	attr[4].cap.max_send_sge = limits->max_send_sge + 1;
	attr[5].cap.max_recv_sge = limits->max_recv_sge + 1;
	attr[6].cap.max_inline_data = 1;
	attr[7].sq_sig_type = 2;
	attr[8].recv_cq = bench_new(test, false)->ep.cq;
	for (int i = 0; i < ARRAY_SIZE(attr); i++)
		EXPECT_ERR_PTR(test, ib_create_qp(ep->pd, &attr[i]), i < 2 ? -EOPNOTSUPP : -EINVAL);
}

static void a_new_qp_says_what_it_is(struct kunit *test)
{
	struct endpoint *ep = &bench_new(test, false)->ep;
	struct ib_qp_init_attr attr = endpoint_qp_attr(ep);
	struct ib_qp *qp;

	attr.cap = (struct ib_qp_cap){ .max_send_wr = 5, .max_send_sge = 3 };
	qp = ib_create_qp(ep->pd, &attr);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, qp);
	KUNIT_EXPECT_EQ(test, attr.cap.max_send_wr, 5);
	KUNIT_EXPECT_EQ(test, attr.cap.max_recv_wr, 1);
	KUNIT_EXPECT_NE(test, qp->qp_num, ep->qp->qp_num);
	KUNIT_EXPECT_PTR_EQ(test, qp->device, ep->device);
	KUNIT_EXPECT_PTR_EQ(test, qp->recv_cq, ep->cq);
	KUNIT_EXPECT_PTR_EQ(test, qp->qp_context, ep);
	KUNIT_EXPECT_EQ(test, ib_destroy_qp(qp), 0);
}

static void moves_need_their_attributes_and_no_others(struct kunit *test)
{
	struct endpoint *ep = &bench_new(test, false)->ep;
	struct ib_qp_attr attr = { .qp_state = IB_QPS_INIT, .port_num = 0x101 };

	KUNIT_EXPECT_EQ(test, endpoint_move(ep, IB_QPS_SQD, 0), -EOPNOTSUPP);
	KUNIT_EXPECT_EQ(test, endpoint_move(ep, IB_QPS_SQE, 0), -EINVAL);
	KUNIT_EXPECT_EQ(test, endpoint_move(ep, IB_QPS_ERR + 1, 0), -EINVAL);
	/* Without IB_QP_STATE it stays ready to send, whatever the member says. */
	KUNIT_EXPECT_EQ(test, ib_modify_qp(ep->qp, &attr, IB_QP_QKEY), 0);
	KUNIT_EXPECT_EQ(test, endpoint_send(ep, 1), 0);

	KUNIT_ASSERT_EQ(test, endpoint_move(ep, IB_QPS_RESET, 0), 0);
	KUNIT_EXPECT_EQ(test, endpoint_recv(ep, 1), -EINVAL);
	KUNIT_EXPECT_EQ(test, endpoint_move(ep, IB_QPS_RTR, 0), -EINVAL);
	KUNIT_EXPECT_EQ(test, endpoint_move(ep, IB_QPS_INIT, INIT_MASK & ~IB_QP_QKEY), -EINVAL);
	KUNIT_EXPECT_EQ(test, endpoint_move(ep, IB_QPS_INIT, INIT_MASK | IB_QP_SQ_PSN), -EINVAL);
	KUNIT_EXPECT_EQ(test, endpoint_move(ep, IB_QPS_INIT, INIT_MASK | BIT(7)), -EINVAL);
	KUNIT_EXPECT_EQ(test, ib_modify_qp(ep->qp, &attr, INIT_MASK), -EINVAL);

	KUNIT_ASSERT_EQ(test, endpoint_move(ep, IB_QPS_INIT, INIT_MASK), 0);
	KUNIT_EXPECT_EQ(test, endpoint_recv(ep, 1), 0);
	KUNIT_EXPECT_EQ(test, endpoint_send(ep, 1), -EINVAL);
}

static void a_qp_that_does_not_stop_remains(struct kunit *test)
{
	struct bench *b = bench_new(test, false);

	ironband_test_set_faults(b->card, IRONBAND_TEST_REFUSE_RESET);
	KUNIT_ASSERT_EQ(test, ib_destroy_qp(b->ep.qp), -EIO);
	KUNIT_EXPECT_EQ(test, endpoint_send(&b->ep, 1), 0);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(an_address_reads_back),
	KUNIT_CASE(a_wrong_address_changes_nothing),
	KUNIT_CASE(addresses_work_with_interrupts_off),
	KUNIT_CASE(optional_verbs_may_be_missing),
	KUNIT_CASE(moderation_has_maxima),
	KUNIT_CASE(what_is_in_use_is_busy),
	KUNIT_CASE(sizes_and_flags_are_checked),
	KUNIT_CASE(a_qp_keeps_to_its_device),
	KUNIT_CASE(a_new_qp_says_what_it_is),
	KUNIT_CASE(moves_need_their_attributes_and_no_others),
	KUNIT_CASE(a_qp_that_does_not_stop_remains),
	{}
};

static struct kunit_suite suite = {
	.name = "ironband_c_objects",
	.test_cases = cases,
};

kunit_test_suite(suite);
