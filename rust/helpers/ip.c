// SPDX-License-Identifier: GPL-2.0

#include <linux/inetdevice.h>
#include <linux/netdevice.h>
#include <linux/nsproxy.h>
#include <net/addrconf.h>
#include <net/ip.h>
#include <net/ipv6.h>
#include <net/neighbour.h>
#include <net/route.h>

/* What an interface was like at one moment. */
struct kext_link {
	int index;
	u16 type;
	u8 addr_len;
	u8 addr[MAX_ADDR_LEN];
	u8 broadcast[MAX_ADDR_LEN];
};

static void kext_describe_link(const struct net_device *dev, struct kext_link *link)
{
	link->index = READ_ONCE(dev->ifindex);
	link->type = dev->type;
	link->addr_len = dev->addr_len;
	memcpy(link->addr, dev->dev_addr, MAX_ADDR_LEN);
	memcpy(link->broadcast, dev->broadcast, MAX_ADDR_LEN);
}

struct net *kext_get_current_net(void)
{
	return current->nsproxy ? get_net(current->nsproxy->net_ns) : NULL;
}

void kext_put_net(struct net *net)
{
	put_net(net);
}

void kext_net_local_ports(struct net *net, int *low, int *high)
{
	inet_get_local_port_range(net, low, high);
}

bool kext_net_binds_v6_only(const struct net *net)
{
#if IS_ENABLED(CONFIG_IPV6)
	return READ_ONCE(net->ipv6.sysctl.bindv6only);
#else
	return false;
#endif
}

/* Describes the first interface whose index is at least @from. */
bool kext_net_link_from(struct net *net, unsigned long from, struct kext_link *link)
{
	struct net_device *dev;

	guard(rcu)();
	dev = xa_find(&net->dev_by_index, &from, ULONG_MAX, XA_PRESENT);
	if (dev)
		kext_describe_link(dev, link);
	return dev;
}

/* Returns the index of the interface that has @addr, or 0. */
int kext_net_owner_of_ipv4(struct net *net, __be32 addr)
{
	struct net_device *dev;

	guard(rcu)();
	dev = __ip_dev_find(net, addr, false);
	return dev ? READ_ONCE(dev->ifindex) : 0;
}

/* The same, among all interfaces if @scope is 0, and otherwise for that one. */
int kext_net_owner_of_ipv6(struct net *net, const u8 *bytes, int scope)
{
#if IS_ENABLED(CONFIG_IPV6)
	struct net_device *dev;
	struct in6_addr addr;

	memcpy(&addr, bytes, sizeof(addr));
	guard(rcu)();
	for_each_netdev_rcu(net, dev)
		if ((!scope || dev->ifindex == scope) && ipv6_chk_addr(net, &addr, dev, 1))
			return READ_ONCE(dev->ifindex);
#endif
	return 0;
}

/*
 * Releases @dst. Returns 1 if it has filled in @hop, and 0 if it has asked the
 * link for that address instead.
 */
static int kext_follow_route(struct dst_entry *dst, const void *daddr,
			     struct kext_link *link, u8 *hop)
{
	struct neighbour *neigh = dst_neigh_lookup(dst, daddr);
	bool known;

	dst_release(dst);
	if (!neigh)
		return -ENOBUFS;

	kext_describe_link(neigh->dev, link);
	read_lock_bh(&neigh->lock);
	known = neigh->nud_state & NUD_VALID;
	memcpy(hop, neigh->ha, neigh->dev->addr_len);
	read_unlock_bh(&neigh->lock);
	/* A stale entry serves, and this has it checked. */
	neigh_event_send(neigh, NULL);
	neigh_release(neigh);
	return known;
}

/* A source of zero is replaced with the route's. */
int kext_net_route_ipv4(struct net *net, __be32 *saddr, __be32 daddr, int oif,
			struct kext_link *link, u8 *hop)
{
	struct flowi4 flow = { .flowi4_oif = oif, .saddr = *saddr, .daddr = daddr };
	struct rtable *rt = ip_route_output_key(net, &flow);

	if (IS_ERR(rt))
		return PTR_ERR(rt);
	*saddr = flow.saddr;
	return kext_follow_route(&rt->dst, &daddr, link, hop);
}

int kext_net_route_ipv6(struct net *net, u8 *saddr, const u8 *daddr, int oif,
			struct kext_link *link, u8 *hop)
{
#if IS_ENABLED(CONFIG_IPV6)
	struct flowi6 flow = { .flowi6_oif = oif };
	struct dst_entry *dst;

	if (!ipv6_mod_enabled())
		return -EAFNOSUPPORT;
	memcpy(&flow.saddr, saddr, sizeof(flow.saddr));
	memcpy(&flow.daddr, daddr, sizeof(flow.daddr));
	dst = ip6_dst_lookup_flow(net, NULL, &flow, NULL);
	if (IS_ERR(dst))
		return PTR_ERR(dst);
	memcpy(saddr, &flow.saddr, sizeof(flow.saddr));
	return kext_follow_route(dst, &flow.daddr, link, hop);
#else
	return -EAFNOSUPPORT;
#endif
}
