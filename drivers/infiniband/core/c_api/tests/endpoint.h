/* SPDX-License-Identifier: GPL-2.0 */
/* A QP that sends to itself, with requests and buffers ready to be posted. */
#ifndef IRONBAND_TEST_ENDPOINT_H
#define IRONBAND_TEST_ENDPOINT_H

#include <linux/slab.h>
#include <rdma/ironband.h>

#define QKEY 0x1234
#define INIT_MASK (IB_QP_STATE | IB_QP_PORT | IB_QP_PKEY_INDEX | IB_QP_QKEY)
#define SGES 2
/* Sends have their index as wr_id, and receives have this on top. */
#define RECV_ID BIT_ULL(40)

struct buffer {
	u64 payload;
	u8 grh[IB_GRH_BYTES];
	u64 received;
};

struct wr_pair {
	struct ib_ud_wr send;
	struct ib_recv_wr recv;
	/* The last entries are empty, for a list that is too long. */
	struct ib_sge send_list[SGES + 1], recv_list[SGES + 1];
};

struct endpoint {
	struct ib_device *device;
	struct ib_pd *pd;
	struct ib_cq *cq;
	struct ib_qp *qp;
	struct ib_ah *ah;
	struct ib_ah_attr own_address;
	/* There is one more of each than a queue holds. */
	int depth;
	struct wr_pair *requests;
	struct buffer *buffers;
	size_t buffers_size;
	u64 dma;
	/* The index in the last bad_wr, or -1. */
	int bad;
};

static inline u64 payload_of(int index)
{
	return 0x0123456789abcdefULL * (index + 1);
}

/* Gives every request its default: two scatter entries, and for a send, no flag. */
static inline void endpoint_prepare(struct endpoint *ep)
{
	u32 key = ep->pd->local_dma_lkey;

	ib_dma_sync_single_for_cpu(ep->device, ep->dma, ep->buffers_size, DMA_BIDIRECTIONAL);
	for (int i = 0; i <= ep->depth; i++) {
		u64 start = ep->dma + i * sizeof(struct buffer);
		struct wr_pair *r = &ep->requests[i];

		ep->buffers[i] = (struct buffer){ .payload = payload_of(i) };
		*r = (struct wr_pair){
			.send.wr.wr_id = i,
			.send.wr.sg_list = r->send_list,
			.send.wr.num_sge = SGES,
			.send.wr.opcode = IB_WR_SEND,
			.send.ah = ep->ah,
			.send.remote_qpn = ep->qp->qp_num,
			.send.remote_qkey = QKEY,
			.recv = { .wr_id = RECV_ID + i, .sg_list = r->recv_list, .num_sge = SGES },
			.send_list = { { start, 3, key }, { start + 3, 5, key } },
			.recv_list = {
				{ start + offsetof(struct buffer, grh), IB_GRH_BYTES, key },
				{ start + offsetof(struct buffer, received), 8, key },
			},
		};
	}
	ib_dma_sync_single_for_device(ep->device, ep->dma, ep->buffers_size, DMA_BIDIRECTIONAL);
}

/* Returns a buffer whose receive has completed. */
static inline const struct buffer *endpoint_buffer(struct endpoint *ep, int index)
{
	ib_dma_sync_single_for_cpu(ep->device, ep->dma + index * sizeof(struct buffer),
				   sizeof(struct buffer), DMA_BIDIRECTIONAL);
	return &ep->buffers[index];
}

/* Posts the first @count sends as one chain. */
static inline int endpoint_send(struct endpoint *ep, int count)
{
	const struct ib_send_wr *bad = NULL;
	int err;

	for (int i = 0; i < count; i++)
		ep->requests[i].send.wr.next = i + 1 < count ? &ep->requests[i + 1].send.wr : NULL;
	err = ib_post_send(ep->qp, &ep->requests[0].send.wr, &bad);
	ep->bad = bad ? bad->wr_id : -1;
	return err;
}

/* Posts the first @count receives as one chain. */
static inline int endpoint_recv(struct endpoint *ep, int count)
{
	const struct ib_recv_wr *bad = NULL;
	int err;

	for (int i = 0; i < count; i++)
		ep->requests[i].recv.next = i + 1 < count ? &ep->requests[i + 1].recv : NULL;
	err = ib_post_recv(ep->qp, &ep->requests[0].recv, &bad);
	ep->bad = bad ? bad->wr_id - RECV_ID : -1;
	return err;
}

static inline int endpoint_move(struct endpoint *ep, enum ib_qp_state state, int mask)
{
	struct ib_qp_attr attr = {
		.qp_state = state,
		.port_num = ep->own_address.port,
		.qkey = QKEY,
	};

	return ib_modify_qp(ep->qp, &attr, IB_QP_STATE | mask);
}

static inline int endpoint_make_ready(struct endpoint *ep)
{
	return endpoint_move(ep, IB_QPS_INIT, INIT_MASK) ?:
	       endpoint_move(ep, IB_QPS_RTR, 0) ?:
	       endpoint_move(ep, IB_QPS_RTS, IB_QP_SQ_PSN);
}

static inline struct ib_qp_init_attr endpoint_qp_attr(struct endpoint *ep)
{
	return (struct ib_qp_init_attr){
		.qp_context = ep,
		.send_cq = ep->cq,
		.recv_cq = ep->cq,
		.cap = { ep->depth, ep->depth, SGES, SGES },
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = IB_QPT_UD,
	};
}

/* @ep starts zeroed, and must be closed whether or not this fails. */
static inline int endpoint_open(struct endpoint *ep, struct ib_device *device, u8 port, int depth,
				ib_comp_handler handler)
{
	struct ib_cq_init_attr cq_attr = { .cqe = 2 * depth };
	size_t size = (depth + 1) * sizeof(struct buffer);
	struct ib_qp_init_attr qp_attr;
	struct ib_port_attr port_attr;
	int err;

	ep->device = device;
	ep->depth = depth;
	ep->requests = kvzalloc_objs(*ep->requests, depth + 1);
	ep->buffers = kzalloc(size, GFP_KERNEL);
	if (!ep->requests || !ep->buffers)
		return -ENOMEM;
	ep->dma = ib_dma_map_single(device, ep->buffers, size, DMA_BIDIRECTIONAL);
	if (ib_dma_mapping_error(device, ep->dma))
		return -ENOMEM;
	ep->buffers_size = size;

	err = ib_query_port(device, port, &port_attr);
	if (err)
		return err;
	ep->own_address = (struct ib_ah_attr){ .port = port, .dlid = port_attr.lid };
	ep->pd = ib_alloc_pd(device, 0);
	ep->cq = ib_create_cq(device, handler, NULL, ep, &cq_attr);
	ep->ah = ib_create_ah(ep->pd, &ep->own_address);
	qp_attr = endpoint_qp_attr(ep);
	ep->qp = ib_create_qp(ep->pd, &qp_attr);
	err = PTR_ERR_OR_ZERO(ep->ah) ?: PTR_ERR_OR_ZERO(ep->qp) ?: endpoint_make_ready(ep);
	if (!err)
		endpoint_prepare(ep);
	return err;
}

/* Destroys the handles that are not NULL, and returns the first failure. */
static inline int endpoint_close(struct endpoint *ep)
{
	int err = (IS_ERR_OR_NULL(ep->ah) ? 0 : ib_destroy_ah(ep->ah)) ?:
		  (IS_ERR_OR_NULL(ep->qp) ? 0 : ib_destroy_qp(ep->qp)) ?:
		  (IS_ERR_OR_NULL(ep->cq) ? 0 : ib_destroy_cq(ep->cq)) ?:
		  (IS_ERR_OR_NULL(ep->pd) ? 0 : ib_dealloc_pd(ep->pd));

	if (err)
		return err;
	if (ep->buffers_size)
		ib_dma_unmap_single(ep->device, ep->dma, ep->buffers_size, DMA_BIDIRECTIONAL);
	kfree(ep->buffers);
	kvfree(ep->requests);
	return 0;
}

#endif
