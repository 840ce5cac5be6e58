// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Gives requests from the wire somewhere to go: it listens where rping and udaddy
 * do, and has agents that take RMPP. It accepts or rejects by turns, and forgets.
 */

#include "cases.h"
#include <poll.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <rdma/ib_user_mad.h>
#include <rdma/rdma_user_cm.h>

#define CM_PORT 7174
#define SA_CLASS 3
#define CONNECT_REQUEST 4
#define KEPT 64

static int cm;

static int command(uint32_t name, const void *request, uint16_t len, uint16_t reply_len)
{
	struct {
		struct rdma_ucm_cmd_hdr header;
		char body[512];
	} message = { .header = { name, len, reply_len } };

	memcpy(message.body, request, len);
	return write(cm, &message, sizeof(message.header) + len) < 0 ? errno : 0;
}

#define COMMAND(name, request, reply_len) \
	command(RDMA_USER_CM_CMD_##name, &(request), sizeof(request), reply_len)

static void listen_in(uint16_t space, uint8_t qp_type)
{
	struct rdma_ucm_bind_ip bind = { .addr = { AF_INET, htons(CM_PORT) } };
	struct rdma_ucm_listen listen = { .backlog = KEPT };
	struct rdma_ucm_create_id create = {
		.response = (uintptr_t)&listen.id,
		.ps = space,
		.qp_type = qp_type,
	};

	DONE(COMMAND(CREATE_ID, create, sizeof(listen.id)));
	bind.id = listen.id;
	DONE(COMMAND(BIND_IP, bind, 0));
	DONE(COMMAND(LISTEN, listen, 0));
}

/* Any of these commands may fail, since the peer may have changed its mind. */
static void take_event(void)
{
	static struct rdma_ucm_destroy_id kept[KEPT];
	static struct rdma_ucm_destroy_id_resp destroyed;
	static unsigned int count;
	struct rdma_ucm_event_resp event;
	struct rdma_ucm_get_event get = { (uintptr_t)&event };
	struct rdma_ucm_accept accept = { .conn_param = { .valid = 1, .qp_num = 0xabcde } };
	struct rdma_ucm_reject reject = {};
	struct rdma_ucm_destroy_id *oldest = &kept[count % KEPT];

	if (COMMAND(GET_EVENT, get, sizeof(event)) || event.event != CONNECT_REQUEST)
		return;
	accept.id = event.id;
	reject.id = event.id;
	if (count++ % 2)
		COMMAND(ACCEPT, accept, 0);
	else
		COMMAND(REJECT, reject, 0);
	if (oldest->response)
		COMMAND(DESTROY_ID, *oldest, sizeof(destroyed));
	*oldest = (struct rdma_ucm_destroy_id){ .response = (uintptr_t)&destroyed, .id = event.id };
}

static int open_agent(void)
{
	int file = open("/dev/infiniband/umad0", O_RDWR | O_NONBLOCK);
	struct ib_user_mad_reg_req agent = {
		.qpn = 1,
		.mgmt_class = SA_CLASS,
		.mgmt_class_version = 2,
		.rmpp_version = 1,
	};

	memset(agent.method_mask, 0xff, sizeof(agent.method_mask));
	DONE(ioctl(file, IB_USER_MAD_ENABLE_PKEY));
	DONE(ioctl(file, IB_USER_MAD_REGISTER_AGENT, &agent));
	return file;
}

int main(void)
{
	static char message[1 << 20];
	struct pollfd files[2] = { { open_agent(), POLLIN, 0 }, { 0, POLLIN, 0 } };

	cm = open("/dev/infiniband/rdma_cm", O_RDWR | O_NONBLOCK);
	files[1].fd = cm;
	listen_in(RDMA_PS_TCP, IBV_QPT_RC);
	listen_in(RDMA_PS_UDP, IBV_QPT_UD);
	while (poll(files, COUNT(files), -1) > 0) {
		if (files[0].revents && read(files[0].fd, message, sizeof(message)) < 0)
			err(1, "read");
		if (files[1].revents)
			take_event();
	}
	err(1, "poll");
}
