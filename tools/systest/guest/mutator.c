// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * A library to preload. It notes what a program says to uverbs, rdma_cm, umad and
 * RDMA netlink. At some point it halts the program, and two threads say the same
 * again with mistakes, to the objects that exist by then. It prints to file 3 how
 * many calls they made, how many of those were well framed, and how many succeeded.
 *
 * MUTATOR holds a seed, and the LID of the port. With an odd seed uverbs seems to
 * have no ioctl, so that libibverbs writes its commands.
 */

#define _GNU_SOURCE
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <linux/netlink.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_mad.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#define REPORT_FILE 3
#define CALLS_PER_THREAD 2500
#define MAX_LEN 1024
#define MAX_NOTES 256
/* On average the program gets this far, unless it ends or waits first. */
#define USUAL_NOTES 32
#define PATIENCE_SECONDS 3
/* Where calls state their command and their lengths. Extended verbs have two more. */
#define HEADER_LEN 8
#define PROVIDER_LENGTHS 16
#define METHOD_SET 2
#define COUNT(array) (sizeof(array) / sizeof(*(array)))

enum kind { OTHER, COMMANDS, MADS };

struct call {
	int file;
	enum kind kind;
	/* Of an ioctl. A write has 0. */
	unsigned long request;
	size_t len;
	/* The verbs ioctl has its attributes behind its header, and their inputs behind those. */
	union {
		unsigned char bytes[MAX_LEN];
		struct ib_uverbs_ioctl_hdr verbs;
	};
};

static struct call notes[MAX_NOTES];
static unsigned int note_count, seed, own_lid;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_uint made, framed, succeeded;
static sem_t start;
static bool must_write;

static void halt(void)
{
	for (;;)
		syscall(SYS_pause);
}

static void finish(void)
{
	char report[48];
	int len = sprintf(report, "%u %u %u\n", made, framed, succeeded);

	syscall(SYS_write, REPORT_FILE, report, len);
	_exit(0);
}

/* The kernel writes replies all over the program's memory, and so over the threads' too. */
static void on_crash(int)
{
	if (gettid() == getpid())
		halt();
	finish();
}

static enum kind kind_of(int file)
{
	char path[32], target[64] = "";
	int domain = 0, protocol = 0;
	socklen_t len = sizeof(int);

	getsockopt(file, SOL_SOCKET, SO_DOMAIN, &domain, &len);
	getsockopt(file, SOL_SOCKET, SO_PROTOCOL, &protocol, &len);
	if (domain == AF_NETLINK && protocol == NETLINK_RDMA)
		return COMMANDS;
	sprintf(path, "/proc/self/fd/%d", file);
	if (readlink(path, target, sizeof(target) - 1) < 0 || !strstr(target, "/dev/infiniband/"))
		return OTHER;
	return strstr(target, "umad") ? MADS : COMMANDS;
}

static size_t header_len(const struct call *call)
{
	return call->request == RDMA_VERBS_IOCTL ? call->verbs.length : HEADER_LEN;
}

/* Copies to `call` the inputs that its attributes point at, and points those at the copies. */
static void gather_inputs(struct call *call)
{
	if (call->request != RDMA_VERBS_IOCTL)
		return;
	call->len = header_len(call);
	for (int i = 0; i < call->verbs.num_attrs; i++) {
		struct ib_uverbs_attr *attr = &call->verbs.attrs[i];

		if ((attr->attr_id != UVERBS_ATTR_CORE_IN && attr->attr_id != UVERBS_ATTR_UHW_IN) ||
		    attr->len <= sizeof(attr->data) || call->len + attr->len > MAX_LEN)
			continue;
		memcpy(call->bytes + call->len, (void *)(uintptr_t)attr->data, attr->len);
		attr->data = (uintptr_t)call->bytes + call->len;
		call->len += attr->len;
	}
}

static void put(struct call *call, size_t at, uint64_t value, size_t width)
{
	memcpy(call->bytes + at / width * width, &value, width);
}

static void mutate(struct call *call, size_t header, unsigned int *state)
{
	size_t at = rand_r(state) % (call->len ?: 1), width = 1 << rand_r(state) % 4;
	uint64_t power = 1ULL << rand_r(state) % (8 * width);

	/* A mistake in the header ends most calls at once. */
	if (at < header && call->len > header && rand_r(state) % 4)
		at = header + rand_r(state) % (call->len - header);

	switch (rand_r(state) % 16) {
	case 0:
		call->len = rand_r(state) % 2 ? at : (size_t)rand_r(state) % MAX_LEN;
		break;
	case 1 ... 4:
		/* Likely the handle of some object, living or dead. */
		put(call, at, rand_r(state) % 12, 4);
		break;
	case 5 ... 7:
		put(call, at, power - rand_r(state) % 2, width);
		break;
	case 8 ... 9:
		put(call, at, -power, width);
		break;
	case 10 ... 12:
		call->bytes[at] ^= 1 << rand_r(state) % 8;
		break;
	default:
		call->bytes[at] = rand_r(state);
	}
}

/* Whether it is sure to pass the first check of its length, as the original did. */
static bool is_framed_like(const struct call *call, const struct call *original)
{
	if (call->request == RDMA_VERBS_IOCTL)
		return !memcmp(&call->verbs, &original->verbs, sizeof(call->verbs));
	return call->len == original->len && !memcmp(call->bytes, original->bytes, HEADER_LEN) &&
	       !memcmp(call->bytes + PROVIDER_LENGTHS, original->bytes + PROVIDER_LENGTHS, 4);
}

/* Root may reconfigure the subnet, and talk to its manager. Neither is under test. */
static void keep_harmless(struct call *call)
{
	uint16_t lid = htobe16(own_lid);

	memcpy(call->bytes + offsetof(struct ib_user_mad_hdr, lid), &lid, sizeof(lid));
	if (call->bytes[sizeof(struct ib_user_mad_hdr) + 3] == METHOD_SET)
		call->bytes[sizeof(struct ib_user_mad_hdr) + 3] = 1;
}

static void *repeat_badly(void *own_seed)
{
	unsigned int state = (uintptr_t)own_seed;
	struct call call;
	char reply[8192];
	long result;

	for (int i = 0; i < CALLS_PER_THREAD; i++) {
		/* The latest calls are those that suit the objects best. */
		unsigned int span = rand_r(&state) % 2 && note_count > 4 ? 4 : note_count;
		const struct call *original = &notes[note_count - 1 - rand_r(&state) % span];
		bool is_framed;

		call = *original;
		gather_inputs(&call);
		for (int edits = 1 + rand_r(&state) % 2; edits > 0; edits--)
			mutate(&call, header_len(original), &state);
		is_framed = is_framed_like(&call, original);
		if (call.request) {
			result = syscall(SYS_ioctl, call.file, call.request, call.bytes);
		} else {
			if (call.kind == MADS)
				keep_harmless(&call);
			result = syscall(SYS_write, call.file, call.bytes, call.len);
		}
		made++;
		framed += is_framed;
		succeeded += result >= 0;
		if (rand_r(&state) % 2)
			syscall(SYS_read, call.file, reply, rand_r(&state) % sizeof(reply));
	}
	/* The other thread is probably still at work. */
	syscall(SYS_close_range, REPORT_FILE + 1, ~0U, 0);
	return NULL;
}

static void *conduct(void *)
{
	struct timespec deadline;
	pthread_t other;
	int seen = -1;

	while (seen != (int)note_count || !note_count) {
		seen = note_count;
		deadline = (struct timespec){ .tv_sec = time(NULL) + PATIENCE_SECONDS };
		if (!sem_timedwait(&start, &deadline))
			break;
	}
	pthread_mutex_lock(&lock);
	for (unsigned int i = 0; i < note_count; i++)
		fcntl(notes[i].file, F_SETFL, O_NONBLOCK);
	pthread_create(&other, NULL, repeat_badly, (void *)(uintptr_t)~seed);
	repeat_badly((void *)(uintptr_t)seed);
	pthread_join(other, NULL);
	finish();
	return NULL;
}

static void note(int file, unsigned long request, const void *bytes, size_t len)
{
	enum kind kind = kind_of(file);
	struct call *call;
	pthread_t conductor;
	bool is_last;

	if (kind == OTHER || len > MAX_LEN)
		return;
	pthread_mutex_lock(&lock);
	call = &notes[note_count];
	*call = (struct call){ dup(file), kind, request, len, {} };
	memcpy(call->bytes, bytes ?: "", bytes ? len : 0);
	gather_inputs(call);
	if (note_count++ == 0) {
		signal(SIGSEGV, on_crash);
		signal(SIGBUS, on_crash);
		signal(SIGABRT, on_crash);
		pthread_create(&conductor, NULL, conduct, NULL);
	}
	is_last = note_count == MAX_NOTES || (note_count > 2 && rand_r(&seed) % USUAL_NOTES == 0);
	pthread_mutex_unlock(&lock);
	if (is_last) {
		sem_post(&start);
		halt();
	}
}

__attribute__((constructor)) static void begin(void)
{
	char *settings = getenv("MUTATOR");

	seed = strtoul(settings, &settings, 10);
	must_write = seed % 2;
	own_lid = strtoul(settings, NULL, 10);
	sem_init(&start, 0, 0);
}

__attribute__((destructor)) static void end(void)
{
	if (note_count) {
		sem_post(&start);
		halt();
	}
}

ssize_t write(int file, const void *bytes, size_t len)
{
	note(file, 0, bytes, len);
	return syscall(SYS_write, file, bytes, len);
}

ssize_t sendto(int file, const void *bytes, size_t len, int flags, __CONST_SOCKADDR_ARG to,
	       socklen_t to_len)
{
	note(file, 0, bytes, len);
	return syscall(SYS_sendto, file, bytes, len, flags, to.__sockaddr__, to_len);
}

int ioctl(int file, unsigned long request, ...)
{
	struct ib_uverbs_ioctl_hdr *argument;
	va_list arguments;

	va_start(arguments, request);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	if (request != RDMA_VERBS_IOCTL) {
		if (kind_of(file) == MADS)
			note(file, request, argument, _IOC_SIZE(request));
	} else if (must_write) {
		errno = ENOTTY;
		return -1;
	} else if (argument->object_id == UVERBS_OBJECT_DEVICE) {
		/* The methods of the other objects come again as commands. */
		note(file, request, argument, argument->length);
	}
	return syscall(SYS_ioctl, file, request, argument);
}
