// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * mprotect must not rebuild a doorbell page's entry, which outside x86 would
 * make it cacheable. What shows here is that the next doorbell faults.
 */

#include "cases.h"
#include <sys/resource.h>

static long faults_of_arming(struct ibv_cq *cq)
{
	struct rusage before, after;

	DONE(getrusage(RUSAGE_SELF, &before));
	DONE(ibv_req_notify_cq(cq, 0));
	DONE(getrusage(RUSAGE_SELF, &after));
	return after.ru_minflt - before.ru_minflt;
}

/* Returns how many pages of the card there are. */
static int protect_card(int protection)
{
	FILE *maps = MADE(fopen("/proc/self/maps", "r"));
	char line[256];
	int count = 0;

	while (fgets(line, sizeof(line), maps)) {
		if (!strstr(line, "/dev/infiniband/uverbs"))
			continue;
		DONE(mprotect((void *)strtoul(line, NULL, 16), PAGE, protection));
		count++;
	}
	fclose(maps);
	return count;
}

int main(void)
{
	struct ibv_cq *cq;

	context = open_card();
	cq = MADE(ibv_create_cq(context, 1, NULL, NULL, 0));
	faults_of_arming(cq);
	EQUAL(faults_of_arming(cq), 0);

	HOLDS(protect_card(PROT_READ) > 0);
	HOLDS(protect_card(PROT_READ | PROT_WRITE) > 0);
	EQUAL(faults_of_arming(cq), 1);
	EQUAL(faults_of_arming(cq), 0);
}
