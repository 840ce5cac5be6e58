/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * The commands of /dev/infiniband/rdma_cm, without librdmacm in between. No QP
 * stands behind the connections that they make.
 */

#ifndef UCMA_H
#define UCMA_H

#include "cases.h"
#include <arpa/inet.h>
#include <rdma/rdma_user_cm.h>

#define LONG_MS 60000

/* What the guests' headers may be too old for. */
#define CMD_RESOLVE_IB_SERVICE 23
#define CMD_WRITE_CM_EVENT 24
#define QUERY_IB_SERVICE 3

enum event_type {
	ADDR_RESOLVED = 0,
	ROUTE_RESOLVED = 2,
	ROUTE_ERROR = 3,
	CONNECT_REQUEST = 4,
	CONNECT_RESPONSE = 5,
	REJECTED = 8,
	ESTABLISHED = 9,
	MULTICAST_JOIN = 12,
	MULTICAST_ERROR = 13,
	ADDR_CHANGE = 14,
	ADDRINFO_RESOLVED = 16,
	ADDRINFO_ERROR = 17,
	USER = 18,
};

struct id {
	int file;
	uint32_t handle;
};

struct ib_address {
	uint16_t family;
	uint16_t pkey;
	uint32_t flow_info;
	union ibv_gid gid;
	uint64_t service_id;
	uint64_t service_mask;
	uint64_t scope;
};

/* Returns the error, or 0. */
static inline int command(int file, uint32_t name, const void *request, uint16_t len,
			  uint16_t reply_len)
{
	struct {
		struct rdma_ucm_cmd_hdr header;
		char body[512];
	} message = { .header = { name, len, reply_len } };

	memcpy(message.body, request, len);
	return write(file, &message, sizeof(message.header) + len) < 0 ? errno : 0;
}

#define COMMAND(file, name, request, reply_len) \
	command(file, RDMA_USER_CM_CMD_##name, &(request), sizeof(request), reply_len)

static inline int open_channel(void)
{
	int file = open("/dev/infiniband/rdma_cm", O_RDWR);

	HOLDS(file >= 0);
	return file;
}

static inline struct id new_id(int file, uint16_t space)
{
	struct id id = { .file = file };
	struct rdma_ucm_create_id create = {
		.uid = 1,
		.response = (uintptr_t)&id.handle,
		.ps = space,
	};

	DONE(COMMAND(file, CREATE_ID, create, sizeof(id.handle)));
	return id;
}

/* Returns how many of its events have been read. */
static inline uint32_t destroy(struct id id)
{
	uint32_t reported;
	struct rdma_ucm_destroy_id request = { .response = (uintptr_t)&reported, .id = id.handle };

	DONE(COMMAND(id.file, DESTROY_ID, request, sizeof(reported)));
	return reported;
}

static inline struct rdma_ucm_event_resp take_event(int file)
{
	struct rdma_ucm_event_resp event;
	struct rdma_ucm_get_event get = { (uintptr_t)&event };

	DONE(COMMAND(file, GET_EVENT, get, sizeof(event)));
	return event;
}

static inline struct rdma_ucm_event_resp expect_at(int line, int file, enum event_type type)
{
	struct rdma_ucm_event_resp event = take_event(file);

	if (event.event != type)
		errx(1, "line %d: event %u with status %d, not %d", line, event.event,
		     (int)event.status, type);
	return event;
}

#define EXPECT(file, type) expect_at(__LINE__, file, type)

/* `host` is an IPv4 or IPv6 address. */
static inline struct sockaddr_in6 address(const char *host, uint16_t port)
{
	union {
		struct sockaddr_in6 six;
		struct sockaddr_in four;
	} any = { .six = { .sin6_family = AF_INET6, .sin6_port = htons(port) } };

	if (inet_pton(AF_INET, host, &any.four.sin_addr) == 1)
		any.four.sin_family = AF_INET;
	else
		EQUAL(inet_pton(AF_INET6, host, &any.six.sin6_addr), 1);
	return any.six;
}

static inline struct id bound(int file, uint16_t space, const char *host, uint16_t port)
{
	struct id id = new_id(file, space);
	struct rdma_ucm_bind_ip bind = { .addr = address(host, port), .id = id.handle };

	DONE(COMMAND(file, BIND_IP, bind, 0));
	return id;
}

static inline int bind_to_gid(struct id id, union ibv_gid gid, uint16_t port)
{
	struct rdma_ucm_bind bind = { .id = id.handle, .addr_size = sizeof(struct ib_address) };
	struct ib_address own = {
		.family = AF_IB,
		.pkey = 0xffff,
		.gid = gid,
		.service_id = htobe64(RDMA_PS_TCP << 16 | port),
		.service_mask = ~0UL,
	};

	memcpy(&bind.addr, &own, sizeof(own));
	return COMMAND(id.file, BIND, bind, 0);
}

static inline struct id listening(struct id id)
{
	struct rdma_ucm_listen listen = { .id = id.handle };

	DONE(COMMAND(id.file, LISTEN, listen, 0));
	return id;
}

/* Returns the error, or 0 once the address has been resolved. */
static inline int resolve(struct id id, const char *host, uint16_t port)
{
	struct rdma_ucm_resolve_ip request = {
		.dst_addr = address(host, port),
		.id = id.handle,
		.timeout_ms = LONG_MS,
	};
	int error = COMMAND(id.file, RESOLVE_IP, request, 0);

	if (!error)
		EXPECT(id.file, ADDR_RESOLVED);
	return error;
}

static inline int ask_for_route(struct id id, uint32_t timeout_ms)
{
	struct rdma_ucm_resolve_route request = { id.handle, timeout_ms };

	return COMMAND(id.file, RESOLVE_ROUTE, request, 0);
}

static inline struct id routed(struct id id, const char *host, uint16_t port)
{
	DONE(resolve(id, host, port));
	DONE(ask_for_route(id, LONG_MS));
	EXPECT(id.file, ROUTE_RESOLVED);
	return id;
}

/* A QP's number must not come twice, or its first connection counts as stale. */
static inline struct rdma_ucm_conn_param new_terms(void)
{
	static uint32_t count;

	return (struct rdma_ucm_conn_param){ .qp_num = getpid() << 10 | count++, .valid = 1 };
}

static inline void ask_to_connect(struct id id, struct rdma_ucm_ece ece)
{
	struct rdma_ucm_connect request = {
		.conn_param = new_terms(),
		.id = id.handle,
		.ece = ece,
	};

	DONE(COMMAND(id.file, CONNECT, request, 0));
}

static inline void accept_request(struct id id, struct rdma_ucm_ece ece)
{
	struct rdma_ucm_accept request = {
		.uid = 1,
		.conn_param = new_terms(),
		.id = id.handle,
		.ece = ece,
	};

	DONE(COMMAND(id.file, ACCEPT, request, 0));
}

static inline void confirm(struct id id)
{
	struct rdma_ucm_accept request = { .id = id.handle };

	DONE(COMMAND(id.file, ACCEPT, request, 0));
}

static inline int query(struct id id, uint32_t option, void *reply, uint16_t len)
{
	struct rdma_ucm_query request = { (uintptr_t)reply, id.handle, option };

	return COMMAND(id.file, QUERY, request, len);
}

static inline struct id migrated(struct id id, int file)
{
	uint32_t reported;
	struct rdma_ucm_migrate_id request = { (uintptr_t)&reported, id.handle, id.file };

	DONE(COMMAND(file, MIGRATE_ID, request, sizeof(reported)));
	return (struct id){ file, id.handle };
}

static inline struct rdma_ucm_ud_param join(struct id id, const char *group)
{
	uint32_t handle;
	struct rdma_ucm_join_ip_mcast request = {
		.response = (uintptr_t)&handle,
		.addr = address(group, 0),
		.id = id.handle,
	};

	DONE(COMMAND(id.file, JOIN_IP_MCAST, request, sizeof(handle)));
	return EXPECT(id.file, MULTICAST_JOIN).param.ud;
}

#endif
