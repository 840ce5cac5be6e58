// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Makes connections with rdma_cm, each with an RC QP at either end.
 *
 * "connect" accepts them until its input ends. "connect ADDRESS" takes orders:
 * "connect" ends each connection before the next, and "connections" keeps them
 * until "release".
 */

#include "orders.h"
#include <poll.h>
#include <string.h>
#include <unistd.h>
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#define PORT 47002
#define TIMEOUT_MS 60000

static struct rdma_event_channel *channel;
static struct sockaddr_in server = { .sin_family = AF_INET };
static struct rdma_conn_param param = { .retry_count = 7 };

static struct rdma_cm_id *kept[MAX_KEPT];
static int kept_count;

static void must(int status, const char *what)
{
	if (status)
		err(1, "cannot %s", what);
}

static enum rdma_cm_event_type next_event(struct rdma_cm_id **id)
{
	enum rdma_cm_event_type type;
	struct rdma_cm_event *event;

	must(rdma_get_cm_event(channel, &event), "get an event");
	type = event->event;
	*id = event->id;
	rdma_ack_cm_event(event);
	return type;
}

static void await(enum rdma_cm_event_type expected)
{
	struct rdma_cm_id *id;
	enum rdma_cm_event_type type = next_event(&id);

	if (type != expected)
		errx(1, "%s instead of %s", rdma_event_str(type), rdma_event_str(expected));
}

static void give_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr;
	static struct ibv_cq *cq;

	if (!cq)
		cq = made(ibv_create_cq(id->verbs, 256, NULL, NULL, 0), "a CQ");
	attr = rc_qp_attr(cq, 1);
	must(rdma_create_qp(id, NULL, &attr), "create a QP");
}

static void destroy(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	must(rdma_destroy_id(id), "free an identifier");
}

static struct rdma_cm_id *new_connection(void)
{
	struct rdma_cm_id *id;

	must(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP), "create an identifier");
	must(rdma_resolve_addr(id, NULL, (struct sockaddr *)&server, TIMEOUT_MS), "resolve");
	await(RDMA_CM_EVENT_ADDR_RESOLVED);
	must(rdma_resolve_route(id, TIMEOUT_MS), "ask for a path");
	await(RDMA_CM_EVENT_ROUTE_RESOLVED);
	give_qp(id);
	must(rdma_connect(id, &param), "connect");
	await(RDMA_CM_EVENT_ESTABLISHED);
	return id;
}

static void end_connection(struct rdma_cm_id *id)
{
	must(rdma_disconnect(id), "disconnect");
	await(RDMA_CM_EVENT_DISCONNECTED);
	destroy(id);
}

static void step(const char *kind, int number)
{
	if (!strcmp(kind, "connect"))
		end_connection(new_connection());
	else if (!strcmp(kind, "connections") && kept_count < MAX_KEPT)
		kept[kept_count++] = new_connection();
	else if (!strcmp(kind, "release") && kept_count)
		end_connection(kept[--kept_count]);
	else
		errx(1, "cannot do \"%s %d\"", kind, number);
}

static void serve(void)
{
	struct pollfd files[] = { { STDIN_FILENO, POLLIN, 0 }, { channel->fd, POLLIN, 0 } };
	struct rdma_cm_id *id;

	must(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP), "create an identifier");
	must(rdma_bind_addr(id, (struct sockaddr *)&server), "bind");
	must(rdma_listen(id, 64), "listen");
	puts("ready");
	fflush(stdout);
	while (poll(files, 2, -1) > 0 && !files[0].revents) {
		enum rdma_cm_event_type type = next_event(&id);

		if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
			give_qp(id);
			must(rdma_accept(id, &param), "accept");
		} else if (type == RDMA_CM_EVENT_DISCONNECTED) {
			must(rdma_disconnect(id), "disconnect");
			destroy(id);
		} else if (type != RDMA_CM_EVENT_ESTABLISHED) {
			errx(1, "%s", rdma_event_str(type));
		}
	}
}

int main(int argc, char **argv)
{
	channel = made(rdma_create_event_channel(), "a channel");
	server.sin_port = htons(PORT);
	if (argc == 1)
		serve();
	else if (inet_pton(AF_INET, argv[1], &server.sin_addr) == 1)
		obey(step);
	else
		errx(1, "%s is no IPv4 address", argv[1]);
	return 0;
}
