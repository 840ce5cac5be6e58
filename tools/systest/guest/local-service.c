// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Stands in for ibacm, and is no help. Its argument says in which way. It
 * prints a line when it listens, and one for each request.
 */

#include <endian.h>
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <infiniband/sa.h>
#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>

#define NO_SUCH_LID 0x1234

struct reply {
	struct nlmsghdr header;
	struct nlattr attribute;
	struct ibv_path_data data;
};

static int netlink;

/* A record that is whole and for the ports in question, but has LIDs that no port has. */
static struct reply stale_reply(struct nlmsghdr *request)
{
	char *next = NLMSG_DATA(request) + NLMSG_ALIGN(sizeof(struct rdma_ls_resolve_header));
	struct reply reply = {
		.header = { sizeof(reply), request->nlmsg_type, 0, request->nlmsg_seq, 0 },
		.attribute = { NLA_HDRLEN + sizeof(reply.data), LS_NLA_TYPE_PATH_RECORD },
		.data.flags = IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_OUTBOUND,
	};
	struct ibv_path_record *path = &reply.data.path;

	path->slid = htobe16(NO_SUCH_LID);
	path->dlid = htobe16(NO_SUCH_LID);
	path->pkey = 0xffff;
	path->mtu = IBV_MTU_2048;
	while (next < (char *)request + request->nlmsg_len) {
		struct nlattr *attribute = (struct nlattr *)next;

		if ((attribute->nla_type & RDMA_NLA_TYPE_MASK) == LS_NLA_TYPE_SGID)
			memcpy(&path->sgid, next + NLA_HDRLEN, sizeof(path->sgid));
		if ((attribute->nla_type & RDMA_NLA_TYPE_MASK) == LS_NLA_TYPE_DGID)
			memcpy(&path->dgid, next + NLA_HDRLEN, sizeof(path->dgid));
		next += NLA_ALIGN(attribute->nla_len);
	}
	return reply;
}

static void answer(struct nlmsghdr *request, const char *way)
{
	struct reply reply = stale_reply(request);

	if (!strcmp(way, "silent"))
		return;
	if (!strcmp(way, "failing")) {
		reply.header.nlmsg_flags = RDMA_NL_LS_F_ERR;
	} else if (!strcmp(way, "short")) {
		reply.header.nlmsg_len -= 32;
		reply.attribute.nla_len -= 32;
	} else if (strcmp(way, "stale")) {
		errx(2, "no such way: %s", way);
	}
	if (send(netlink, &reply, reply.header.nlmsg_len, 0) < 0)
		err(1, "send");
}

int main(int argc, char **argv)
{
	struct sockaddr_nl own = { AF_NETLINK, .nl_groups = 1 << (RDMA_NL_GROUP_LS - 1) };
	struct nlmsghdr request[64];

	if (argc != 2)
		errx(2, "usage: local-service silent|failing|short|stale");
	netlink = socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA);
	if (netlink < 0 || bind(netlink, (struct sockaddr *)&own, sizeof(own)))
		err(1, "bind");
	setlinebuf(stdout);
	puts("ready");
	while (recv(netlink, request, sizeof(request), 0) > 0) {
		struct rdma_ls_resolve_header *asked = NLMSG_DATA(request);

		if (request->nlmsg_type != RDMA_NL_GET_TYPE(RDMA_NL_LS, RDMA_NL_LS_OP_RESOLVE))
			errx(1, "a message of type %d", request->nlmsg_type);
		printf("%s/%d\n", asked->device_name, asked->port_num);
		answer(request, argv[1]);
	}
	err(1, "recv");
}
