/* SPDX-License-Identifier: GPL-2.0 */
/* The core's test driver (testing.rs), as the C suites see it. */
#ifndef IRONBAND_TEST_CARD_H
#define IRONBAND_TEST_CARD_H

#include <rdma/ironband.h>

/* Of a capable card. */
#define IRONBAND_TEST_MAX_CQ_COUNT 16
#define IRONBAND_TEST_MAX_CQ_PERIOD 100

struct ironband_test_card;

enum ironband_test_fault {
	IRONBAND_TEST_STALL_SENDS = BIT(0),
	IRONBAND_TEST_FAIL_NEXT_SEND = BIT(1),
	IRONBAND_TEST_REFUSE_AH = BIT(2),
	IRONBAND_TEST_REFUSE_RESET = BIT(3),
};

/* What the driver has and has seen, the core's own doings included. */
struct ironband_test_census {
	int pds, ahs, cqs, qps;
	int send_doorbells, recv_doorbells;
	int cq_count, cq_period;
};

/* A datagram that the card has sent. */
struct ironband_test_sent {
	struct ib_ah_attr attr;
	u32 remote_qpn, remote_qkey, len;
	bool solicited, fenced, checksummed;
	u8 immediate[4];
};

/* A capable card has the optional verbs and checksums. Returns an ERR_PTR() on failure. */
struct ironband_test_card *ironband_test_plug(bool is_capable);
void ironband_test_unplug(struct ironband_test_card *card);
void ironband_test_free(struct ironband_test_card *card);

struct ib_device *ironband_test_device(struct ironband_test_card *card);
void ironband_test_set_faults(struct ironband_test_card *card, u32 faults);
void ironband_test_count(struct ironband_test_card *card, struct ironband_test_census *census);

/* Takes the oldest one, or fails with -ENOENT. */
int ironband_test_take_sent(struct ironband_test_card *card, struct ironband_test_sent *sent);

#endif
