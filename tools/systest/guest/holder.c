// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Programs to which something is done from outside. Each prints a line when it
 * is ready for that.
 */

#include "windows.h"
#include <pthread.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

/* Prints its process ID and its QP's number, and waits to be killed. */
static void everything(void)
{
	struct ibv_cq *cq = new_cq(MADE(ibv_create_comp_channel(context)));
	struct ibv_qp *qp = new_qp(IBV_QPT_RC, cq, new_srq());

	connect_to(qp, qp->qp_num);
	leave_bound_window(qp);
	/* More than one part of a netlink dump has room for. */
	for (int i = 0; i < 500; i++)
		new_region(3 * PAGE);
	printf("%d %u\n", getpid(), qp->qp_num);
	pause();
}

/* Prints how many more domains it gets. */
static void greedy(void)
{
	int count = 0;

	while (ibv_alloc_pd(context))
		count++;
	EQUAL(errno, EAGAIN);
	printf("%d\n", count);
}

static void port_events(void)
{
	puts("ready");
	for (;;) {
		struct ibv_async_event event = next_event();

		printf("%s %d\n", ibv_event_type_str(event.event_type), event.element.port_num);
	}
}

static void *sleep_in_channel(void *channel)
{
	struct ibv_cq *cq;
	void *unused;

	HOLDS(ibv_get_cq_event(channel, &cq, &unused) && errno == EIO);
	return NULL;
}

/* Keeps the card busy until that is taken away. */
static void unbound(void)
{
	struct ibv_comp_channel *channel = MADE(ibv_create_comp_channel(context));
	struct ibv_qp *qp = new_loop(new_cq(channel));
	struct ibv_mr *mr = new_region(PAGE);
	struct ibv_cq *cq = qp->send_cq;
	struct ibv_async_event event;
	struct ibv_wc completion;
	pthread_t sleeper;
	bool is_due = true;
	long *doorbells;

	leave_bound_window(qp);
	doorbells = MADE(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, context->cmd_fd, 0));
	DONE(pthread_create(&sleeper, NULL, sleep_in_channel, channel));
	DONE(fcntl(context->async_fd, F_SETFL, O_NONBLOCK));
	puts("ready");
	while (ibv_get_async_event(context, &event) || event.event_type != IBV_EVENT_DEVICE_FATAL) {
		if (is_due)
			post(qp, IBV_WR_RDMA_WRITE, piece(mr, 8), (uintptr_t)mr->addr, mr->rkey);
		is_due = ibv_poll_cq(cq, 1, &completion) == 1;
	}
	DONE(pthread_join(sleeper, NULL));

	/* It goes on once the card is back, of which its old handles must reach nothing. */
	puts("fatal");
	getchar();
	__atomic_store_n(&doorbells[2], 7, __ATOMIC_SEQ_CST);
	EQUAL(__atomic_load_n(&doorbells[2], __ATOMIC_SEQ_CST), 7);
	DONE(ibv_req_notify_cq(cq, 0));
	REFUSED(ibv_alloc_pd(context), EIO);
	REFUSED(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, context->cmd_fd, 0), EINVAL);
	DONE(ibv_destroy_qp(qp));
	DONE(ibv_destroy_cq(cq));
	DONE(ibv_dereg_mr(mr));
	DONE(ibv_close_device(context));
}

static void *register_page(void *page)
{
	REFUSED(ibv_reg_mr(pd, page, PAGE, EVERY_RIGHT), ENODEV);
	return NULL;
}

/* Has a registration wait for a page until a line is read, by when the card must be gone. */
static void stuck(void)
{
	char *page = map_pages(PAGE, PROT_READ | PROT_WRITE);
	struct uffdio_register range = {
		.range = { (uintptr_t)page, PAGE },
		.mode = UFFDIO_REGISTER_MODE_MISSING,
	};
	int faults = syscall(SYS_userfaultfd, 0);
	struct uffd_msg fault;
	pthread_t thread;

	DONE(ioctl(faults, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }));
	DONE(ioctl(faults, UFFDIO_REGISTER, &range));
	DONE(pthread_create(&thread, NULL, register_page, page));
	EQUAL(read(faults, &fault, sizeof(fault)), sizeof(fault));
	puts("ready");
	getchar();
	close(faults);
	DONE(pthread_join(thread, NULL));
}

int main(int, char **argv)
{
	static const struct test_case cases[] = {
		{ "everything", everything },
		{ "greedy", greedy },
		{ "port-events", port_events },
		{ "unbound", unbound },
		{ "stuck", stuck },
	};

	return run_case(cases, COUNT(cases), argv);
}
