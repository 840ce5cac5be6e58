// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * The other end of ironband_client.ko, on the first port of the first device.
 *
 * It prints that module's parameters, checks what the module sends, writes and
 * adds, and then does the same in return. The module's peer.rs has the same
 * constants.
 */
#include <endian.h>
#include <err.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <infiniband/verbs.h>

#define PORT		1
#define QKEY		0x1b1b
#define FIRST_PSN	0xfffffe
#define LONG		5001
#define RECEIVES	3
#define REMOTE_ACCESS \
	(IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

/* Where things are in the region that each side lends. */
enum { WRITTEN = 0, READ = 0x2000, COUNTER = 0x4000, WRITTEN_UNRELIABLY = 0x4008 };

/* The seeds of the patterns, which are also the immediate data. */
enum { SEED_SEND = 1, SEED_WRITE, SEED_READ, SEED_UC_SEND, SEED_UC_WRITE, SEED_DONE };

/* In big-endian words. */
struct greeting {
	uint64_t rc, uc, address, key;
};

struct end {
	struct ibv_qp *qp;
	uint8_t received[RECEIVES][LONG];
};

/* All that the card reaches. */
static struct {
	struct end rc, uc, ud;
	/* Behind those, it is aligned for the counter. */
	uint8_t region[WRITTEN_UNRELIABLY + LONG];
	uint8_t outgoing[LONG];
} memory;

static struct ibv_mr *mr;
static struct greeting theirs;

#define need(condition) \
	do { \
		if (!(condition)) \
			errx(1, "line %d: not true: %s", __LINE__, #condition); \
	} while (0)

static void fill(uint8_t *bytes, uint8_t seed)
{
	for (int i = 0; i < LONG; i++)
		bytes[i] = (i % 251) ^ seed;
}

static bool has_pattern(const uint8_t *bytes, uint8_t seed)
{
	uint8_t wanted[LONG];

	fill(wanted, seed);
	return !memcmp(bytes, wanted, LONG);
}

static uint64_t number_in(const uint8_t *bytes)
{
	uint64_t number;

	memcpy(&number, bytes, sizeof(number));
	return number;
}

static struct ibv_wc next_success(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int found;

	while (!(found = ibv_poll_cq(cq, 1, &wc)))
		usleep(1000);
	need(found == 1);
	if (wc.status)
		errx(1, "a request failed: %s", ibv_wc_status_str(wc.status));
	return wc;
}

/* Makes a QP in the INIT state, with its receives posted. */
static void create(struct end *end, enum ibv_qp_type type)
{
	struct ibv_qp_init_attr init = {
		.send_cq = ibv_create_cq(mr->context, 4, NULL, NULL, 0),
		.recv_cq = ibv_create_cq(mr->context, RECEIVES, NULL, NULL, 0),
		.cap = { 4, RECEIVES, 1, 1, 0 },
		.qp_type = type,
		.sq_sig_all = 1,
	};
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = PORT,
		.qkey = QKEY,
		.qp_access_flags = REMOTE_ACCESS,
	};
	int guard = type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;

	need(init.send_cq && init.recv_cq);
	end->qp = ibv_create_qp(mr->pd, &init);
	need(end->qp);
	need(!ibv_modify_qp(end->qp, &attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | guard));
	for (int i = 0; i < RECEIVES; i++) {
		struct ibv_sge sge = { (uintptr_t)end->received[i], LONG, mr->lkey };
		struct ibv_recv_wr wr = { .wr_id = i, .sg_list = &sge, .num_sge = 1 }, *bad;

		need(!ibv_post_recv(end->qp, &wr, &bad));
	}
}

/* Takes it on to RTS. A datagram QP has no use for its peer's address. */
static void start(struct ibv_qp *qp, uint16_t lid, uint32_t qpn)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.ah_attr = { .dlid = lid, .port_num = PORT },
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = qpn,
		.rq_psn = FIRST_PSN,
		.sq_psn = FIRST_PSN,
		.max_dest_rd_atomic = 2,
		.max_rd_atomic = 2,
		.min_rnr_timer = 12,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
	int receiving = IBV_QP_STATE, sending = IBV_QP_STATE | IBV_QP_SQ_PSN;

	if (qp->qp_type != IBV_QPT_UD)
		receiving |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	if (qp->qp_type == IBV_QPT_RC) {
		receiving |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		sending |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			   IBV_QP_MAX_QP_RD_ATOMIC;
	}
	need(!ibv_modify_qp(qp, &attr, receiving));
	attr.qp_state = IBV_QPS_RTS;
	need(!ibv_modify_qp(qp, &attr, sending));
}

/* Carries out a request on the first bytes of the outgoing buffer. */
static void run(struct end *end, struct ibv_send_wr wr, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)memory.outgoing, length, mr->lkey };
	struct ibv_send_wr *bad;

	wr.sg_list = &sge;
	wr.num_sge = 1;
	need(!ibv_post_send(end->qp, &wr, &bad));
	next_success(end->qp->send_cq);
}

static void transfer(struct end *end, enum ibv_wr_opcode opcode, uint8_t seed, int offset)
{
	struct ibv_send_wr wr = {
		.opcode = opcode,
		.imm_data = htobe32(seed),
		.wr.rdma = { be64toh(theirs.address) + offset, be64toh(theirs.key) },
	};

	fill(memory.outgoing, seed);
	run(end, wr, LONG);
}

static uint64_t update(enum ibv_wr_opcode opcode, uint64_t expected_or_amount, uint64_t swap)
{
	struct ibv_send_wr wr = {
		.opcode = opcode,
		.wr.atomic = { be64toh(theirs.address) + COUNTER, expected_or_amount, swap,
			       be64toh(theirs.key) },
	};

	run(&memory.rc, wr, sizeof(uint64_t));
	return number_in(memory.outgoing);
}

/* Waits for the module's greeting, connects to its QPs, and answers. */
static void greet(void)
{
	struct ibv_wc wc = next_success(memory.ud.qp->recv_cq);
	struct ibv_ah_attr address = { .dlid = wc.slid, .port_num = PORT };
	struct ibv_send_wr wr = {
		.opcode = IBV_WR_SEND,
		.wr.ud = { ibv_create_ah(mr->pd, &address), wc.src_qp, QKEY },
	};
	struct greeting own = {
		.rc = htobe64(memory.rc.qp->qp_num),
		.uc = htobe64(memory.uc.qp->qp_num),
		.address = htobe64((uintptr_t)memory.region),
		.key = htobe64(mr->rkey),
	};

	need(wr.wr.ud.ah);
	memcpy(&theirs, memory.ud.received[0] + sizeof(struct ibv_grh), sizeof(theirs));
	start(memory.rc.qp, wc.slid, be64toh(theirs.rc));
	start(memory.uc.qp, wc.slid, be64toh(theirs.uc));
	memcpy(memory.outgoing, &own, sizeof(own));
	run(&memory.ud, wr, sizeof(own));
}

/* The data of a write is at @written, and that of a send in its receive. */
static void check_arrival(struct end *end, uint8_t seed, const uint8_t *written)
{
	struct ibv_wc wc = next_success(end->qp->recv_cq);

	need(wc.opcode == (written ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV));
	need((wc.wc_flags & IBV_WC_WITH_IMM) && wc.imm_data == htobe32(seed));
	need(wc.byte_len == LONG);
	need(has_pattern(written ?: end->received[wc.wr_id], seed));
}

static void check(void)
{
	check_arrival(&memory.rc, SEED_SEND, NULL);
	check_arrival(&memory.rc, SEED_WRITE, memory.region + WRITTEN);
	check_arrival(&memory.uc, SEED_UC_SEND, NULL);
	check_arrival(&memory.uc, SEED_UC_WRITE, memory.region + WRITTEN_UNRELIABLY);
	check_arrival(&memory.rc, SEED_DONE, NULL);
	need(number_in(memory.region + COUNTER) == 205);
}

static void act(void)
{
	transfer(&memory.rc, IBV_WR_SEND_WITH_IMM, SEED_SEND, 0);
	transfer(&memory.rc, IBV_WR_RDMA_WRITE_WITH_IMM, SEED_WRITE, WRITTEN);
	transfer(&memory.rc, IBV_WR_RDMA_READ, 0, READ);
	need(has_pattern(memory.outgoing, SEED_READ));
	need(update(IBV_WR_ATOMIC_CMP_AND_SWP, 100, 200) == 100);
	need(update(IBV_WR_ATOMIC_FETCH_AND_ADD, 5, 0) == 200);
	transfer(&memory.uc, IBV_WR_SEND_WITH_IMM, SEED_UC_SEND, 0);
	transfer(&memory.uc, IBV_WR_RDMA_WRITE_WITH_IMM, SEED_UC_WRITE, WRITTEN_UNRELIABLY);
	transfer(&memory.rc, IBV_WR_SEND_WITH_IMM, SEED_DONE, 0);
}

int main(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	const uint64_t counter = 100;
	struct ibv_context *context;
	struct ibv_port_attr port;
	struct ibv_pd *pd;

	need(devices && devices[0]);
	context = ibv_open_device(devices[0]);
	need(context && !ibv_query_port(context, PORT, &port));
	pd = ibv_alloc_pd(context);
	need(pd);
	mr = ibv_reg_mr(pd, &memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS);
	need(mr);
	fill(memory.region + READ, SEED_READ);
	memcpy(memory.region + COUNTER, &counter, sizeof(counter));

	create(&memory.rc, IBV_QPT_RC);
	create(&memory.uc, IBV_QPT_UC);
	create(&memory.ud, IBV_QPT_UD);
	start(memory.ud.qp, 0, 0);
	printf("peer_lid=%u peer_qpn=%u\n", port.lid, memory.ud.qp->qp_num);
	fflush(stdout);

	greet();
	check();
	act();
	return 0;
}
