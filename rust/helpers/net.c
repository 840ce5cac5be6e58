// SPDX-License-Identifier: GPL-2.0

#include <linux/debugfs.h>
#include <linux/icmpv6.h>
#include <linux/netdevice.h>
#include <linux/seq_file.h>
#include <linux/skbuff.h>
#include <linux/tcp.h>
#include <net/dst_metadata.h>
#include <net/icmp.h>
#include <net/netdev_lock.h>
#include <net/page_pool/helpers.h>
#include <net/pkt_sched.h>
#include <net/rtnetlink.h>
#include <net/sock.h>

static const struct net_device_ops kext_no_netdev_ops;

void kext_netdev_setup(struct net_device *dev)
{
	dev->netdev_ops = &kext_no_netdev_ops;
	dev->flags = IFF_BROADCAST | IFF_MULTICAST;
	dev->priv_flags |= IFF_DISABLE_NETPOLL;
	dev->tx_queue_len = DEFAULT_TX_QUEUE_LEN;
	/* A packet that is too long needs its route, and a bond asks only once. */
	netif_keep_dst(dev);
}

/*
 * The stack may be done with a device that has failed only once RTNL is free.
 * It makes no call to the driver meanwhile.
 */
int kext_register_netdevice(struct net_device *dev, struct net *net,
			    void (*destructor)(struct net_device *))
{
	int err;

	if (net)
		dev_net_set(dev, net);
	err = register_netdevice(dev);
	if (err) {
		dev->netdev_ops = &kext_no_netdev_ops;
		dev->rtnl_link_ops = NULL;
		synchronize_net();
		return err;
	}
	dev->priv_destructor = destructor;
	return 0;
}

int kext_rtnl_lock_or_restart(void)
{
	return rtnl_trylock() ? 0 : restart_syscall();
}

/* The device that @params names as the link of @child, if it is of that kind. */
struct net_device *kext_rtnl_parent_of(const struct net_device *child,
				       struct rtnl_newlink_params *params)
{
	struct net_device *parent;

	if (!params->tb[IFLA_LINK])
		return ERR_PTR(-EINVAL);
	parent = __dev_get_by_index(rtnl_newlink_link_net(params),
				    nla_get_u32(params->tb[IFLA_LINK]));
	if (!parent || parent->rtnl_link_ops != child->rtnl_link_ops)
		return ERR_PTR(-ENODEV);
	return parent;
}

void kext_extack_set_message(struct netlink_ext_ack *extack, const char *text)
{
	NL_SET_ERR_MSG_FMT(extack, "%s", text);
}

int kext_netdev_set_running(struct net_device *dev, bool up)
{
	unsigned int flags = dev->flags & ~IFF_UP;

	if (up == !!(dev->flags & IFF_UP))
		return 0;
	return dev_change_flags(dev, up ? flags | IFF_UP : flags, NULL);
}

/* Frees @skb. A device that is running keeps its namespace in being. */
void kext_netdev_report_too_long(struct net_device *dev, struct sk_buff *skb,
				 u32 mtu)
{
	guard(rcu)();
	if (skb->dev == dev && netif_running(dev) && skb_valid_dst(skb)) {
		skb_dst_update_pmtu_no_confirm(skb, mtu);
		skb_pull(skb, skb_network_offset(skb));
		if (skb->protocol == htons(ETH_P_IP))
			icmp_ndo_send(skb, ICMP_DEST_UNREACH, ICMP_FRAG_NEEDED, htonl(mtu));
		else if (skb->protocol == htons(ETH_P_IPV6))
			icmpv6_ndo_send(skb, ICMPV6_PKT_TOOBIG, 0, mtu);
	}
	kfree_skb_reason(skb, SKB_DROP_REASON_PKT_TOO_BIG);
}

void kext_netdev_log(const struct net_device *dev, bool is_warning,
		     const char *text, int len)
{
	netdev_printk(is_warning ? KERN_WARNING : KERN_DEBUG, dev, "%.*s\n", len, text);
}

bool kext_netdev_is_in_current_net(const struct net_device *dev)
{
	return net_eq(dev_net(dev), current->nsproxy->net_ns);
}

bool kext_netif_running(const struct net_device *dev)
{
	return netif_running(dev);
}

bool kext_netif_carrier_ok(const struct net_device *dev)
{
	return netif_carrier_ok(dev);
}

void kext_netdev_set_addresses(struct net_device *dev, const u8 *own,
			       const u8 *broadcast)
{
	netif_addr_lock_bh(dev);
	dev_addr_set(dev, own);
	memcpy(dev->broadcast, broadcast, dev->addr_len);
	netif_addr_unlock_bh(dev);
}

bool kext_netdev_xmit_more(void)
{
	return netdev_xmit_more();
}

void kext_netif_tx_lock_bh(struct netdev_queue *txq)
{
	__netif_tx_lock_bh(txq);
}

void kext_netif_tx_unlock_bh(struct netdev_queue *txq)
{
	__netif_tx_unlock_bh(txq);
}

void kext_netif_tx_stop_queue(struct netdev_queue *txq)
{
	netif_tx_stop_queue(txq);
}

/* Only a device that is running is sure to have a qdisc to wake. */
void kext_netif_tx_wake_queue(struct netdev_queue *txq)
{
	if (netif_running(txq->dev))
		netif_tx_wake_queue(txq);
	else
		netif_tx_start_queue(txq);
}

void kext_netif_napi_add(struct net_device *dev, struct napi_struct *napi,
			 int (*poll)(struct napi_struct *, int), bool receives)
{
	if (receives)
		netif_napi_add(dev, napi, poll);
	else
		netif_napi_add_tx(dev, napi, poll);
}

void kext_netif_napi_del(struct napi_struct *napi)
{
	netif_napi_del(napi);
}

void kext_napi_schedule(struct napi_struct *napi)
{
	napi_schedule(napi);
}

/* Polls once, for an interrupt that came while the instance was disabled. */
void kext_napi_enable_and_poll(struct napi_struct *napi)
{
	napi_enable(napi);
	local_bh_disable();
	napi_schedule(napi);
	local_bh_enable();
}

bool kext_skb_needs_checksum(const struct sk_buff *skb)
{
	return skb->ip_summed == CHECKSUM_PARTIAL;
}

/* 0 unless the TCP header's length can be read. */
unsigned int kext_skb_tcp_all_headers(const struct sk_buff *skb)
{
	int offset;

	if (!skb_transport_header_was_set(skb))
		return 0;
	offset = skb_transport_offset(skb);
	if (offset < 0 || offset + sizeof(struct tcphdr) > skb_headlen(skb))
		return 0;
	return skb_tcp_all_headers(skb);
}

int kext_skb_linearize(struct sk_buff *skb)
{
	return skb_linearize(skb);
}

void kext_skb_orphan(struct sk_buff *skb)
{
	skb_orphan(skb);
}

dma_addr_t kext_skb_head_dma_map(struct device *dev, void *data, unsigned int len)
{
	dma_addr_t addr = dma_map_page(dev, virt_to_page(data), offset_in_page(data),
				       len, DMA_TO_DEVICE);

	return dma_mapping_error(dev, addr) ? DMA_MAPPING_ERROR : addr;
}

dma_addr_t kext_skb_frag_dma_map(struct device *dev, const skb_frag_t *frag)
{
	dma_addr_t addr = skb_frag_dma_map(dev, frag);

	return dma_mapping_error(dev, addr) ? DMA_MAPPING_ERROR : addr;
}

enum {
	/* What a page must keep free behind a packet to become an skb. */
	KEXT_SKB_TAILROOM = SKB_DATA_ALIGN(sizeof(struct skb_shared_info)),
	/* What brings the data of an skb from NAPI back to a multiple of four. */
	KEXT_SKB_REALIGNMENT = -NET_IP_ALIGN & 3,
};

/* The pool would pass __GFP_ZERO on to its xarray, whose slab cache forbids it. */
static void kext_page_pool_clear(netmem_ref netmem, void *unused)
{
	struct page *page = netmem_to_page(netmem);

	memset(page_address(page), 0, page_size(page));
}

/*
 * Makes a pool whose new pages are zeros. The core unlinks pools from a device
 * only as it unregisters that, so no other may be named.
 */
struct page_pool *kext_page_pool_create(struct net_device *netdev,
					unsigned int order, unsigned int pool_size)
{
	struct page_pool_params params = {
		.order = order,
		.pool_size = min(pool_size, 16384U),
		.nid = NUMA_NO_NODE,
		.dev = netdev->dev.parent,
		.dma_dir = DMA_FROM_DEVICE,
		.flags = PP_FLAG_DMA_MAP,
		.init_callback = want_init_on_alloc(0) ? NULL : kext_page_pool_clear,
	};
	struct page_pool *pool;

	netdev_lock(netdev);
	if (netdev->reg_state == NETREG_REGISTERED)
		params.netdev = netdev;
	pool = page_pool_create(&params);
	netdev_unlock(netdev);
	return pool;
}

/* Whether a socket that swap depends on entitles packets to the reserves. */
bool kext_sk_memalloc_socks(void)
{
	return sk_memalloc_socks();
}

dma_addr_t kext_page_pool_get_dma_addr(const struct page *page)
{
	return page_pool_get_dma_addr(page);
}

void *kext_page_address(const struct page *page)
{
	return page_address(page);
}

/*
 * Returns the address of a page of @pool. Sets @addr to byte @offset of its
 * mapping, and says whether that needs syncing.
 */
void *kext_page_pool_locate(struct page_pool *pool, struct page *page,
			    u32 offset, dma_addr_t *addr, bool *needs_sync)
{
	*addr = page_pool_get_dma_addr(page) + offset;
	*needs_sync = dma_dev_need_sync(pool->p.dev);
	return page_address(page);
}

void kext_page_pool_free_address(struct page_pool *pool, void *data)
{
	page_pool_put_full_page(pool, virt_to_head_page(data), false);
}

void kext_page_pool_free(struct page_pool *pool, struct page *page)
{
	page_pool_put_full_page(pool, page, false);
}

/*
 * Passes up the len bytes at offset in an skb that counts as empty. They start
 * with the link header. It takes the skb even when it fails. One that has no
 * page of a pool is marked too, which does no harm and lets GRO merge the two.
 */
bool kext_page_pool_receive(struct napi_struct *napi, struct sk_buff *skb,
			    unsigned int offset, unsigned int len,
			    __be16 protocol, u8 pkt_type, bool checksum_ok)
{
	struct net_device *dev = napi->dev;
	unsigned int header_len = dev->hard_header_len;

	skb_mark_for_recycle(skb);
	if (unlikely(!netif_running(dev) || len < header_len)) {
		kfree_skb(skb);
		return false;
	}

	skb_reserve(skb, offset + header_len);
	skb_set_mac_header(skb, -header_len);
	__skb_put(skb, len - header_len);
	skb->dev = dev;
	skb->protocol = protocol;
	if (unlikely(pkt_type != PACKET_HOST))
		skb->pkt_type = pkt_type;
	if (checksum_ok && (dev->features & NETIF_F_RXCSUM))
		skb->ip_summed = CHECKSUM_UNNECESSARY;
	napi_gro_receive(napi, skb);
	return true;
}

/*
 * Passes up len bytes from the start of some pages, behind padding zeros. It
 * copies the first few. If there are more and it succeeds, it takes the pages
 * that the packet lies in.
 */
bool kext_page_pool_receive_chain(struct napi_struct *napi,
				  struct page *const *pages, unsigned int len,
				  unsigned int copied, unsigned int padding,
				  __be16 protocol)
{
	unsigned int count = DIV_ROUND_UP(len, PAGE_SIZE), i;
	struct net_device *dev = napi->dev;
	struct sk_buff *skb = NULL;

	if (likely(netif_running(dev) && padding + copied >= dev->hard_header_len))
		skb = napi_alloc_skb(napi, KEXT_SKB_REALIGNMENT + padding + copied);
	if (unlikely(!skb))
		return false;

	skb_reserve(skb, KEXT_SKB_REALIGNMENT);
	skb_reset_mac_header(skb);
	__skb_put_zero(skb, padding);
	__skb_put_data(skb, page_address(pages[0]), copied);
	__skb_pull(skb, dev->hard_header_len);
	if (len > copied) {
		struct skb_shared_info *info = skb_shinfo(skb);
		skb_frag_t *frags = info->frags;

		for (i = 0; i < count; i++) {
			struct page *page = pages[i];

			skb_frag_fill_page_desc(frags + i, page, 0, PAGE_SIZE);
			if (unlikely(page_is_pfmemalloc(page)))
				skb->pfmemalloc = true;
		}
		skb_frag_size_sub(frags + count - 1, count * PAGE_SIZE - len);
		skb_frag_size_sub(frags, copied);
		skb_frag_off_add(frags, copied);
		info->nr_frags = count;
		skb->len += len - copied;
		skb->data_len = len - copied;
		skb->truesize += count * PAGE_SIZE;
	}
	skb_mark_for_recycle(skb);
	skb->protocol = protocol;
	napi_gro_receive(napi, skb);
	return true;
}

unsigned long kext_jiffies(void)
{
	return jiffies;
}

struct kext_debugfs_text {
	int (*show)(const struct kext_debugfs_text *text, struct seq_file *out);
};

static int kext_debugfs_text_show(struct seq_file *out, void *unused)
{
	const struct kext_debugfs_text *text = out->private;

	return text->show(text, out);
}
DEFINE_SHOW_ATTRIBUTE(kext_debugfs_text);

struct dentry *kext_debugfs_create_dir(const char *name)
{
	return debugfs_create_dir(name, NULL);
}

struct dentry *kext_debugfs_create_text(const char *name, struct dentry *parent,
					const struct kext_debugfs_text *text)
{
	return debugfs_create_file(name, 0444, parent, (void *)text,
				   &kext_debugfs_text_fops);
}

void kext_debugfs_remove(struct dentry *entry)
{
	debugfs_remove(entry);
}
