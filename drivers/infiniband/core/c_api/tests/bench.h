/* SPDX-License-Identifier: GPL-2.0 */
/* What a case of the C suites starts with: an endpoint on port 1 of a test card. */
#ifndef IRONBAND_TEST_BENCH_H
#define IRONBAND_TEST_BENCH_H

#include <kunit/test.h>

#include "card.h"
#include "endpoint.h"

#define DEPTH 8

#define EXPECT_ERR_PTR(test, pointer, err) KUNIT_EXPECT_EQ(test, PTR_ERR_OR_ZERO(pointer), err)

struct bench {
	struct endpoint ep;
	struct kunit *test;
	struct ironband_test_card *card;
	/* The handler's calls, which the test card makes before a verb returns. */
	int events;
	struct ib_wc wc[2 * DEPTH];
};

static inline void bench_count_event(struct ib_cq *cq, void *context)
{
	struct bench *b = container_of(context, struct bench, ep);

	b->events += cq == b->ep.cq;
}

static inline void bench_close(void *context)
{
	struct bench *b = context;

	ironband_test_set_faults(b->card, 0);
	KUNIT_EXPECT_EQ(b->test, endpoint_close(&b->ep), 0);
	ironband_test_free(b->card);
}

/* Returns a bench that lasts as long as the case. */
static inline struct bench *bench_new(struct kunit *test, bool is_capable)
{
	struct bench *b = kunit_kzalloc(test, sizeof(*b), GFP_KERNEL);
	struct ib_device *device;

	KUNIT_ASSERT_NOT_NULL(test, b);
	b->test = test;
	b->card = ironband_test_plug(is_capable);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, b->card);
	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, bench_close, b), 0);
	device = ironband_test_device(b->card);
	KUNIT_ASSERT_EQ(test, endpoint_open(&b->ep, device, 1, DEPTH, bench_count_event), 0);
	return b;
}

static inline struct ironband_test_census bench_census(struct bench *b)
{
	struct ironband_test_census census;

	ironband_test_count(b->card, &census);
	return census;
}

static inline int bench_poll(struct bench *b)
{
	return ib_poll_cq(b->ep.cq, ARRAY_SIZE(b->wc), b->wc);
}

/* Takes what the card has sent, and returns how many datagrams that was. */
static inline int bench_count_sent(struct bench *b)
{
	struct ironband_test_sent sent;
	int count = 0;

	while (!ironband_test_take_sent(b->card, &sent))
		count++;
	return count;
}

#endif
