/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDMA_IRONBAND_H
#define _RDMA_IRONBAND_H

/**
 * DOC: Ironband's verbs for C modules
 *
 * The names are those of <rdma/ib_verbs.h>, but the structures are not, so a
 * file includes one header or the other. Structures may gain members: start
 * from zero in those that you fill in.
 *
 * Handles are made by the core alone. Their members are read-only, except for
 * the two context pointers.
 *
 * Besides the errors that it lists, a verb gives -EINVAL for NULL or an error
 * pointer in place of a handle or a structure, and -ENODEV once the card has
 * gone. A handle that has outlived its card can still be destroyed, and must be.
 */

#include <linux/bits.h>
#include <linux/container_of.h>
#include <linux/dma-mapping.h>
#include <linux/err.h>
#include <linux/types.h>

/* Devices and clients */

#define IB_DEVICE_NAME_MAX 64

/**
 * struct ib_cq_caps - the limits of rdma_set_cq_moderation(), or 0 without it
 * @max_cq_moderation_count: the most completions
 * @max_cq_moderation_period: the longest time, in microseconds
 */
struct ib_cq_caps {
	u16 max_cq_moderation_count;
	u16 max_cq_moderation_period;
};

/**
 * enum ib_device_cap_flags - optional abilities of a device
 * @IB_DEVICE_UD_IP_CSUM: it takes %IB_SEND_IP_CSUM and reports %IB_WC_IP_CSUM_OK
 */
enum ib_device_cap_flags {
	IB_DEVICE_UD_IP_CSUM = BIT(18),
};

/**
 * struct ib_device_attr - a device's limits and abilities
 * @sys_image_guid: the GUID that all nodes of one system share
 * @device_cap_flags: bits of &enum ib_device_cap_flags
 * @hw_ver: the chip's revision
 * @max_qp_wr: the most requests in one queue of a QP
 * @max_send_sge: the most scatter entries in one send
 * @max_recv_sge: the most scatter entries in one receive
 * @max_cqe: the most entries in one CQ
 * @cq_caps: the limits of CQ moderation
 */
struct ib_device_attr {
	__be64 sys_image_guid;
	u64 device_cap_flags;
	u32 hw_ver;
	int max_qp_wr;
	int max_send_sge;
	int max_recv_sge;
	int max_cqe;
	struct ib_cq_caps cq_caps;
};

/**
 * struct ib_device - a channel adapter
 * @name: the name that user space knows, such as "mlx4_0"
 * @dma_device: the bus device, for which buffers are mapped
 * @attrs: its limits and abilities
 * @node_guid: its GUID
 * @phys_port_cnt: the highest port number; see rdma_is_port_valid()
 * @num_comp_vectors: how many interrupts CQs can be spread over
 *
 * It is valid from a client's add() until its remove() returns, and for as long
 * as a handle that was made from it.
 */
struct ib_device {
	char name[IB_DEVICE_NAME_MAX];
	struct device *dma_device;
	struct ib_device_attr attrs;
	__be64 node_guid;
	u32 phys_port_cnt;
	int num_comp_vectors;
};

/**
 * struct ib_client - a user of devices
 * @name: names the client in the log
 * @add: starts using a device, and returns 0 or an error. The error is logged,
 *	unless it is -EOPNOTSUPP.
 * @remove: optional. Stops using a device that @add took, while it still works.
 *	It must wait neither for a process nor for a peer.
 *
 * Both callbacks may sleep. They run under the lock that all clients and devices
 * share, so they must not register or unregister a client.
 */
struct ib_client {
	const char *name;
	int (*add)(struct ib_device *device);
	void (*remove)(struct ib_device *device, void *client_data);
	/* private: NULL unless the client is registered */
	void *registration;
};

int ironband_register_client(struct ib_client *client);
void ironband_unregister_client(struct ib_client *client);
void ironband_set_client_data(struct ib_device *device, struct ib_client *client, void *data);
void *ironband_get_client_data(struct ib_device *device, struct ib_client *client);

/**
 * ib_register_client() - offer a client every device, now and as they come
 * @client: the client, which stays in place until it is unregistered
 *
 * Context: Sleeps.
 * Return: 0, -EINVAL without a name or add(), -EBUSY if it is registered
 * already, or -ENOMEM.
 */
static inline int ib_register_client(struct ib_client *client)
{
	return ironband_register_client(client);
}

/**
 * ib_unregister_client() - call a client's remove() for each device, and forget it
 * @client: the client. Nothing happens unless it is registered.
 *
 * Context: Sleeps.
 */
static inline void ib_unregister_client(struct ib_client *client)
{
	ironband_unregister_client(client);
}

/**
 * ib_set_client_data() - keep a client's pointer with a device
 * @device: a device that the client is using, or being offered
 * @client: the client
 * @data: what ib_get_client_data() and remove() are to get
 *
 * Context: Any.
 */
static inline void ib_set_client_data(struct ib_device *device, struct ib_client *client,
				      void *data)
{
	ironband_set_client_data(device, client, data);
}

/**
 * ib_get_client_data() - find what ib_set_client_data() has kept
 * @device: the device
 * @client: the client
 *
 * Context: Any.
 * Return: the pointer, or NULL if there is none or remove() has returned.
 */
static inline void *ib_get_client_data(struct ib_device *device, struct ib_client *client)
{
	return ironband_get_client_data(device, client);
}

/* Ports */

/**
 * union ib_gid - a global identifier
 * @raw: its bytes in wire order
 * @global: its halves
 * @global.subnet_prefix: the subnet
 * @global.interface_id: a GUID of the port, which is 0 in an unused table entry
 */
union ib_gid {
	u8 raw[16];
	struct {
		__be64 subnet_prefix;
		__be64 interface_id;
	} global;
};

enum ib_port_state {
	IB_PORT_DOWN = 1,
	IB_PORT_INIT = 2,
	IB_PORT_ARMED = 3,
	IB_PORT_ACTIVE = 4,
	IB_PORT_ACTIVE_DEFER = 5,
};

enum ib_mtu {
	IB_MTU_256 = 1,
	IB_MTU_512 = 2,
	IB_MTU_1024 = 3,
	IB_MTU_2048 = 4,
	IB_MTU_4096 = 5,
};

/**
 * ib_mtu_enum_to_int() - the size of an MTU
 * @mtu: the MTU
 *
 * Return: the size in bytes, or -1 if @mtu is not in the enum.
 */
static inline int ib_mtu_enum_to_int(enum ib_mtu mtu)
{
	return mtu >= IB_MTU_256 && mtu <= IB_MTU_4096 ? 128 << mtu : -1;
}

/**
 * struct ib_port_attr - a port's state
 * @state: the logical state
 * @max_mtu: the largest MTU that the port can use
 * @active_mtu: the MTU of the link, which limits a datagram
 * @port_cap_flags: the capability mask, coded as in PortInfo
 * @lid: the base LID
 * @sm_lid: where the master subnet manager is
 * @gid_tbl_len: the length of the GID table
 * @pkey_tbl_len: the length of the P_Key table
 * @active_speed: 1 for SDR, 2 DDR, 4 QDR, 8 FDR10, 16 FDR, 32 EDR
 * @active_width: the link's width, coded as in PortInfo
 * @phys_state: the physical state, coded as in PortInfo
 * @lmc: how many low bits of a LID are path bits
 * @sm_sl: the service level on which the subnet manager is reached
 * @subnet_timeout: a packet crosses the subnet within 4.096 us << @subnet_timeout
 */
struct ib_port_attr {
	enum ib_port_state state;
	enum ib_mtu max_mtu;
	enum ib_mtu active_mtu;
	u32 port_cap_flags;
	u32 lid;
	u32 sm_lid;
	int gid_tbl_len;
	u16 pkey_tbl_len;
	u16 active_speed;
	u8 active_width;
	u8 phys_state;
	u8 lmc;
	u8 sm_sl;
	u8 subnet_timeout;
};

bool ironband_is_port_valid(const struct ib_device *device, u32 port);
int ironband_query_port(struct ib_device *device, u32 port, struct ib_port_attr *attr);
int ironband_query_gid(struct ib_device *device, u32 port, int index, union ib_gid *gid);
int ironband_query_pkey(struct ib_device *device, u32 port, u16 index, u16 *pkey);

/**
 * rdma_is_port_valid() - whether a device has a port
 * @device: the device
 * @port: the port, from 1
 *
 * Context: Any.
 * Return: false also for a port that is not set to InfiniBand, so the valid
 * numbers may have gaps.
 */
static inline bool rdma_is_port_valid(const struct ib_device *device, u32 port)
{
	return ironband_is_port_valid(device, port);
}

/**
 * ib_query_port() - ask the card for a port's state
 * @device: the device
 * @port: the port
 * @attr: gets the state
 *
 * Context: Sleeps.
 * Return: 0, -EINVAL if there is no such port, or the card's error.
 */
static inline int ib_query_port(struct ib_device *device, u32 port, struct ib_port_attr *attr)
{
	return ironband_query_port(device, port, attr);
}

/**
 * rdma_query_gid() - read a port's GID table
 * @device: the device
 * @port: the port
 * @index: the entry
 * @gid: gets the GID
 *
 * Context: Any.
 * Return: 0, -EINVAL if there is no such port or entry, or -ENOENT if the entry
 * is unused.
 */
static inline int rdma_query_gid(struct ib_device *device, u32 port, int index, union ib_gid *gid)
{
	return ironband_query_gid(device, port, index, gid);
}

/**
 * ib_query_pkey() - read a port's P_Key table
 * @device: the device
 * @port: the port
 * @index: the entry
 * @pkey: gets the P_Key
 *
 * Context: Any.
 * Return: 0, or -EINVAL if there is no such port or entry.
 */
static inline int ib_query_pkey(struct ib_device *device, u32 port, u16 index, u16 *pkey)
{
	return ironband_query_pkey(device, port, index, pkey);
}

/* Protection domains */

/**
 * struct ib_pd - a protection domain
 * @device: its device
 * @local_dma_lkey: the key for every &struct ib_sge that is posted on its QPs
 */
struct ib_pd {
	struct ib_device *device;
	u32 local_dma_lkey;
};

struct ib_pd *ironband_alloc_pd(struct ib_device *device, unsigned int flags);
int ironband_dealloc_pd(struct ib_pd *pd);

/**
 * ib_alloc_pd() - allocate a protection domain
 * @device: the device
 * @flags: 0
 *
 * Context: Sleeps.
 * Return: the domain, or an ERR_PTR(): -EOPNOTSUPP for a flag, or -ENOMEM.
 */
static inline struct ib_pd *ib_alloc_pd(struct ib_device *device, unsigned int flags)
{
	return ironband_alloc_pd(device, flags);
}

/**
 * ib_dealloc_pd() - free a protection domain
 * @pd: the domain
 *
 * Context: Sleeps.
 * Return: 0, or -EBUSY while it has address handles or QPs. It is then unchanged.
 */
static inline int ib_dealloc_pd(struct ib_pd *pd)
{
	return ironband_dealloc_pd(pd);
}

/* Address handles */

/* The codes of path records, which do not rise with the rate. */
enum ib_rate {
	IB_RATE_PORT_CURRENT = 0,
	IB_RATE_2_5_GBPS = 2,
	IB_RATE_10_GBPS = 3,
	IB_RATE_30_GBPS = 4,
	IB_RATE_5_GBPS = 5,
	IB_RATE_20_GBPS = 6,
	IB_RATE_40_GBPS = 7,
	IB_RATE_60_GBPS = 8,
	IB_RATE_80_GBPS = 9,
	IB_RATE_120_GBPS = 10,
	IB_RATE_14_GBPS = 11,
	IB_RATE_56_GBPS = 12,
	IB_RATE_112_GBPS = 13,
	IB_RATE_168_GBPS = 14,
	IB_RATE_25_GBPS = 15,
	IB_RATE_100_GBPS = 16,
	IB_RATE_200_GBPS = 17,
	IB_RATE_300_GBPS = 18,
	IB_RATE_28_GBPS = 19,
	IB_RATE_50_GBPS = 20,
	IB_RATE_400_GBPS = 21,
	IB_RATE_600_GBPS = 22,
	IB_RATE_800_GBPS = 23,
	IB_RATE_1600_GBPS = 25,
};

/**
 * struct ib_global_route - what goes into a global route header
 * @dgid: the destination's GID
 * @flow_label: the flow label, of 20 bits
 * @sgid_index: the source, as a used entry of the port's GID table
 * @hop_limit: how many routers the packet may cross
 * @traffic_class: the traffic class
 */
struct ib_global_route {
	union ib_gid dgid;
	u32 flow_label;
	u8 sgid_index;
	u8 hop_limit;
	u8 traffic_class;
};

/**
 * struct ib_ah_attr - a destination
 * @grh: the global route, which is ignored without @grh_flag
 * @dlid: the LID of the next hop
 * @sl: the service level, below 16
 * @src_path_bits: which of the port's LIDs is the source, below 128
 * @static_rate: the &enum ib_rate that the path can take; 0 is the port's rate
 * @grh_flag: non-zero to send a global route header
 * @port: the port that packets leave by, from 1
 */
struct ib_ah_attr {
	struct ib_global_route grh;
	u16 dlid;
	u8 sl;
	u8 src_path_bits;
	u8 static_rate;
	u8 grh_flag;
	u8 port;
};

/**
 * struct ib_ah - an address handle
 * @device: its device
 * @pd: its domain
 */
struct ib_ah {
	struct ib_device *device;
	struct ib_pd *pd;
};

/**
 * ib_create_ah() - create an address handle
 * @pd: the domain of the QPs that are to use it
 * @attr: the destination
 *
 * Context: Any.
 * Return: the handle, or an ERR_PTR(): -EINVAL for an attribute that is out of
 * range, or -ENOMEM.
 */
struct ib_ah *ib_create_ah(struct ib_pd *pd, const struct ib_ah_attr *attr);

/**
 * ib_modify_ah() - change the destination of later sends
 * @ah: the handle, which is unchanged on failure
 * @attr: the new destination. Sends that are queued keep the old one.
 *
 * Context: Any.
 * Return: 0, -ENOSYS if the driver lacks the verb, or an error of ib_create_ah().
 */
int ib_modify_ah(struct ib_ah *ah, const struct ib_ah_attr *attr);

/**
 * ib_query_ah() - read an address handle back
 * @ah: the handle
 * @attr: gets the destination, with the rate that the card has chosen
 *
 * Context: Any.
 * Return: 0, or -ENOSYS if the driver lacks the verb.
 */
int ib_query_ah(struct ib_ah *ah, struct ib_ah_attr *attr);

/**
 * ib_destroy_ah() - destroy an address handle
 * @ah: the handle. Sends that have been posted with it are not affected.
 *
 * Context: Any.
 * Return: 0.
 */
int ib_destroy_ah(struct ib_ah *ah);

/* Completion queues */

struct ib_cq;
struct ib_event;
struct ib_qp;

/**
 * typedef ib_comp_handler - hears that an armed CQ has a completion
 * @cq: the CQ
 * @cq_context: its context
 *
 * When the card fails, it may be called again without another arming.
 *
 * Context: Hard interrupt, or with interrupts off. It may use every verb that
 * works in any context.
 */
typedef void (*ib_comp_handler)(struct ib_cq *cq, void *cq_context);

/**
 * struct ib_cq_init_attr - what a CQ is to be
 * @cqe: how many completions it must hold. If more come, the CQ fails.
 * @comp_vector: its interrupt, taken modulo &ib_device.num_comp_vectors
 * @flags: 0
 */
struct ib_cq_init_attr {
	unsigned int cqe;
	u32 comp_vector;
	u32 flags;
};

/**
 * struct ib_cq - a completion queue
 * @device: its device
 * @cq_context: its user's pointer
 * @cqe: how many completions it holds at least
 */
struct ib_cq {
	struct ib_device *device;
	void *cq_context;
	int cqe;
};

/**
 * enum ib_wc_status - the outcome of a request
 * @IB_WC_SUCCESS: it was carried out
 * @IB_WC_LOC_LEN_ERR: the message was too long for the path or the buffer
 * @IB_WC_LOC_QP_OP_ERR: the request was malformed
 * @IB_WC_LOC_PROT_ERR: a scatter entry was out of bounds
 * @IB_WC_WR_FLUSH_ERR: the QP was in an error state, so it was not tried
 * @IB_WC_GENERAL_ERR: any other failure
 */
enum ib_wc_status {
	IB_WC_SUCCESS = 0,
	IB_WC_LOC_LEN_ERR = 1,
	IB_WC_LOC_QP_OP_ERR = 2,
	IB_WC_LOC_PROT_ERR = 4,
	IB_WC_WR_FLUSH_ERR = 5,
	IB_WC_GENERAL_ERR = 21,
};

/**
 * enum ib_wc_opcode - the kind of request that has finished
 * @IB_WC_SEND: a send, with or without immediate data
 * @IB_WC_RECV: a receive
 */
enum ib_wc_opcode {
	IB_WC_SEND = 0,
	IB_WC_RECV = BIT(7),
};

/**
 * enum ib_wc_flags - what came with a datagram
 * @IB_WC_GRH: the buffer starts with a global route header
 * @IB_WC_WITH_IMM: immediate data
 * @IB_WC_IP_CSUM_OK: the card found the IP and the TCP or UDP checksums right
 */
enum ib_wc_flags {
	IB_WC_GRH = BIT(0),
	IB_WC_WITH_IMM = BIT(1),
	IB_WC_IP_CSUM_OK = BIT(3),
};

/* A datagram arrives this far into its buffer, with or without the header. */
#define IB_GRH_BYTES 40

/**
 * struct ib_wc - a finished request
 * @wr_id: the request's own
 * @qp: the QP that it was posted on
 * @status: how it went
 * @opcode: its kind
 * @vendor_err: the card's own code for a failure
 * @byte_len: the bytes received, with %IB_GRH_BYTES
 * @ex: what came beside the payload
 * @ex.imm_data: the immediate data, with %IB_WC_WITH_IMM
 * @src_qp: the sender's QP
 * @slid: the sender's LID
 * @wc_flags: bits of &enum ib_wc_flags
 * @sl: the service level that it came on
 * @dlid_path_bits: which of the port's LIDs it was sent to
 *
 * The members from @byte_len on are those of a successful receive.
 */
struct ib_wc {
	u64 wr_id;
	struct ib_qp *qp;
	enum ib_wc_status status;
	enum ib_wc_opcode opcode;
	u32 vendor_err;
	u32 byte_len;
	union {
		__be32 imm_data;
	} ex;
	u32 src_qp;
	u32 slid;
	int wc_flags;
	u8 sl;
	u8 dlid_path_bits;
};

/**
 * enum ib_cq_notify_flags - which completion is to call the handler
 * @IB_CQ_SOLICITED: a failure, or the receive of a solicited send
 * @IB_CQ_NEXT_COMP: any
 * @IB_CQ_REPORT_MISSED_EVENTS: may be added to either; see ib_req_notify_cq()
 */
enum ib_cq_notify_flags {
	IB_CQ_SOLICITED = BIT(0),
	IB_CQ_NEXT_COMP = BIT(1),
	IB_CQ_REPORT_MISSED_EVENTS = BIT(2),
};

struct ib_cq *ironband_create_cq(struct ib_device *device, ib_comp_handler comp_handler,
				 void (*event_handler)(struct ib_event *event, void *context),
				 void *cq_context, const struct ib_cq_init_attr *attr);
int ironband_destroy_cq(struct ib_cq *cq);
int ironband_poll_cq(struct ib_cq *cq, int num_entries, struct ib_wc *wc);
int ironband_req_notify_cq(struct ib_cq *cq, enum ib_cq_notify_flags flags);
int ironband_set_cq_moderation(struct ib_cq *cq, u16 cq_count, u16 cq_period);

/**
 * ib_create_cq() - create a completion queue, which starts unarmed
 * @device: the device
 * @comp_handler: optional. Called once for each ib_req_notify_cq().
 * @event_handler: optional. Not called: the drivers only log a CQ's failure.
 * @cq_context: what the handlers are given
 * @attr: its size and interrupt
 *
 * Context: Sleeps.
 * Return: the CQ, or an ERR_PTR(): -EINVAL for a size of 0 or beyond the
 * device's, -EOPNOTSUPP for a flag, or -ENOMEM.
 */
static inline struct ib_cq *
ib_create_cq(struct ib_device *device, ib_comp_handler comp_handler,
	     void (*event_handler)(struct ib_event *event, void *context),
	     void *cq_context, const struct ib_cq_init_attr *attr)
{
	return ironband_create_cq(device, comp_handler, event_handler, cq_context, attr);
}

/**
 * ib_destroy_cq() - destroy a completion queue, and wait for its handler
 * @cq: the CQ
 *
 * Context: Sleeps.
 * Return: 0, or -EBUSY while a QP uses it. It is then unchanged.
 */
static inline int ib_destroy_cq(struct ib_cq *cq)
{
	return ironband_destroy_cq(cq);
}

/**
 * ib_poll_cq() - take finished requests, oldest first
 * @cq: the CQ
 * @num_entries: the length of @wc
 * @wc: gets the completions
 *
 * An unsignalled send has a completion only if it fails or is flushed.
 * Otherwise its buffers and its place in the queue are free once the completion
 * of a later send has been polled.
 *
 * Context: Any.
 * Return: how many it took, which is less than @num_entries only if no more
 * were there, or -EINVAL for a negative length.
 */
static inline int ib_poll_cq(struct ib_cq *cq, int num_entries, struct ib_wc *wc)
{
	return ironband_poll_cq(cq, num_entries, wc);
}

/**
 * ib_req_notify_cq() - ask for one call of a CQ's handler
 * @cq: the CQ
 * @flags: %IB_CQ_NEXT_COMP or %IB_CQ_SOLICITED
 *
 * A completion that has come since the handler's last call and has not been
 * polled counts too, so none is missed between emptying the CQ and arming it.
 * An older one does not.
 *
 * Context: Any.
 * Return: 0; 1 if %IB_CQ_REPORT_MISSED_EVENTS was given and there are
 * completions to poll; or -EINVAL for other flags.
 */
static inline int ib_req_notify_cq(struct ib_cq *cq, enum ib_cq_notify_flags flags)
{
	return ironband_req_notify_cq(cq, flags);
}

/**
 * rdma_set_cq_moderation() - hold a CQ's handler back
 * @cq: the CQ
 * @cq_count: until this many completions have come,
 * @cq_period: or this many microseconds have passed. Both 0 turn that off.
 *
 * Context: Sleeps.
 * Return: 0, -EOPNOTSUPP if the device cannot, or -EINVAL beyond its
 * &struct ib_cq_caps.
 */
static inline int rdma_set_cq_moderation(struct ib_cq *cq, u16 cq_count, u16 cq_period)
{
	return ironband_set_cq_moderation(cq, cq_count, cq_period);
}

/* Queue pairs */

/**
 * enum ib_qp_type - the service that a QP gives
 * @IB_QPT_RC: a reliable connection, which is not supported yet
 * @IB_QPT_UC: an unreliable connection, which is not supported yet
 * @IB_QPT_UD: unreliable datagrams
 */
enum ib_qp_type {
	IB_QPT_RC = 2,
	IB_QPT_UC = 3,
	IB_QPT_UD = 4,
};

/**
 * enum ib_sig_type - which successful sends have a completion
 * @IB_SIGNAL_ALL_WR: all
 * @IB_SIGNAL_REQ_WR: those with %IB_SEND_SIGNALED
 */
enum ib_sig_type {
	IB_SIGNAL_ALL_WR = 0,
	IB_SIGNAL_REQ_WR = 1,
};

/**
 * struct ib_qp_cap - the sizes of a QP's queues
 * @max_send_wr: how many sends may be outstanding
 * @max_recv_wr: how many receives may be outstanding
 * @max_send_sge: how many scatter entries a send may have
 * @max_recv_sge: how many scatter entries a receive may have
 * @max_inline_data: 0
 */
struct ib_qp_cap {
	u32 max_send_wr;
	u32 max_recv_wr;
	u32 max_send_sge;
	u32 max_recv_sge;
	u32 max_inline_data;
};

/**
 * struct ib_qp_init_attr - what a QP is to be
 * @event_handler: optional. Not called: the drivers only log a QP's failure.
 * @qp_context: its user's pointer
 * @send_cq: where sends complete
 * @recv_cq: where receives complete, which may be the same CQ
 * @cap: the least that its queues must hold, and afterwards what they do hold
 * @sq_sig_type: which sends have a completion
 * @qp_type: its service
 * @create_flags: 0
 */
struct ib_qp_init_attr {
	void (*event_handler)(struct ib_event *event, void *context);
	void *qp_context;
	struct ib_cq *send_cq;
	struct ib_cq *recv_cq;
	struct ib_qp_cap cap;
	enum ib_sig_type sq_sig_type;
	enum ib_qp_type qp_type;
	u32 create_flags;
};

/**
 * struct ib_qp - a queue pair
 * @device: its device
 * @pd: its domain
 * @send_cq: where sends complete
 * @recv_cq: where receives complete
 * @qp_context: its user's pointer
 * @qp_num: the number that peers send to
 * @qp_type: its service
 */
struct ib_qp {
	struct ib_device *device;
	struct ib_pd *pd;
	struct ib_cq *send_cq;
	struct ib_cq *recv_cq;
	void *qp_context;
	u32 qp_num;
	enum ib_qp_type qp_type;
};

/**
 * enum ib_qp_state - the state of a QP
 * @IB_QPS_RESET: idle and empty
 * @IB_QPS_INIT: receives may be posted
 * @IB_QPS_RTR: it receives
 * @IB_QPS_RTS: it receives and sends
 * @IB_QPS_SQD: its send queue drains, which is not supported yet
 * @IB_QPS_SQE: a send has failed; it flushes sends until it is moved to %IB_QPS_RTS
 * @IB_QPS_ERR: it flushes every request
 */
enum ib_qp_state {
	IB_QPS_RESET = 0,
	IB_QPS_INIT = 1,
	IB_QPS_RTR = 2,
	IB_QPS_RTS = 3,
	IB_QPS_SQD = 4,
	IB_QPS_SQE = 5,
	IB_QPS_ERR = 6,
};

/* Which members of struct ib_qp_attr are given. */
enum ib_qp_attr_mask {
	IB_QP_STATE = BIT(0),
	IB_QP_PKEY_INDEX = BIT(4),
	IB_QP_PORT = BIT(5),
	IB_QP_QKEY = BIT(6),
	IB_QP_SQ_PSN = BIT(16),
};

/**
 * struct ib_qp_attr - a QP's attributes
 * @qp_state: with %IB_QP_STATE, the state to move to
 * @qkey: with %IB_QP_QKEY, the key that datagrams must carry to be received
 * @sq_psn: with %IB_QP_SQ_PSN, the first packet's sequence number, in the low 24 bits
 * @port_num: with %IB_QP_PORT, the port
 * @pkey_index: with %IB_QP_PKEY_INDEX, the entry of the port's P_Key table
 */
struct ib_qp_attr {
	enum ib_qp_state qp_state;
	u32 qkey;
	u32 sq_psn;
	u32 port_num;
	u16 pkey_index;
};

struct ib_qp *ironband_create_qp(struct ib_pd *pd, struct ib_qp_init_attr *init_attr);
int ironband_modify_qp(struct ib_qp *qp, const struct ib_qp_attr *attr, int attr_mask);
int ironband_destroy_qp(struct ib_qp *qp);

/**
 * ib_create_qp() - create a queue pair in %IB_QPS_RESET
 * @pd: its domain
 * @init_attr: what it is to be
 *
 * Context: Sleeps.
 * Return: the QP, or an ERR_PTR(): -EINVAL beyond the device's limits or for a
 * CQ of another device, -EOPNOTSUPP for a flag or a type but %IB_QPT_UD, or
 * -ENOMEM.
 */
static inline struct ib_qp *ib_create_qp(struct ib_pd *pd, struct ib_qp_init_attr *init_attr)
{
	return ironband_create_qp(pd, init_attr);
}

/**
 * ib_modify_qp() - move a QP to another state, or change its attributes
 * @qp: the QP
 * @attr: the attributes
 * @attr_mask: bits of &enum ib_qp_attr_mask
 *
 * The move to %IB_QPS_INIT needs the port, the P_Key index and the Q_Key, and
 * that from %IB_QPS_RTR to %IB_QPS_RTS the sequence number. A move to
 * %IB_QPS_RESET forgets the QP's requests and completions.
 *
 * Context: Sleeps.
 * Return: 0, -EINVAL for a move that does not exist or has the wrong
 * attributes, -EOPNOTSUPP for %IB_QPS_SQD, or the card's error.
 */
static inline int ib_modify_qp(struct ib_qp *qp, const struct ib_qp_attr *attr, int attr_mask)
{
	return ironband_modify_qp(qp, attr, attr_mask);
}

/**
 * ib_destroy_qp() - destroy a queue pair, with its requests and completions
 * @qp: the QP
 *
 * Context: Sleeps.
 * Return: 0, or the card's error if it cannot be stopped. The QP then remains,
 * and its buffers must not be freed.
 */
static inline int ib_destroy_qp(struct ib_qp *qp)
{
	return ironband_destroy_qp(qp);
}

/* Posting */

/**
 * struct ib_sge - a scatter entry
 * @addr: an address that is mapped for the device
 * @length: the bytes there, below 2 GiB. An entry with none is skipped.
 * @lkey: &ib_pd.local_dma_lkey of the QP's domain
 */
struct ib_sge {
	u64 addr;
	u32 length;
	u32 lkey;
};

/* A datagram QP takes the two sends alone. */
enum ib_wr_opcode {
	IB_WR_RDMA_WRITE = 0,
	IB_WR_RDMA_WRITE_WITH_IMM = 1,
	IB_WR_SEND = 2,
	IB_WR_SEND_WITH_IMM = 3,
	IB_WR_RDMA_READ = 4,
	IB_WR_ATOMIC_CMP_AND_SWP = 5,
	IB_WR_ATOMIC_FETCH_AND_ADD = 6,
};

/**
 * enum ib_send_flags - the options of a send
 * @IB_SEND_FENCE: it waits for the QP's earlier reads and atomics
 * @IB_SEND_SIGNALED: it has a completion even if it succeeds
 * @IB_SEND_SOLICITED: it wakes a receiver that has asked for %IB_CQ_SOLICITED
 * @IB_SEND_IP_CSUM: the card fills in the checksums of an IPoIB payload. That
 *	needs %IB_DEVICE_UD_IP_CSUM.
 */
enum ib_send_flags {
	IB_SEND_FENCE = BIT(0),
	IB_SEND_SIGNALED = BIT(1),
	IB_SEND_SOLICITED = BIT(2),
	IB_SEND_IP_CSUM = BIT(4),
};

/**
 * struct ib_send_wr - what every send request starts with
 * @next: the next request of the chain, or NULL
 * @wr_id: comes back in the completion
 * @sg_list: the payload
 * @num_sge: the length of @sg_list, which may be 0
 * @opcode: what to do
 * @send_flags: bits of &enum ib_send_flags
 * @ex: what goes beside the payload
 * @ex.imm_data: the immediate data of %IB_WR_SEND_WITH_IMM
 */
struct ib_send_wr {
	struct ib_send_wr *next;
	u64 wr_id;
	struct ib_sge *sg_list;
	int num_sge;
	enum ib_wr_opcode opcode;
	int send_flags;
	union {
		__be32 imm_data;
	} ex;
};

/**
 * struct ib_ud_wr - a send request for a datagram QP
 * @wr: the part that is posted
 * @ah: the destination, of the QP's own domain
 * @remote_qpn: the destination's QP, of 24 bits
 * @remote_qkey: that QP's key. With the top bit set, the sending QP's own is used.
 */
struct ib_ud_wr {
	struct ib_send_wr wr;
	struct ib_ah *ah;
	u32 remote_qpn;
	u32 remote_qkey;
};

/**
 * ud_wr() - find a datagram's request from the part that was posted
 * @wr: that part
 *
 * Return: the request.
 */
static inline const struct ib_ud_wr *ud_wr(const struct ib_send_wr *wr)
{
	return container_of_const(wr, struct ib_ud_wr, wr);
}

/**
 * struct ib_recv_wr - a receive request
 * @next: the next request of the chain, or NULL
 * @wr_id: comes back in the completion
 * @sg_list: room for %IB_GRH_BYTES and the payload
 * @num_sge: the length of @sg_list
 */
struct ib_recv_wr {
	struct ib_recv_wr *next;
	u64 wr_id;
	struct ib_sge *sg_list;
	int num_sge;
};

int ironband_post_send(struct ib_qp *qp, const struct ib_send_wr *wr,
		       const struct ib_send_wr **bad_wr);
int ironband_post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr,
		       const struct ib_recv_wr **bad_wr);

/**
 * ib_post_send() - queue a chain of sends, and tell the card once
 * @qp: a QP that has reached %IB_QPS_RTS
 * @wr: the first request. Each is part of a &struct ib_ud_wr.
 * @bad_wr: optional. On failure it gets the first request that was not posted;
 *	those before it go ahead.
 *
 * The requests, their scatter lists and their address handles are the caller's
 * again on return. The buffers are the card's until their send has completed.
 *
 * Context: Any.
 * Return: 0, -ENOMEM if the queue is full, or -EINVAL for the QP's state, too
 * many scatter entries, or a bad opcode, flag, key, length or destination.
 */
static inline int ib_post_send(struct ib_qp *qp, const struct ib_send_wr *wr,
			       const struct ib_send_wr **bad_wr)
{
	return ironband_post_send(qp, wr, bad_wr);
}

/**
 * ib_post_recv() - queue a chain of receives, and tell the card once
 * @qp: a QP that has left %IB_QPS_RESET
 * @wr: the first request
 * @bad_wr: as for ib_post_send()
 *
 * Context: Any.
 * Return: 0, -ENOMEM if the queue is full, or -EINVAL for the QP's state, too
 * many scatter entries, or a bad key or length.
 */
static inline int ib_post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr,
			       const struct ib_recv_wr **bad_wr)
{
	return ironband_post_recv(qp, wr, bad_wr);
}

/*
 * DMA mapping: the functions of <linux/dma-mapping.h>, with their rules, for a
 * device's bus device. Unmap everything before the client's remove() returns.
 */

/**
 * ib_dma_map_single() - map kernel memory for a device
 * @device: the device
 * @cpu_addr: memory from kmalloc() or the page allocator
 * @size: its length
 * @direction: which way the data goes
 *
 * Return: the address for a &struct ib_sge, to be checked with ib_dma_mapping_error().
 */
static inline u64 ib_dma_map_single(struct ib_device *device, void *cpu_addr, size_t size,
				    enum dma_data_direction direction)
{
	return dma_map_single(device->dma_device, cpu_addr, size, direction);
}

/**
 * ib_dma_unmap_single() - undo ib_dma_map_single()
 * @device: the device
 * @addr: the mapped address
 * @size: the length that was mapped
 * @direction: the direction that was mapped
 */
static inline void ib_dma_unmap_single(struct ib_device *device, u64 addr, size_t size,
				       enum dma_data_direction direction)
{
	dma_unmap_single(device->dma_device, addr, size, direction);
}

/**
 * ib_dma_map_page() - map part of a page for a device
 * @device: the device
 * @page: the page
 * @offset: where the part starts
 * @size: its length
 * @direction: which way the data goes
 *
 * Return: the address for a &struct ib_sge, to be checked with ib_dma_mapping_error().
 */
static inline u64 ib_dma_map_page(struct ib_device *device, struct page *page,
				  unsigned long offset, size_t size,
				  enum dma_data_direction direction)
{
	return dma_map_page(device->dma_device, page, offset, size, direction);
}

/**
 * ib_dma_unmap_page() - undo ib_dma_map_page()
 * @device: the device
 * @addr: the mapped address
 * @size: the length that was mapped
 * @direction: the direction that was mapped
 */
static inline void ib_dma_unmap_page(struct ib_device *device, u64 addr, size_t size,
				     enum dma_data_direction direction)
{
	dma_unmap_page(device->dma_device, addr, size, direction);
}

/**
 * ib_dma_mapping_error() - check a new mapping
 * @device: the device
 * @addr: what the mapping returned
 *
 * Return: 0, or -ENOMEM if it failed.
 */
static inline int ib_dma_mapping_error(struct ib_device *device, u64 addr)
{
	return dma_mapping_error(device->dma_device, addr);
}

/**
 * ib_dma_sync_single_for_cpu() - let the CPU use memory that stays mapped
 * @device: the device
 * @addr: an address within a mapping
 * @size: how many bytes from there
 * @direction: the direction that was mapped
 */
static inline void ib_dma_sync_single_for_cpu(struct ib_device *device, u64 addr, size_t size,
					      enum dma_data_direction direction)
{
	dma_sync_single_for_cpu(device->dma_device, addr, size, direction);
}

/**
 * ib_dma_sync_single_for_device() - give such memory back to the device
 * @device: the device
 * @addr: an address within a mapping
 * @size: how many bytes from there
 * @direction: the direction that was mapped
 */
static inline void ib_dma_sync_single_for_device(struct ib_device *device, u64 addr, size_t size,
						 enum dma_data_direction direction)
{
	dma_sync_single_for_device(device->dma_device, addr, size, direction);
}

#endif /* _RDMA_IRONBAND_H */
