// SPDX-License-Identifier: GPL-2.0

#include <linux/netdevice.h>
#include <linux/skbuff.h>
#include <linux/tcp.h>
#include <linux/udp.h>
#include <net/gso.h>

/* The features that a device needs to send @skb as it is. */
netdev_features_t kext_skb_needed_features(const struct sk_buff *skb)
{
	netdev_features_t needed = 0;

	if (skb->ip_summed == CHECKSUM_PARTIAL)
		needed = skb->protocol == htons(ETH_P_IP) ? NETIF_F_IP_CSUM : NETIF_F_IPV6_CSUM;
	if (skb_is_gso(skb))
		needed |= (netdev_features_t)(skb_shinfo(skb)->gso_type & ~SKB_GSO_DODGY)
			  << NETIF_F_GSO_SHIFT;
	return needed;
}

/* Whether the unfinished checksum of @skb is that of a header at @start. */
bool kext_skb_has_checksum_at(const struct sk_buff *skb, int start, bool is_tcp)
{
	return skb->ip_summed == CHECKSUM_PARTIAL &&
	       skb_checksum_start_offset(skb) == start &&
	       skb->csum_offset == (is_tcp ? offsetof(struct tcphdr, check) :
					     offsetof(struct udphdr, check));
}

/*
 * Gives a packet that has come in such a checksum. With an @mss that it
 * exceeds, it also stands for several.
 */
bool kext_skb_set_unfinished(struct sk_buff *skb, u8 start, bool is_tcp, u16 mss)
{
	unsigned int headers = start + (is_tcp ? sizeof(struct tcphdr) : sizeof(struct udphdr));
	struct skb_shared_info *info = skb_shinfo(skb);

	if (headers > skb_headlen(skb) ||
	    !skb_partial_csum_set(skb, start, is_tcp ? offsetof(struct tcphdr, check) :
						       offsetof(struct udphdr, check)))
		return false;
	if (is_tcp)
		headers = max(headers, start + tcp_hdrlen(skb));
	if (headers > skb_headlen(skb) || skb->len > GSO_LEGACY_MAX_SIZE - 1)
		return false;
	if (mss && skb->len - headers > mss) {
		info->gso_size = mss;
		info->gso_segs = DIV_ROUND_UP(skb->len - headers, mss);
		if (!is_tcp)
			info->gso_type = SKB_GSO_UDP_L4;
		else if (skb->protocol == htons(ETH_P_IP))
			info->gso_type = SKB_GSO_TCPV4;
		else
			info->gso_type = SKB_GSO_TCPV6;
	}
	return true;
}

/* Returns the list of the segments of @skb, or NULL. */
struct sk_buff *kext_skb_gso_segment(struct sk_buff *skb, netdev_features_t offloads)
{
	struct sk_buff *segs = skb_gso_segment(skb, NETIF_F_SG | (offloads & NETIF_F_CSUM_MASK));

	return IS_ERR(segs) ? NULL : segs;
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
