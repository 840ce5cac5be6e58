// SPDX-License-Identifier: MIT OR Apache-2.0
/* Memory windows: what a peer reaches through one, and what it keeps in use. */

#include "windows.h"

/* Has `qp` write `len` bytes, and returns how that went. */
static enum ibv_wc_status write_from(struct ibv_qp *qp, char *to, uint32_t len, uint32_t key)
{
	struct ibv_mr *source = new_region(len);

	memset(source->addr, 7, len);
	post(qp, IBV_WR_RDMA_WRITE, piece(source, len), (uintptr_t)to, key);
	return outcome(qp->send_cq);
}

static enum ibv_wc_status write_anew(char *to, uint32_t len, uint32_t key)
{
	return write_from(new_loop(new_cq(NULL)), to, len, key);
}

static void type_1(void)
{
	struct ibv_mw *window = MADE(ibv_alloc_mw(pd, IBV_MW_TYPE_1));
	struct ibv_qp *qp = new_loop(new_cq(NULL));
	struct ibv_mr *mr = new_bindable(3 * PAGE);
	char *memory = mr->addr;
	uint32_t first;

	EQUAL(bind_type_1(qp, window, mr, PAGE, PAGE), IBV_WC_SUCCESS);
	first = window->rkey;
	EQUAL(write_anew(memory + PAGE, PAGE, first), IBV_WC_SUCCESS);
	EQUAL(write_anew(memory + 2 * PAGE - 1, 2, first), IBV_WC_REM_ACCESS_ERR);
	EQUAL(write_anew(memory, 1, mr->rkey), IBV_WC_REM_ACCESS_ERR);

	EQUAL(bind_type_1(qp, window, mr, 0, 1), IBV_WC_SUCCESS);
	EQUAL(write_anew(memory, 1, first), IBV_WC_REM_ACCESS_ERR);
	HOLDS(!memory[0] && memory[PAGE] == 7 && !memory[2 * PAGE]);

	/* A region that has not allowed it gets no window. */
	EQUAL(bind_type_1(qp, window, new_region(PAGE), 0, 1), IBV_WC_MW_BIND_ERR);
}

static void type_2(void)
{
	struct ibv_mw *window = MADE(ibv_alloc_mw(pd, IBV_MW_TYPE_2));
	struct ibv_qp *owner = new_qp(IBV_QPT_RC, new_cq(NULL), NULL);
	struct ibv_qp *peer = new_qp(IBV_QPT_RC, new_cq(NULL), NULL);
	struct ibv_mr *mr = new_bindable(PAGE);
	uint32_t key = ibv_inc_rkey(window->rkey);
	struct ibv_send_wr *bad, request = {
		.opcode = IBV_WR_BIND_MW,
		.send_flags = IBV_SEND_SIGNALED,
		.bind_mw = { window, key, { mr, (uintptr_t)mr->addr, PAGE, WINDOW_RIGHTS } },
	};

	connect_to(owner, peer->qp_num);
	connect_to(peer, owner->qp_num);
	DONE(ibv_post_send(owner, &request, &bad));
	EQUAL(outcome(owner->send_cq), IBV_WC_SUCCESS);
	EQUAL(write_from(peer, mr->addr, PAGE, key), IBV_WC_SUCCESS);
	EQUAL(write_anew(mr->addr, 1, key), IBV_WC_REM_ACCESS_ERR);

	request.opcode = IBV_WR_LOCAL_INV;
	request.invalidate_rkey = key;
	DONE(ibv_post_send(owner, &request, &bad));
	EQUAL(outcome(owner->send_cq), IBV_WC_SUCCESS);
	EQUAL(write_from(peer, mr->addr, 1, key), IBV_WC_REM_ACCESS_ERR);
	DONE(ibv_dereg_mr(mr));
}

/* The card refuses to give a bound region up, which must not count as its failure. */
static void in_use(void)
{
	struct ibv_pd *other = MADE(ibv_alloc_pd(context));
	struct ibv_mw *window = MADE(ibv_alloc_mw(other, IBV_MW_TYPE_1));
	struct ibv_mr *mr = new_bindable(PAGE);

	EQUAL(ibv_dealloc_pd(other), EBUSY);
	DONE(ibv_dealloc_mw(window));
	DONE(ibv_dealloc_pd(other));
	REFUSED(ibv_alloc_mw(pd, 3), EINVAL);

	window = MADE(ibv_alloc_mw(pd, IBV_MW_TYPE_1));
	EQUAL(bind_type_1(new_loop(new_cq(NULL)), window, mr, 0, PAGE), IBV_WC_SUCCESS);
	EQUAL(ibv_dereg_mr(mr), EBUSY);
	EQUAL(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, EVERY_RIGHT),
	      IBV_REREG_MR_ERR_CMD);
	EQUAL(errno, EBUSY);
	EQUAL(write_anew(mr->addr, PAGE, window->rkey), IBV_WC_SUCCESS);
	DONE(ibv_dealloc_mw(window));
	DONE(ibv_dereg_mr(mr));
}

int main(int, char **argv)
{
	static const struct test_case cases[] = {
		{ "type-1", type_1 },
		{ "type-2", type_2 },
		{ "in-use", in_use },
	};

	return run_case(cases, COUNT(cases), argv);
}
