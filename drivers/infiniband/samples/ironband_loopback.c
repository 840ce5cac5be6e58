// SPDX-License-Identifier: GPL-2.0
/*
 * Tests the C API on a card, through a QP on port 1 that sends to itself. This
 * reaches the parts of a driver that no other client uses. Loading the module
 * runs the checks, and fails if one does or there is no card.
 */

#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/iopoll.h>
#include <linux/module.h>

#include "../core/c_api/tests/endpoint.h"

/* More than one of Tavor's doorbells can announce. */
#define DEPTH 300
#define PATIENCE_US (30 * USEC_PER_SEC)

#define EXPECT(found, wanted) expect(found, wanted, #found, __LINE__)
#define EVENTUALLY(condition) (!poll_timeout_us(, condition, 1000, PATIENCE_US, false))

static struct endpoint ep;
static int cards, failures;

static struct ib_wc wcs[2 * DEPTH];
/* The entries of wcs that are filled, and the calls of the handler. */
static atomic_t polled, events;
/* The handler polls and arms until this many are filled. */
static atomic_t awaited;

static bool expect(s64 found, s64 wanted, const char *what, int line)
{
	if (found != wanted && failures++ < 10)
		pr_err("line %d: %s is %lld, not %lld\n", line, what, found, wanted);
	return found == wanted;
}

static int poll_more(void)
{
	int have = atomic_read(&polled);
	int more = ib_poll_cq(ep.cq, ARRAY_SIZE(wcs) - have, wcs + have);

	return atomic_add_return(max(more, 0), &polled);
}

static void handler(struct ib_cq *cq, void *context)
{
	int wanted = atomic_read(&awaited);

	atomic_inc(&events);
	if (wanted && poll_more() < wanted)
		ib_req_notify_cq(cq, IB_CQ_NEXT_COMP);
}

/* Lets the handler poll @count completions, and no others are to come. */
static bool collect(int count)
{
	atomic_set(&polled, 0);
	atomic_set(&awaited, count);
	EXPECT(ib_req_notify_cq(ep.cq, IB_CQ_NEXT_COMP), 0);
	EXPECT(EVENTUALLY(atomic_read_acquire(&polled) >= count), true);
	atomic_set(&awaited, 0);
	return EXPECT(atomic_read(&polled), count);
}

static void expect_datagram(const struct ib_wc *wc, int index)
{
	const struct ib_send_wr *wr = &ep.requests[index].send.wr;
	bool has_imm = wr->opcode == IB_WR_SEND_WITH_IMM;

	EXPECT(wc->wr_id, RECV_ID + index);
	EXPECT(wc->status, IB_WC_SUCCESS);
	EXPECT(wc->src_qp, ep.qp->qp_num);
	EXPECT(wc->slid, ep.own_address.dlid);
	EXPECT(wc->byte_len, IB_GRH_BYTES + (wr->num_sge ? 8 : 0));
	EXPECT(endpoint_buffer(&ep, index)->received, wr->num_sge ? payload_of(index) : 0);
	EXPECT(!!(wc->wc_flags & IB_WC_WITH_IMM), has_imm);
	if (has_imm)
		EXPECT(be32_to_cpu(wc->ex.imm_data), be32_to_cpu(wr->ex.imm_data));
}

/* Fills both queues with one chain each, and destroys the address handle at once. */
static void check_long_chains(void)
{
	struct ib_ah_attr nowhere = { .port = 1, .dlid = 0xbfff };
	int received = 0;

	endpoint_prepare(&ep);
	for (int i = 0; i < DEPTH; i++) {
		struct ib_send_wr *wr = &ep.requests[i].send.wr;

		wr->opcode = i % 3 ? IB_WR_SEND : IB_WR_SEND_WITH_IMM;
		wr->ex.imm_data = cpu_to_be32(0x01020304 * i);
		wr->num_sge = i % 7 == 6 ? 0 : SGES;
		wr->send_flags = i % 4 ? 0 : IB_SEND_FENCE;
		if (i % 100 == 99)
			wr->send_flags |= IB_SEND_SIGNALED;
	}
	EXPECT(endpoint_recv(&ep, DEPTH + 1), -ENOMEM);
	EXPECT(ep.bad, DEPTH);
	EXPECT(endpoint_send(&ep, DEPTH + 1), -ENOMEM);
	EXPECT(ep.bad, DEPTH);
	/* The next handle would take this one's place in the card, if that were free. */
	EXPECT(ib_destroy_ah(ep.ah), 0);
	ep.ah = ib_create_ah(ep.pd, &nowhere);

	if (collect(DEPTH + DEPTH / 100)) {
		for (int i = 0; i < DEPTH + DEPTH / 100; i++) {
			if (wcs[i].opcode == IB_WC_RECV) {
				expect_datagram(&wcs[i], received++);
				continue;
			}
			EXPECT(wcs[i].wr_id, 100 * (i - received) + 99);
			EXPECT(wcs[i].status, IB_WC_SUCCESS);
		}
	}
	EXPECT(ib_destroy_ah(ep.ah), 0);
	ep.ah = ib_create_ah(ep.pd, &ep.own_address);
}

/* Sends the first request, and polls for both of its completions. */
static const struct ib_wc *send_one(int flags)
{
	ep.requests[0].send.wr.send_flags = IB_SEND_SIGNALED | flags;
	atomic_set(&polled, 0);
	EXPECT(endpoint_recv(&ep, 1) ?: endpoint_send(&ep, 1), 0);
	EXPECT(EVENTUALLY(poll_more() == 2), true);
	return &wcs[wcs[0].opcode != IB_WC_RECV];
}

static void check_solicited(void)
{
	int before = atomic_read(&events);

	endpoint_prepare(&ep);
	EXPECT(ib_req_notify_cq(ep.cq, IB_CQ_SOLICITED), 0);
	expect_datagram(send_one(0), 0);
	EXPECT(atomic_read(&events), before);
	expect_datagram(send_one(IB_SEND_SOLICITED), 0);
	EXPECT(EVENTUALLY(atomic_read(&events) == before + 1), true);
}

static void check_global_route(void)
{
	struct ib_ah_attr attr = ep.own_address, found;
	const struct ib_wc *wc;
	struct ib_ah *ah;
	int err;

	attr.grh_flag = 1;
	attr.grh.flow_label = 0x12345;
	EXPECT(rdma_query_gid(ep.device, 1, 0, &attr.grh.dgid), 0);
	ah = ib_create_ah(ep.pd, &attr);
	err = ib_query_ah(ah, &found);
	if (err != -ENOSYS && EXPECT(err, 0)) {
		EXPECT(found.dlid, attr.dlid);
		EXPECT(found.grh.flow_label, attr.grh.flow_label);
	}

	endpoint_prepare(&ep);
	ep.requests[0].send.ah = ah;
	wc = send_one(0);
	expect_datagram(wc, 0);
	EXPECT(wc->wc_flags & IB_WC_GRH, IB_WC_GRH);
	/* The header ends with the destination. */
	EXPECT(memcmp(endpoint_buffer(&ep, 0)->grh + 24, attr.grh.dgid.raw, 16), 0);
	EXPECT(ib_destroy_ah(ah), 0);
}

static void check_moderation(void)
{
	bool can = ep.device->attrs.cq_caps.max_cq_moderation_count;

	EXPECT(rdma_set_cq_moderation(ep.cq, 0, 0), can ? 0 : -EOPNOTSUPP);
}

static void expect_flushed(u64 first_id)
{
	if (!collect(DEPTH))
		return;
	for (int i = 0; i < DEPTH; i++) {
		EXPECT(wcs[i].wr_id, first_id + i);
		EXPECT(wcs[i].status, IB_WC_WR_FLUSH_ERR);
	}
}

/* Every request gets a completion, also where the card writes one for a whole chain. */
static void check_flush(void)
{
	endpoint_prepare(&ep);
	EXPECT(endpoint_recv(&ep, DEPTH), 0);
	EXPECT(endpoint_move(&ep, IB_QPS_ERR, 0), 0);
	expect_flushed(RECV_ID);
	EXPECT(endpoint_send(&ep, DEPTH), 0);
	expect_flushed(0);
	EXPECT(endpoint_move(&ep, IB_QPS_RESET, 0) ?: endpoint_make_ready(&ep), 0);
}

static int check_card(struct ib_device *device)
{
	/* The second chains wrap around the queues, and the third follow a reset. */
	static void (*const checks[])(void) = {
		check_long_chains, check_long_chains, check_solicited, check_global_route,
		check_moderation, check_flush, check_long_chains,
	};

	cards++;
	memset(&ep, 0, sizeof(ep));
	EXPECT(endpoint_open(&ep, device, 1, DEPTH, handler), 0);
	for (int i = 0; i < ARRAY_SIZE(checks) && !failures; i++)
		checks[i]();
	EXPECT(endpoint_close(&ep), 0);
	return 0;
}

static int __init loopback_init(void)
{
	struct ib_client client = { .name = KBUILD_MODNAME, .add = check_card };
	int err = ib_register_client(&client);

	ib_unregister_client(&client);
	if (!err && !cards)
		return -ENODEV;
	return failures ? -EIO : err;
}
module_init(loopback_init);

static void __exit loopback_exit(void)
{
}
module_exit(loopback_exit);

MODULE_DESCRIPTION("Test of Ironband's C API on a card");
MODULE_LICENSE("GPL");
