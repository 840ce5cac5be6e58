// SPDX-License-Identifier: GPL-2.0

#include <linux/inetdevice.h>
#include <linux/netdevice.h>
#include <linux/nsproxy.h>
#include <net/addrconf.h>
#include <net/ip.h>
#include <net/ip6_route.h>
#include <net/ip_fib.h>
#include <net/ipv6.h>
#include <net/neighbour.h>
#include <net/route.h>
#include <net/rtnetlink.h>

/* What an interface was like at one moment. */
struct kext_link {
	int index;
	u16 type;
	u8 addr_len;
	bool is_up;
	bool is_bond;
	u8 addr[MAX_ADDR_LEN];
	u8 broadcast[MAX_ADDR_LEN];
};

static void kext_describe_link(const struct net_device *dev, struct kext_link *link)
{
	link->index = READ_ONCE(dev->ifindex);
	link->type = dev->type;
	link->addr_len = dev->addr_len;
	link->is_up = READ_ONCE(dev->flags) & IFF_UP;
	link->is_bond = netif_is_bond_master(dev);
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

bool kext_net_link(struct net *net, int index, struct kext_link *link)
{
	struct net_device *dev;

	guard(rcu)();
	dev = dev_get_by_index_rcu(net, index);
	if (dev)
		kext_describe_link(dev, link);
	return dev;
}

int kext_notifier_from_errno(int err)
{
	return notifier_from_errno(err);
}

bool kext_netdev_is_of_kind(const struct net_device *dev, const char *kind)
{
	return dev->rtnl_link_ops && !strcmp(dev->rtnl_link_ops->kind, kind);
}

/*
 * Describes @dev, or the bond that it is in. Returns a reference to its
 * namespace, unless that is ending.
 */
struct net *kext_netdev_describe_master(struct net_device *dev, struct kext_link *link)
{
	struct net_device *master;

	guard(rcu)();
	master = netdev_master_upper_dev_get_rcu(dev);
	if (master && !netif_is_l3_master(master))
		dev = master;
	kext_describe_link(dev, link);
	return maybe_get_net(dev_net_rcu(dev));
}

/* Whether the routes lead from @saddr to @daddr through the interface @oif. */
bool kext_net_leads_to_ipv4(struct net *net, __be32 saddr, __be32 daddr, int oif)
{
	struct flowi4 flow = { .flowi4_oif = oif, .saddr = saddr, .daddr = daddr };
	struct fib_result route;

	guard(rcu)();
	return !fib_lookup(net, &flow, &route, FIB_LOOKUP_NOREF) &&
	       FIB_RES_DEV(route) && FIB_RES_DEV(route)->ifindex == oif;
}

bool kext_net_leads_to_ipv6(struct net *net, const u8 *from, const u8 *to, int oif)
{
	bool leads = false;
#if IS_ENABLED(CONFIG_IPV6)
	struct in6_addr saddr, daddr;
	struct rt6_info *rt;

	if (!ipv6_mod_enabled())
		return false;
	memcpy(&saddr, from, sizeof(saddr));
	memcpy(&daddr, to, sizeof(daddr));
	guard(rcu)();
	rt = rt6_lookup(net, &daddr, &saddr, oif, NULL,
			ipv6_addr_type(&daddr) & IPV6_ADDR_LINKLOCAL);
	if (rt) {
		leads = rt->rt6i_idev && rt->rt6i_idev->dev->ifindex == oif;
		ip6_rt_put(rt);
	}
#endif
	return leads;
}

/*
 * Returns the index of the interface that has @addr, or 0. It looks among all
 * interfaces if @scope is 0, and otherwise at that one.
 */
int kext_net_owner_of_ipv4(struct net *net, __be32 addr, int scope)
{
	struct in_device *in_dev;
	struct net_device *dev;

	guard(rcu)();
	if (!scope) {
		dev = __ip_dev_find(net, addr, false);
		return dev ? READ_ONCE(dev->ifindex) : 0;
	}
	dev = dev_get_by_index_rcu(net, scope);
	in_dev = dev ? __in_dev_get_rcu(dev) : NULL;
	return addr && in_dev && inet_confirm_addr(net, in_dev, 0, addr, RT_SCOPE_HOST) ? scope : 0;
}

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
			struct kext_link *link, u8 *hop, bool *has_gateway)
{
	struct flowi4 flow = { .flowi4_oif = oif, .saddr = *saddr, .daddr = daddr };
	struct rtable *rt = ip_route_output_key(net, &flow);

	if (IS_ERR(rt))
		return PTR_ERR(rt);
	*saddr = flow.saddr;
	*has_gateway = rt->rt_uses_gateway;
	return kext_follow_route(&rt->dst, &daddr, link, hop);
}

int kext_net_route_ipv6(struct net *net, u8 *saddr, const u8 *daddr, int oif,
			struct kext_link *link, u8 *hop, bool *has_gateway)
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
	*has_gateway = dst_rt6_info(dst)->rt6i_flags & RTF_GATEWAY;
	return kext_follow_route(dst, &flow.daddr, link, hop);
#else
	return -EAFNOSUPPORT;
#endif
}
