// SPDX-License-Identifier: GPL-2.0

#include <linux/netdevice.h>
#include <linux/skbuff.h>
#include <net/netdev_lock.h>
#include <net/page_pool/helpers.h>
#include <net/sock.h>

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

void kext_page_pool_free(struct page_pool *pool, struct page *page)
{
	page_pool_put_full_page(pool, page, false);
}

/*
 * Makes a packet of the len bytes at offset in an skb that counts as empty.
 * They start with the link header. One that has no page of a pool is marked
 * too, which does no harm and lets GRO merge the two.
 */
bool kext_page_pool_frame(struct napi_struct *napi, struct sk_buff *skb,
			  unsigned int offset, unsigned int len,
			  __be16 protocol, u8 pkt_type, bool checksum_ok)
{
	struct net_device *dev = napi->dev;
	unsigned int header_len = dev->hard_header_len;

	skb_mark_for_recycle(skb);
	if (unlikely(!netif_running(dev) || len < header_len))
		return false;

	skb_reserve(skb, offset + header_len);
	skb_set_mac_header(skb, -header_len);
	__skb_put(skb, len - header_len);
	skb->dev = dev;
	skb->protocol = protocol;
	if (unlikely(pkt_type != PACKET_HOST))
		skb->pkt_type = pkt_type;
	if (checksum_ok)
		skb->ip_summed = CHECKSUM_UNNECESSARY;
	return true;
}

void kext_skb_add_rx_frag(struct sk_buff *skb, struct page *page,
			  unsigned int offset, unsigned int len, unsigned int truesize)
{
	skb_add_rx_frag(skb, skb_shinfo(skb)->nr_frags, page, offset, len, truesize);
}

/*
 * Makes a packet of len bytes from the start of some pages, behind padding
 * zeros. It copies the first few. If there are more and it succeeds, it takes
 * the pages that the packet lies in.
 */
struct sk_buff *kext_page_pool_frame_chain(struct napi_struct *napi,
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
		return NULL;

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
	return skb;
}
