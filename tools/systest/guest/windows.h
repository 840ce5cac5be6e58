/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* Binding memory windows. */

#ifndef WINDOWS_H
#define WINDOWS_H

#include "cases.h"

#define WINDOW_RIGHTS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)

/* A region that peers can reach only through windows. */
static inline struct ibv_mr *new_bindable(size_t len)
{
	return MADE(ibv_reg_mr(pd, map_pages(len, PROT_READ | PROT_WRITE), len,
			       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND));
}

static inline enum ibv_wc_status bind_type_1(struct ibv_qp *qp, struct ibv_mw *window,
					     struct ibv_mr *mr, size_t offset, size_t len)
{
	struct ibv_mw_bind request = {
		.send_flags = IBV_SEND_SIGNALED,
		.bind_info = { mr, (uintptr_t)mr->addr + offset, len, WINDOW_RIGHTS },
	};

	DONE(ibv_bind_mw(qp, window, &request));
	return outcome(qp->send_cq);
}

/* Leaves a window bound to a region that is younger than it, if the card has windows. */
static inline void leave_bound_window(struct ibv_qp *qp)
{
	struct ibv_device_attr attr;
	struct ibv_mw *window;

	DONE(ibv_query_device(context, &attr));
	if (!(attr.device_cap_flags & IBV_DEVICE_MEM_WINDOW))
		return;
	window = MADE(ibv_alloc_mw(pd, IBV_MW_TYPE_1));
	EQUAL(bind_type_1(qp, window, new_bindable(PAGE), 0, PAGE), IBV_WC_SUCCESS);
}

#endif
