// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * What programs do with rdma_cm's identifiers. OWN and PEER in the environment
 * are the addresses of the two ends. A case that says something and then waits
 * is one half of a test.
 */

#include "ucma.h"
#include <poll.h>
#include <sched.h>
#include <time.h>
#include <sys/ioctl.h>
#include <rdma/ib_user_mad.h>

#define CM_PORT 7300
#define CONSUMER 28
#define NO_ECE ((struct rdma_ucm_ece){})

static const char *own, *peer;

static union ibv_gid own_gid(void)
{
	union ibv_gid gid;

	DONE(ibv_query_gid(context, PORT, 0, &gid));
	return gid;
}

/* Accepts each request, with one more than each of its vendor's numbers. */
static void accept_all(struct id listener)
{
	puts("listening");
	for (;;) {
		struct rdma_ucm_event_resp event = take_event(listener.file);
		struct rdma_ucm_ece ece = { event.ece.vendor_id + 1, event.ece.attr_mod + 1 };

		if (event.event == CONNECT_REQUEST) {
			puts("request");
			accept_request((struct id){ listener.file, event.id }, ece);
		} else if (event.event == ADDR_CHANGE) {
			puts("moved");
		}
	}
}

static void serve(void)
{
	accept_all(listening(bound(open_channel(), RDMA_PS_TCP, own, CM_PORT)));
}

/* Listens for any address of any family, and refuses. */
static void squat(void)
{
	struct id id = new_id(open_channel(), RDMA_PS_TCP);

	DONE(bind_to_gid(id, (union ibv_gid){}, CM_PORT));
	listening(id);
	puts("listening");
	for (;;)
		destroy((struct id){ id.file, EXPECT(id.file, CONNECT_REQUEST).id });
}

static void call(void)
{
	struct id id = routed(bound(open_channel(), RDMA_PS_TCP, own, 0), peer, CM_PORT);
	struct rdma_ucm_event_resp event;

	ask_to_connect(id, (struct rdma_ucm_ece){ 0x123456, 0x89abcdef });
	event = take_event(id.file);
	if (event.event == REJECTED) {
		puts("rejected");
		return;
	}
	EQUAL(event.event, CONNECT_RESPONSE);
	EQUAL(event.ece.vendor_id, 0x123457);
	EQUAL(event.ece.attr_mod, 0x89abcdf0);
	confirm(id);
	puts("connected");
}

static void behind_gateway(void)
{
	EQUAL(resolve(new_id(open_channel(), RDMA_PS_TCP), peer, CM_PORT), EADDRNOTAVAIL);
}

static void bind_from_outside(void)
{
	union ibv_gid gid = own_gid();

	DONE(unshare(CLONE_NEWNET));
	puts(strerror(bind_to_gid(new_id(open_channel(), RDMA_PS_TCP), gid, CM_PORT)));
}

/* There are ten local ports. The C stack passes over the one that it has given last. */
static void shared_ports(void)
{
	int file = open_channel(), alike = 0, error;

	for (int i = 1; i <= 30; i++)
		DONE(resolve(new_id(file, RDMA_PS_TCP), peer, CM_PORT + i));
	while (!(error = resolve(new_id(file, RDMA_PS_TCP), peer, CM_PORT)))
		HOLDS(++alike <= 10);
	EQUAL(error, EADDRNOTAVAIL);
	HOLDS(alike >= 9);
}

/* The subnet manager is paused until the first line. */
static void slow_route(void)
{
	int file = open_channel();
	struct id patient = new_id(file, RDMA_PS_TCP), hasty = new_id(file, RDMA_PS_TCP);
	struct rdma_ucm_event_resp event;

	DONE(resolve(patient, own, CM_PORT));
	DONE(resolve(hasty, own, CM_PORT));
	EQUAL(ask_for_route(patient, 0), EINVAL);
	DONE(ask_for_route(patient, LONG_MS));
	DONE(ask_for_route(hasty, 4000));
	event = EXPECT(file, ROUTE_ERROR);
	EQUAL(event.id, hasty.handle);
	EQUAL((int)event.status, -ETIMEDOUT);
	puts("one has given up");
	EXPECT(file, ROUTE_RESOLVED);
}

static void named_group(void)
{
	int file = open_channel();
	struct id founder = bound(file, RDMA_PS_UDP, own, 0);
	struct rdma_ucm_ud_param first = join(founder, "0.0.0.0");
	char name[INET6_ADDRSTRLEN];

	MADE((void *)inet_ntop(AF_INET6, first.ah_attr.grh.dgid, name, sizeof(name)));
	HOLDS(strstr(name, ":a01b:"));
	EQUAL(join(bound(file, RDMA_PS_UDP, own, 0), name).ah_attr.dlid, first.ah_attr.dlid);
	HOLDS(join(founder, "0.0.0.0").ah_attr.dlid != first.ah_attr.dlid);
}

static void lose_group(void)
{
	struct id id = bound(open_channel(), RDMA_PS_UDP, own, 0);

	join(id, "239.1.2.9");
	puts("joined");
	EQUAL((int)EXPECT(id.file, MULTICAST_ERROR).status, -ENETRESET);
}

static int write_event(struct id id, uint32_t type, uint64_t argument)
{
	struct {
		uint32_t id, reserved, type, status;
		uint64_t argument;
		char rest[296];
	} request = { .id = id.handle, .type = type, .status = 7, .argument = argument };

	return command(id.file, CMD_WRITE_CM_EVENT, &request, sizeof(request), 0);
}

static uint64_t written_event(int file)
{
	struct rdma_ucm_event_resp event = EXPECT(file, USER);
	uint64_t argument;

	EQUAL(event.status, 7);
	memcpy(&argument, &event.param, sizeof(argument));
	return argument;
}

static void unread_events(void)
{
	int here = open_channel(), there = open_channel();
	struct id mover = new_id(here, RDMA_PS_TCP), stayer = new_id(here, RDMA_PS_TCP);
	struct id native = new_id(there, RDMA_PS_TCP);
	struct pollfd files[] = { { here, POLLIN, 0 }, { there, POLLIN, 0 } };

	EQUAL(write_event(mover, ESTABLISHED, 0), EINVAL);
	DONE(write_event(mover, USER, 1UL << 40));
	DONE(write_event(stayer, USER, 2));
	DONE(write_event(mover, USER, 3));
	DONE(write_event(stayer, USER, 4));
	DONE(write_event(native, USER, 5));
	mover = migrated(mover, there);
	EQUAL(written_event(there), 5);
	EQUAL(written_event(there), 1UL << 40);
	EQUAL(written_event(here), 2);
	EQUAL(destroy(mover), 1);
	EQUAL(destroy(stayer), 1);
	EQUAL(poll(files, COUNT(files), 0), 0);
}

static void moved_listener(void)
{
	struct id listener = listening(bound(open_channel(), RDMA_PS_TCP, own, CM_PORT));
	struct id client = routed(new_id(open_channel(), RDMA_PS_TCP), own, CM_PORT);
	struct pollfd request = { listener.file, POLLIN, 0 };
	int file = open_channel();

	ask_to_connect(client, NO_ECE);
	EQUAL(poll(&request, 1, -1), 1);
	migrated(listener, file);
	accept_request((struct id){ file, EXPECT(file, CONNECT_REQUEST).id }, NO_ECE);
	EXPECT(client.file, CONNECT_RESPONSE);
	confirm(client);
	EXPECT(file, ESTABLISHED);
}

/* net.rdma_ucm.max_backlog is 2. The request that finds no room comes again, and finds nobody. */
static void backlog(void)
{
	struct id listener = listening(bound(open_channel(), RDMA_PS_TCP, own, CM_PORT));
	struct id marker = listening(bound(open_channel(), RDMA_PS_TCP, own, CM_PORT + 1));
	int file = open_channel(), held = 0;
	struct id clients[4];

	for (int i = 0; i < 4; i++)
		clients[i] = routed(new_id(file, RDMA_PS_TCP), own, CM_PORT + (i == 3));
	for (int i = 0; i < 4; i++)
		ask_to_connect(clients[i], NO_ECE);
	EXPECT(marker.file, CONNECT_REQUEST);
	destroy(listener);
	for (int i = 0; i < 3; i++)
		held += EXPECT(file, REJECTED).status == CONSUMER;
	EQUAL(held, 2);
}

static long now_ms(void)
{
	struct timespec now;

	DONE(clock_gettime(CLOCK_MONOTONIC, &now));
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Nobody answers, so the last request leaves only after two turns of 128, of a second each. */
static void burst(void)
{
	struct id listener = listening(bound(open_channel(), RDMA_PS_TCP, own, CM_PORT));
	struct id first = routed(new_id(open_channel(), RDMA_PS_TCP), own, CM_PORT);
	struct id clients[2 * 128 + 1];
	struct {
		uint64_t count;
		struct ib_path_rec_data path;
	} found;
	long start;

	DONE(query(first, RDMA_USER_CM_QUERY_PATH, &found, sizeof(found)));
	for (size_t i = 0; i < COUNT(clients); i++) {
		clients[i] = new_id(first.file, RDMA_PS_TCP);
		DONE(resolve(clients[i], own, CM_PORT));
	}
	start = now_ms();
	for (size_t i = 0; i < COUNT(clients); i++) {
		struct rdma_ucm_set_option path = {
			.optval = (uintptr_t)&found.path,
			.id = clients[i].handle,
			.level = RDMA_OPTION_IB,
			.optname = RDMA_OPTION_IB_PATH,
			.optlen = sizeof(found.path),
		};

		/* A path that is given serves at once. */
		DONE(COMMAND(first.file, SET_OPTION, path, 0));
		ask_to_connect(clients[i], NO_ECE);
	}
	for (size_t i = 0; i < COUNT(clients); i++)
		EXPECT(listener.file, CONNECT_REQUEST);
	HOLDS(now_ms() - start >= 1900);
}

struct service_record {
	uint64_t id;
	union ibv_gid gid;
	uint16_t pkey, reserved;
	uint32_t lease;
	uint8_t key[16];
	char name[64];
	uint8_t data[64];
};

/* Sets or deletes a record of the subnet administrator's. */
static void administer(uint8_t method, const struct service_record *record)
{
	struct ib_user_mad_reg_req agent = { .qpn = 1 };
	int file = open("/dev/infiniband/umad0", O_RDWR);
	struct ibv_port_attr port;
	struct {
		struct ib_user_mad_hdr to;
		uint8_t mad[256];
	} message = {
		.to = { .timeout_ms = LONG_MS, .qpn = htonl(1), .qkey = htonl(0x80010000) },
		/* ServiceRecord, by its id, GID, P_Key, lease and name. */
		.mad = { 1, 3, 2, method, [15] = method, [17] = 0x31, [55] = 0x57 },
	};

	DONE(ibv_query_port(context, PORT, &port));
	DONE(ioctl(file, IB_USER_MAD_ENABLE_PKEY));
	DONE(ioctl(file, IB_USER_MAD_REGISTER_AGENT, &agent));
	message.to.id = agent.id;
	message.to.lid = htons(port.sm_lid);
	memcpy(&message.mad[56], record, sizeof(*record));
	EQUAL(write(file, &message, sizeof(message)), sizeof(message));
	HOLDS(read(file, &message, sizeof(message)) > 0);
	EQUAL(message.to.status | message.mad[4] | message.mad[5], 0);
	DONE(close(file));
}

static void seek_service(struct id id, const char *name)
{
	struct {
		uint32_t id, reserved;
		uint64_t service_id;
		char name[64];
		uint32_t flags, padding;
	} request = { .id = id.handle, .flags = 2 };

	memcpy(request.name, name, strlen(name));
	DONE(command(id.file, CMD_RESOLVE_IB_SERVICE, &request, sizeof(request), 0));
}

static void service_by_name(void)
{
	struct id server = new_id(open_channel(), RDMA_PS_TCP);
	struct id client = new_id(open_channel(), RDMA_PS_TCP);
	struct service_record record = {
		.id = htobe64(RDMA_PS_TCP << 16 | CM_PORT),
		.gid = own_gid(),
		.pkey = 0xffff,
		.lease = ~0U,
		.name = "kiosk",
	};
	struct {
		uint32_t count, reserved;
		struct service_record records[2];
	} found;

	DONE(bind_to_gid(server, record.gid, CM_PORT));
	DONE(bind_to_gid(client, record.gid, CM_PORT + 1));
	listening(server);
	seek_service(client, record.name);
	EQUAL((int)EXPECT(client.file, ADDRINFO_ERROR).status, -ENODATA);
	EQUAL(query(client, QUERY_IB_SERVICE, &found, sizeof(found)), ENODATA);

	administer(0x02, &record);
	seek_service(client, record.name);
	EXPECT(client.file, ADDRINFO_RESOLVED);
	administer(0x15, &record);
	DONE(query(client, QUERY_IB_SERVICE, &found, sizeof(found)));
	EQUAL(found.count, 1);
	EQUAL(found.records[0].id, record.id);
	DONE(strcmp(found.records[0].name, record.name));

	DONE(ask_for_route(client, LONG_MS));
	EXPECT(client.file, ROUTE_RESOLVED);
	ask_to_connect(client, NO_ECE);
	EXPECT(server.file, CONNECT_REQUEST);
}

static const struct test_case cases[] = {
	{ "serve", serve },
	{ "squat", squat },
	{ "call", call },
	{ "behind-gateway", behind_gateway },
	{ "bind-from-outside", bind_from_outside },
	{ "shared-ports", shared_ports },
	{ "slow-route", slow_route },
	{ "named-group", named_group },
	{ "lose-group", lose_group },
	{ "unread-events", unread_events },
	{ "moved-listener", moved_listener },
	{ "backlog", backlog },
	{ "burst", burst },
	{ "service-by-name", service_by_name },
};

int main(int argc, char **argv)
{
	own = getenv("OWN");
	peer = getenv("PEER");
	if (argc != 2 || !own || !peer)
		errx(2, "usage: OWN=ADDRESS PEER=ADDRESS identifiers CASE");
	return run_case(cases, COUNT(cases), argv);
}
