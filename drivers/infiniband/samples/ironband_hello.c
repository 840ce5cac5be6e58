// SPDX-License-Identifier: GPL-2.0
/*
 * An example of the C API. It logs the first datagram that each device
 * receives, and sends one if it is given a destination.
 */

#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/device.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <rdma/ironband.h>

#define PORT 1
#define QKEY 0x1234
#define GREETING "Hello, world"

static ushort lid;
module_param(lid, ushort, 0);
MODULE_PARM_DESC(lid, "The LID to send to");
static uint qpn;
module_param(qpn, uint, 0);
MODULE_PARM_DESC(qpn, "The QP to send to");
static uint tag;
module_param(tag, uint, 0);
MODULE_PARM_DESC(tag, "A number to send as immediate data");

struct hello {
	struct ib_pd *pd;
	struct ib_cq *cq;
	struct ib_qp *qp;
	/* What is received, behind its header; and from the middle, what is sent. */
	char *page;
	u64 dma;
};

static struct ib_client hello_client;

static void hello_complete(struct ib_cq *cq, void *context)
{
	struct hello *h = context;
	struct ib_wc wc;

	while (ib_poll_cq(cq, 1, &wc) > 0) {
		if (wc.status != IB_WC_SUCCESS) {
			pr_err("a request failed with status %d\n", wc.status);
		} else if (wc.opcode == IB_WC_SEND) {
			pr_info("sent\n");
		} else {
			ib_dma_sync_single_for_cpu(cq->device, h->dma, PAGE_SIZE / 2,
						   DMA_BIDIRECTIONAL);
			pr_info("received \"%*pE\" with tag %#x from lid=%u qpn=%u\n",
				(int)min(wc.byte_len - IB_GRH_BYTES, 64U), h->page + IB_GRH_BYTES,
				be32_to_cpu(wc.ex.imm_data), wc.slid, wc.src_qp);
		}
	}
	ib_req_notify_cq(cq, IB_CQ_NEXT_COMP);
}

static int hello_listen(struct hello *h)
{
	struct ib_sge sge = { h->dma, PAGE_SIZE / 2, h->pd->local_dma_lkey };
	struct ib_recv_wr wr = { .sg_list = &sge, .num_sge = 1 };
	struct ib_qp_attr init = { .qp_state = IB_QPS_INIT, .port_num = PORT, .qkey = QKEY };
	struct ib_qp_attr rtr = { .qp_state = IB_QPS_RTR };
	struct ib_qp_attr rts = { .qp_state = IB_QPS_RTS };

	return ib_modify_qp(h->qp, &init,
			    IB_QP_STATE | IB_QP_PORT | IB_QP_PKEY_INDEX | IB_QP_QKEY) ?:
	       ib_post_recv(h->qp, &wr, NULL) ?:
	       ib_modify_qp(h->qp, &rtr, IB_QP_STATE) ?:
	       ib_modify_qp(h->qp, &rts, IB_QP_STATE | IB_QP_SQ_PSN) ?:
	       ib_req_notify_cq(h->cq, IB_CQ_NEXT_COMP);
}

static int hello_send(struct hello *h)
{
	struct ib_ah_attr attr = { .port = PORT, .dlid = lid };
	struct ib_sge sge = { h->dma + PAGE_SIZE / 2, strlen(GREETING), h->pd->local_dma_lkey };
	struct ib_ud_wr send = {
		.wr.opcode = IB_WR_SEND_WITH_IMM,
		.wr.ex.imm_data = cpu_to_be32(tag),
		.wr.send_flags = IB_SEND_SIGNALED,
		.wr.sg_list = &sge,
		.wr.num_sge = 1,
		.remote_qpn = qpn,
		.remote_qkey = QKEY,
	};
	int err;

	send.ah = ib_create_ah(h->pd, &attr);
	if (IS_ERR(send.ah))
		return PTR_ERR(send.ah);
	err = ib_post_send(h->qp, &send.wr, NULL);
	/* A queued send keeps what it needs of its handle. */
	ib_destroy_ah(send.ah);
	return err;
}

static void hello_remove(struct ib_device *device, void *data)
{
	struct hello *h = data;

	/* A card that cannot be stopped keeps its buffer. */
	if (!IS_ERR(h->qp) && ib_destroy_qp(h->qp))
		return;
	/* These refuse an error pointer, and do no harm. */
	ib_destroy_cq(h->cq);
	ib_dealloc_pd(h->pd);
	ib_dma_unmap_single(device, h->dma, PAGE_SIZE, DMA_BIDIRECTIONAL);
	kfree(h->page);
	kfree(h);
}

static int hello_add(struct ib_device *device)
{
	struct ib_cq_init_attr cq_attr = { .cqe = 2 };
	struct ib_qp_init_attr qp_attr = {
		.qp_type = IB_QPT_UD,
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
	};
	struct hello *h __free(kfree) = kzalloc_obj(*h);
	char *page __free(kfree) = kzalloc(PAGE_SIZE, GFP_KERNEL);
	struct ib_port_attr port;
	int err;

	if (!h || !page)
		return -ENOMEM;
	memcpy(page + PAGE_SIZE / 2, GREETING, strlen(GREETING));
	h->dma = ib_dma_map_single(device, page, PAGE_SIZE, DMA_BIDIRECTIONAL);
	if (ib_dma_mapping_error(device, h->dma))
		return -ENOMEM;
	h->page = no_free_ptr(page);

	h->pd = ib_alloc_pd(device, 0);
	h->cq = ib_create_cq(device, hello_complete, NULL, h, &cq_attr);
	qp_attr.send_cq = h->cq;
	qp_attr.recv_cq = h->cq;
	h->qp = ib_create_qp(h->pd, &qp_attr);
	err = PTR_ERR_OR_ZERO(h->qp) ?: ib_query_port(device, PORT, &port) ?: hello_listen(h);
	if (!err && lid)
		err = hello_send(h);
	if (err) {
		hello_remove(device, no_free_ptr(h));
		return err;
	}

	pr_info("%s listens at lid=%u qpn=%u\n", device->name, port.lid, h->qp->qp_num);
	ib_set_client_data(device, &hello_client, no_free_ptr(h));
	return 0;
}

static struct ib_client hello_client = {
	.name = KBUILD_MODNAME,
	.add = hello_add,
	.remove = hello_remove,
};

module_driver(hello_client, ib_register_client, ib_unregister_client);

MODULE_DESCRIPTION("Example of Ironband's C API");
MODULE_LICENSE("GPL");
