// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * many-groups COUNT: sends a datagram through ib0 to each of so many groups.
 * Each has a socket of its own, so that no send buffer holds the sender up.
 */

#include <arpa/inet.h>
#include <err.h>
#include <net/if.h>
#include <stdlib.h>
#include <unistd.h>

#define FIRST_GROUP 0xef400000 /* 239.64.0.0 */

int main(int argc, char **argv)
{
	struct ip_mreqn through = { .imr_ifindex = if_nametoindex("ib0") };
	struct sockaddr_in to = { .sin_family = AF_INET, .sin_port = htons(9) };

	if (argc != 2 || !through.imr_ifindex)
		errx(2, "needs a count, and ib0");

	for (int i = 0; i < atoi(argv[1]); i++) {
		int fd = socket(AF_INET, SOCK_DGRAM, 0);

		to.sin_addr.s_addr = htonl(FIRST_GROUP + i);
		if (setsockopt(fd, IPPROTO_IP, IP_MULTICAST_IF, &through, sizeof(through)) ||
		    sendto(fd, "", 1, 0, (struct sockaddr *)&to, sizeof(to)) < 0)
			err(1, "group %d", i);
		close(fd);
	}
	return 0;
}
