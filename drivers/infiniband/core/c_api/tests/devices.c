// SPDX-License-Identifier: GPL-2.0
/* Clients, devices and ports, and handles that are wrong or outlive their card. */

#include "bench.h"

/* What the client has been told of the device that it looks for, which is by its name. */
static struct {
	char name[IB_DEVICE_NAME_MAX];
	struct ib_device *device;
	int answer, adds, removes, status_in_remove;
	void *data_in_remove;
} seen;

static struct ib_client client;

static int note_add(struct ib_device *device)
{
	if (strcmp(device->name, seen.name))
		return -EOPNOTSUPP;
	seen.device = device;
	seen.adds++;
	ib_set_client_data(device, &client, &seen);
	return seen.answer;
}

static void note_remove(struct ib_device *device, void *data)
{
	struct ib_port_attr attr;

	seen.removes++;
	seen.data_in_remove = data;
	seen.status_in_remove = ib_query_port(device, 1, &attr);
}

static void unregister(void *context)
{
	ib_unregister_client(context);
}

static void watch(struct kunit *test, struct ib_device *device, int answer)
{
	memset(&seen, 0, sizeof(seen));
	strscpy(seen.name, device->name);
	seen.answer = answer;
	client = (struct ib_client){ .name = "test", .add = note_add, .remove = note_remove };
	KUNIT_ASSERT_EQ(test, ib_register_client(&client), 0);
	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, unregister, &client), 0);
}

static void a_client_has_a_device_until_either_goes(struct kunit *test)
{
	struct bench *b = bench_new(test, false);
	struct ib_device *device = b->ep.device;

	watch(test, device, 0);
	KUNIT_EXPECT_PTR_EQ(test, seen.device, device);
	KUNIT_EXPECT_PTR_EQ(test, ib_get_client_data(device, &client), &seen);
	KUNIT_EXPECT_EQ(test, ib_register_client(&client), -EBUSY);

	ib_unregister_client(&client);
	KUNIT_EXPECT_EQ(test, seen.removes, 1);
	KUNIT_EXPECT_PTR_EQ(test, seen.data_in_remove, &seen);
	KUNIT_EXPECT_NULL(test, ib_get_client_data(device, &client));

	KUNIT_ASSERT_EQ(test, ib_register_client(&client), 0);
	ironband_test_unplug(b->card);
	KUNIT_EXPECT_EQ(test, seen.removes, 2);
	KUNIT_EXPECT_EQ(test, seen.status_in_remove, 0);

	/* The next card takes the name that has become free. */
	b = bench_new(test, false);
	KUNIT_EXPECT_EQ(test, seen.adds, 3);
	KUNIT_EXPECT_PTR_EQ(test, seen.device, b->ep.device);
}

static void a_device_that_is_declined_is_not_removed(struct kunit *test)
{
	struct ib_device *device = bench_new(test, false)->ep.device;

	watch(test, device, -EOPNOTSUPP);
	KUNIT_EXPECT_NULL(test, ib_get_client_data(device, &client));
	ib_unregister_client(&client);
	KUNIT_EXPECT_EQ(test, seen.adds, 1);
	KUNIT_EXPECT_EQ(test, seen.removes, 0);
}

static void a_client_needs_a_name_and_add(struct kunit *test)
{
	struct ib_client nameless = { .add = note_add }, idle = { .name = "test" };

	KUNIT_EXPECT_EQ(test, ib_register_client(&nameless), -EINVAL);
	KUNIT_EXPECT_EQ(test, ib_register_client(&idle), -EINVAL);
	ib_unregister_client(&idle);
}

static void a_device_tells_its_limits(struct kunit *test)
{
	struct ib_device *plain = bench_new(test, false)->ep.device;
	struct ib_device *capable = bench_new(test, true)->ep.device;
	struct ib_cq_caps caps = capable->attrs.cq_caps;

	KUNIT_EXPECT_EQ(test, be64_to_cpu(plain->node_guid), 0x100);
	KUNIT_EXPECT_EQ(test, plain->phys_port_cnt, 2);
	KUNIT_EXPECT_EQ(test, plain->attrs.max_recv_sge, 2);
	KUNIT_EXPECT_EQ(test, plain->attrs.device_cap_flags, 0);
	KUNIT_EXPECT_EQ(test, plain->attrs.cq_caps.max_cq_moderation_count, 0);
	KUNIT_EXPECT_EQ(test, plain->attrs.cq_caps.max_cq_moderation_period, 0);
	KUNIT_EXPECT_EQ(test, capable->attrs.device_cap_flags, IB_DEVICE_UD_IP_CSUM);
	KUNIT_EXPECT_EQ(test, caps.max_cq_moderation_count, IRONBAND_TEST_MAX_CQ_COUNT);
	KUNIT_EXPECT_EQ(test, caps.max_cq_moderation_period, IRONBAND_TEST_MAX_CQ_PERIOD);
}

static void ports_and_their_tables_have_bounds(struct kunit *test)
{
	struct ib_device *device = bench_new(test, false)->ep.device;
	static const u32 missing[] = { 0, 3, 0x101 };
	struct ib_port_attr attr;
	union ib_gid gid;
	u16 pkey;

	KUNIT_EXPECT_TRUE(test, rdma_is_port_valid(device, 2));
	KUNIT_ASSERT_EQ(test, ib_query_port(device, 2, &attr), 0);
	KUNIT_EXPECT_EQ(test, attr.state, IB_PORT_ACTIVE);
	KUNIT_EXPECT_EQ(test, attr.lid, 2);
	KUNIT_EXPECT_EQ(test, ib_mtu_enum_to_int(attr.active_mtu), 2048);
	KUNIT_ASSERT_EQ(test, rdma_query_gid(device, 2, 1, &gid), 0);
	KUNIT_EXPECT_EQ(test, be64_to_cpu(gid.global.interface_id), 0x202);
	KUNIT_ASSERT_EQ(test, ib_query_pkey(device, 2, 0, &pkey), 0);
	KUNIT_EXPECT_EQ(test, pkey, 0xffff);

	for (int i = 0; i < ARRAY_SIZE(missing); i++) {
		KUNIT_EXPECT_FALSE(test, rdma_is_port_valid(device, missing[i]));
		KUNIT_EXPECT_EQ(test, ib_query_port(device, missing[i], &attr), -EINVAL);
		KUNIT_EXPECT_EQ(test, rdma_query_gid(device, missing[i], 0, &gid), -EINVAL);
	}
	KUNIT_EXPECT_EQ(test, rdma_query_gid(device, 1, 2, &gid), -ENOENT);
	KUNIT_EXPECT_EQ(test, rdma_query_gid(device, 1, -1, &gid), -EINVAL);
	KUNIT_EXPECT_EQ(test, rdma_query_gid(device, 1, attr.gid_tbl_len, &gid), -EINVAL);
	KUNIT_EXPECT_EQ(test, ib_query_pkey(device, 1, attr.pkey_tbl_len, &pkey), -EINVAL);
}

/* Expects @err of every verb that does not destroy, for the handles of @ep. */
static void expect_all_verbs_fail(struct kunit *test, struct endpoint *ep, int err)
{
	struct ib_qp_init_attr qp_attr = endpoint_qp_attr(ep);
	struct ib_cq_init_attr cq_attr = { .cqe = 1 };
	struct ib_port_attr port_attr;
	struct ib_ah_attr ah_attr;
	union ib_gid gid;
	struct ib_wc wc;
	u16 pkey;

	KUNIT_EXPECT_EQ(test, ib_query_port(ep->device, 1, &port_attr), err);
	KUNIT_EXPECT_EQ(test, rdma_query_gid(ep->device, 1, 0, &gid), err);
	KUNIT_EXPECT_EQ(test, ib_query_pkey(ep->device, 1, 0, &pkey), err);
	EXPECT_ERR_PTR(test, ib_alloc_pd(ep->device, 0), err);
	EXPECT_ERR_PTR(test, ib_create_cq(ep->device, NULL, NULL, NULL, &cq_attr), err);
	EXPECT_ERR_PTR(test, ib_create_ah(ep->pd, &ep->own_address), err);
	EXPECT_ERR_PTR(test, ib_create_qp(ep->pd, &qp_attr), err);
	KUNIT_EXPECT_EQ(test, ib_modify_ah(ep->ah, &ep->own_address), err);
	KUNIT_EXPECT_EQ(test, ib_query_ah(ep->ah, &ah_attr), err);
	KUNIT_EXPECT_EQ(test, ib_poll_cq(ep->cq, 1, &wc), err);
	KUNIT_EXPECT_EQ(test, ib_req_notify_cq(ep->cq, IB_CQ_NEXT_COMP), err);
	KUNIT_EXPECT_EQ(test, rdma_set_cq_moderation(ep->cq, 1, 1), err);
	KUNIT_EXPECT_EQ(test, endpoint_move(ep, IB_QPS_ERR, 0), err);
	KUNIT_EXPECT_EQ(test, endpoint_send(ep, 2), err);
	KUNIT_EXPECT_EQ(test, ep->bad, 0);
	KUNIT_EXPECT_EQ(test, endpoint_recv(ep, 2), err);
	KUNIT_EXPECT_EQ(test, ep->bad, 0);
}

static void null_and_error_pointers_are_invalid(struct kunit *test)
{
	void *const wrong[] = { NULL, ERR_PTR(-ENOMEM), ERR_PTR(-MAX_ERRNO) };
	struct endpoint *good = &bench_new(test, true)->ep;

	for (int i = 0; i < ARRAY_SIZE(wrong); i++) {
		struct endpoint ep = *good;
		struct ib_qp_init_attr qp_attr;
		void *p = wrong[i];

		ep.device = p;
		ep.pd = p;
		ep.cq = p;
		ep.qp = p;
		ep.ah = p;
		expect_all_verbs_fail(test, &ep, -EINVAL);
		KUNIT_EXPECT_EQ(test, ib_destroy_ah(p), -EINVAL);
		KUNIT_EXPECT_EQ(test, ib_destroy_qp(p), -EINVAL);
		KUNIT_EXPECT_EQ(test, ib_destroy_cq(p), -EINVAL);
		KUNIT_EXPECT_EQ(test, ib_dealloc_pd(p), -EINVAL);
		KUNIT_EXPECT_EQ(test, ib_register_client(p), -EINVAL);
		KUNIT_EXPECT_FALSE(test, rdma_is_port_valid(p, 1));
		KUNIT_EXPECT_NULL(test, ib_get_client_data(p, &client));
		ib_set_client_data(p, &client, &seen);
		ib_unregister_client(p);

		qp_attr = endpoint_qp_attr(&ep);
		EXPECT_ERR_PTR(test, ib_create_qp(good->pd, &qp_attr), -EINVAL);
		EXPECT_ERR_PTR(test, ib_create_qp(good->pd, p), -EINVAL);
		EXPECT_ERR_PTR(test, ib_create_ah(good->pd, p), -EINVAL);
		EXPECT_ERR_PTR(test, ib_create_cq(good->device, NULL, NULL, NULL, p), -EINVAL);
		KUNIT_EXPECT_EQ(test, ib_query_port(good->device, 1, p), -EINVAL);
		KUNIT_EXPECT_EQ(test, ib_modify_ah(good->ah, p), -EINVAL);
		KUNIT_EXPECT_EQ(test, ib_query_ah(good->ah, p), -EINVAL);
		KUNIT_EXPECT_EQ(test, ib_poll_cq(good->cq, 1, p), -EINVAL);
		KUNIT_EXPECT_EQ(test, ib_modify_qp(good->qp, p, IB_QP_STATE), -EINVAL);
	}
}

static void handles_outlive_their_card(struct kunit *test)
{
	struct bench *b = bench_new(test, true);

	ironband_test_set_faults(b->card, IRONBAND_TEST_STALL_SENDS);
	KUNIT_ASSERT_EQ(test, endpoint_recv(&b->ep, 2), 0);
	KUNIT_ASSERT_EQ(test, endpoint_send(&b->ep, 2), 0);
	ironband_test_unplug(b->card);

	expect_all_verbs_fail(test, &b->ep, -ENODEV);
	KUNIT_EXPECT_EQ(test, bench_census(b).pds + bench_census(b).ahs, 0);
	/* The QP still names them. That all can be destroyed in order, the bench checks. */
	KUNIT_EXPECT_EQ(test, ib_destroy_cq(b->ep.cq), -EBUSY);
	KUNIT_EXPECT_EQ(test, ib_dealloc_pd(b->ep.pd), -EBUSY);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(a_client_has_a_device_until_either_goes),
	KUNIT_CASE(a_device_that_is_declined_is_not_removed),
	KUNIT_CASE(a_client_needs_a_name_and_add),
	KUNIT_CASE(a_device_tells_its_limits),
	KUNIT_CASE(ports_and_their_tables_have_bounds),
	KUNIT_CASE(null_and_error_pointers_are_invalid),
	KUNIT_CASE(handles_outlive_their_card),
	{}
};

static struct kunit_suite suite = {
	.name = "ironband_c_devices",
	.test_cases = cases,
};

kunit_test_suite(suite);
