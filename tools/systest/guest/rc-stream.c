// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Copies a file over an RC connection, in messages of many sizes and with no
 * check of its own, so that whatever the connection loses, repeats or reorders
 * shows in the copy. An empty message is the last.
 *
 * It prints its LID and QPN, reads its peer's, and prints "connected". It keeps
 * the connection until its input ends.
 */

#include <err.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <infiniband/verbs.h>

#define PORT 1
#define SLOTS 16
#define SLOT_SIZE 8192
/* The sequence numbers wrap on the way. */
#define FIRST_PSN 0xffff00

static char slots[SLOTS][SLOT_SIZE];
static struct ibv_mr *mr;
static struct ibv_cq *cq;
static struct ibv_qp *qp;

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

static void open_qp(void)
{
	struct ibv_device **devices = made(ibv_get_device_list(NULL), "the devices");
	struct ibv_device *device = made(devices[0], "a card");
	struct ibv_context *context = made(ibv_open_device(device), "a context");
	struct ibv_pd *pd = made(ibv_alloc_pd(context), "a PD");
	struct ibv_qp_init_attr shape = {
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
		.cap.max_send_wr = SLOTS,
		.cap.max_recv_wr = SLOTS,
		.cap.max_send_sge = 1,
		.cap.max_recv_sge = 1,
	};
	struct ibv_port_attr port;

	mr = made(ibv_reg_mr(pd, slots, sizeof(slots), IBV_ACCESS_LOCAL_WRITE), "a region");
	cq = made(ibv_create_cq(context, 2 * SLOTS, NULL, NULL, 0), "a CQ");
	shape.send_cq = cq;
	shape.recv_cq = cq;
	qp = made(ibv_create_qp(pd, &shape), "a QP");
	check(ibv_query_port(context, PORT, &port), "query the port");
	printf("%u %u\n", port.lid, qp->qp_num);
}

static void move_qp(struct ibv_qp_attr *attr, enum ibv_qp_state state, int mask)
{
	attr->qp_state = state;
	check(ibv_modify_qp(qp, attr, IBV_QP_STATE | mask), "modify the QP");
}

static void connect_qp(void)
{
	struct ibv_qp_attr attr = {
		.port_num = PORT,
		.ah_attr.port_num = PORT,
		.path_mtu = IBV_MTU_1024,
		.rq_psn = FIRST_PSN,
		.sq_psn = FIRST_PSN,
		.min_rnr_timer = 16,
		.timeout = 12,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	if (scanf("%hu %u", &attr.ah_attr.dlid, &attr.dest_qp_num) != 2)
		errx(1, "expected the peer's LID and QPN");
	move_qp(&attr, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	move_qp(&attr, IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
		IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	move_qp(&attr, IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
		IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
	puts("connected");
}

/* Waits for the completion of message @number, and returns its length. */
static size_t complete(unsigned int number)
{
	struct ibv_wc wc;
	int count;

	do {
		count = ibv_poll_cq(cq, 1, &wc);
	} while (!count);
	if (count < 0)
		errx(1, "cannot poll");
	if (wc.status != IBV_WC_SUCCESS)
		errx(1, "message %u: %s", number, ibv_wc_status_str(wc.status));
	if (wc.wr_id != number)
		errx(1, "message %u completed out of turn", number);
	return wc.byte_len;
}

static void send_file(FILE *file)
{
	unsigned int posted = 0, completed = 0;
	size_t length;

	do {
		char *slot = slots[posted % SLOTS];
		struct ibv_sge entry = { .addr = (uintptr_t)slot, .lkey = mr->lkey };
		struct ibv_send_wr *bad, wr = {
			.wr_id = posted,
			.opcode = IBV_WR_SEND,
			.sg_list = &entry,
		};

		if (posted - completed == SLOTS)
			complete(completed++);
		length = fread(slot, 1, 1 + posted * 1237 % SLOT_SIZE, file);
		entry.length = length;
		wr.num_sge = length > 0;
		check(ibv_post_send(qp, &wr, &bad), "send");
		posted++;
	} while (length);
	while (completed < posted)
		complete(completed++);
}

static void post_receive(unsigned int number)
{
	struct ibv_sge entry = { (uintptr_t)slots[number % SLOTS], SLOT_SIZE, mr->lkey };
	struct ibv_recv_wr *bad, wr = { .wr_id = number, .sg_list = &entry, .num_sge = 1 };

	check(ibv_post_recv(qp, &wr, &bad), "receive");
}

static void receive_file(FILE *file)
{
	unsigned int number;
	size_t length;

	for (number = 0; number < SLOTS; number++)
		post_receive(number);
	for (number = 0; (length = complete(number)); number++) {
		fwrite(slots[number % SLOTS], 1, length, file);
		post_receive(number + SLOTS);
	}
}

int main(int argc, char **argv)
{
	bool sends = argc == 3 && !strcmp(argv[1], "send");
	FILE *file;

	if (!sends && (argc != 3 || strcmp(argv[1], "receive")))
		errx(2, "usage: rc-stream send|receive FILE");
	file = made(fopen(argv[2], sends ? "r" : "w"), argv[2]);
	setlinebuf(stdout);
	open_qp();
	connect_qp();
	if (sends)
		send_file(file);
	else
		receive_file(file);
	if (ferror(file) || fclose(file))
		err(1, "%s", argv[2]);
	while (getchar() != EOF)
		;
	return 0;
}
