// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Plays an IPoIB interface in connected mode, whose packets are unfinished.
 *
 * Usage: unfinished OWN-GID GID QPN TERMS SOURCE DESTINATION MUTANTS SEED
 *
 * It connects to the interface at GID and QPN, asking for offloads if TERMS is
 * "ask", and prints what that answers. It then sends MUTANTS packets with
 * changed headers, and a good UDP packet of three datagrams for port 5010.
 */

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <arpa/inet.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <infiniband/ib.h>
#include <rdma/rdma_verbs.h>

#define TIMEOUT_MS 60000
#define OFFLOADS "offload1"
#define TEXT "one.two.six."
#define TEXT_MSS 4

struct terms {
	uint32_t qpn;
	uint32_t capacity;
	char extension[8];
};

static struct {
	uint16_t ethertype;
	uint16_t reserved;
	struct iphdr ip;
	union {
		struct tcphdr tcp;
		struct udphdr udp;
		char bytes[9000];
	};
} message;

static struct rdma_cm_id *id;
static struct ibv_mr *region;
static struct in_addr source, destination;

static void must(int status, const char *what)
{
	if (status)
		err(1, "cannot %s", what);
}

static uint16_t sum(const void *bytes, size_t len, uint32_t total)
{
	for (size_t at = 0; at < len; at += 2) {
		uint16_t word;

		memcpy(&word, (const char *)bytes + at, sizeof(word));
		total += word;
	}
	while (total >> 16)
		total = (total & 0xffff) + (total >> 16);
	return total;
}

static void seal_ip_header(void)
{
	message.ip.check = 0;
	message.ip.check = ~sum(&message.ip, message.ip.ihl * 4, 0);
}

/* Makes a packet with so many bytes behind its IP header, and returns the message's length. */
static size_t make_packet(uint8_t protocol, uint16_t len)
{
	uint16_t partial;

	memset(&message, 0, sizeof(message));
	message.ethertype = htons(0x0800);
	message.ip = (struct iphdr) {
		.version = 4, .ihl = 5, .ttl = 64, .protocol = protocol,
		.tot_len = htons(sizeof(message.ip) + len),
		.saddr = source.s_addr, .daddr = destination.s_addr,
	};
	seal_ip_header();
	partial = sum(&message.ip.saddr, 8, htons(protocol) + htons(len));
	if (protocol == IPPROTO_TCP)
		message.tcp = (struct tcphdr) {
			.dest = htons(9), .doff = 5, .ack = 1, .check = partial,
		};
	else
		message.udp = (struct udphdr) {
			.dest = htons(9), .len = htons(len), .check = partial,
		};
	return offsetof(typeof(message), bytes) + len;
}

static void send_message(size_t len, uint32_t imm)
{
	struct ibv_sge sge = { (uintptr_t)&message, len, region->lkey };
	struct ibv_send_wr *bad, wr = {
		.opcode = IBV_WR_SEND_WITH_IMM, .imm_data = htonl(imm),
		.send_flags = IBV_SEND_SIGNALED, .sg_list = &sge, .num_sge = len > 0,
	};
	struct ibv_wc wc;

	must(ibv_post_send(id->qp, &wr, &bad), "post");
	if (rdma_get_send_comp(id, &wc) != 1 || wc.status)
		errx(1, "a send of %zu bytes failed: %s", len, ibv_wc_status_str(wc.status));
}

static void send_mutant(void)
{
	static const uint32_t sizes[] = { 0, 1, 7, 8, 100, 1000, 4000, 0xffff, 0x10000, ~0U };
	uint8_t protocol = random() % 2 ? IPPROTO_TCP : IPPROTO_UDP;
	size_t len = make_packet(protocol, 20 + random() % (random() % 2 ? 300 : 8000));

	for (int changes = random() % 3; changes > 0; changes--)
		((uint8_t *)&message)[random() % 44] = random() % 2 ? random() : random() % 16;
	if (random() % 8 == 0)
		len = random() % 64;
	if (random() % 8 == 0)
		message.ip.tot_len = htons(len - 4);
	/* Or IP would drop most of them, and the rest of the stack see none. */
	message.ip.daddr = destination.s_addr;
	seal_ip_header();
	send_message(len, sizes[random() % (sizeof(sizes) / sizeof(*sizes))]);
}

static struct sockaddr_ib address_of(const char *gid, uint64_t service)
{
	struct sockaddr_ib address = {
		.sib_family = AF_IB, .sib_pkey = 0xffff,
		.sib_sid = htobe64(service), .sib_sid_mask = service ? ~0ULL : 0,
	};

	must(inet_pton(AF_INET6, gid, &address.sib_addr) != 1, "read a GID");
	return address;
}

/* Returns whether the interface agrees to offloads. */
static int connect_to(const char *own_gid, const char *gid, uint32_t qpn, int asks)
{
	struct sockaddr_ib own = address_of(own_gid, 0), peer = address_of(gid, 1ULL << 60 | qpn);
	struct ibv_qp_init_attr qp = { .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 } };
	struct terms terms = { .capacity = htonl(2048) };
	struct rdma_conn_param param = {
		.private_data = &terms, .private_data_len = sizeof(terms),
		.retry_count = 7, .rnr_retry_count = 7,
	};

	if (asks)
		memcpy(terms.extension, OFFLOADS, sizeof(terms.extension));
	must(rdma_create_id(NULL, &id, NULL, RDMA_PS_IB), "create an identifier");
	must(rdma_resolve_addr(id, (void *)&own, (void *)&peer, TIMEOUT_MS), "resolve");
	must(rdma_resolve_route(id, TIMEOUT_MS), "ask for a path");
	must(rdma_create_qp(id, NULL, &qp), "create a QP");
	must(rdma_connect(id, &param), "connect");
	memcpy(&terms, id->event->param.conn.private_data, sizeof(terms));
	return !memcmp(terms.extension, OFFLOADS, sizeof(terms.extension));
}

int main(int argc, char **argv)
{
	size_t len;
	int agrees;

	if (argc != 9 || !inet_aton(argv[5], &source) || !inet_aton(argv[6], &destination))
		errx(2, "bad arguments");
	agrees = connect_to(argv[1], argv[2], strtoul(argv[3], NULL, 16), !strcmp(argv[4], "ask"));
	puts(agrees ? "agreed" : "plain");
	region = rdma_reg_msgs(id, &message, sizeof(message));
	must(!region, "register");

	srandom(atoi(argv[8]));
	for (int left = atoi(argv[7]); left > 0; left--)
		send_mutant();
	len = make_packet(IPPROTO_UDP, sizeof(message.udp) + strlen(TEXT));
	message.udp.dest = htons(5010);
	memcpy(message.bytes + sizeof(message.udp), TEXT, strlen(TEXT));
	send_message(len, TEXT_MSS);
	return 0;
}
