// SPDX-License-Identifier: GPL-2.0

#include <linux/debugfs.h>
#include <linux/icmpv6.h>
#include <linux/netdevice.h>
#include <linux/seq_file.h>
#include <linux/skbuff.h>
#include <net/dst_metadata.h>
#include <net/icmp.h>
#include <net/pkt_sched.h>
#include <net/rtnetlink.h>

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

void kext_netdev_queue_set_min_limit(struct netdev_queue *txq, unsigned int bytes)
{
	netdev_queue_set_dql_min_limit(txq, bytes);
	netdev_tx_reset_queue(txq);
}

void kext_netdev_tx_sent_queue(struct netdev_queue *txq, unsigned int bytes)
{
	netdev_tx_sent_queue(txq, bytes);
}

/* It takes off no more than is outstanding, which would be a BUG(). */
void kext_netdev_tx_completed_queue(struct netdev_queue *txq, unsigned int bytes)
{
#ifdef CONFIG_BQL
	bytes = min(bytes, txq->dql.num_queued - txq->dql.num_completed);
#endif
	netdev_tx_completed_queue(txq, 0, bytes);
}

/* What a packet from GRO stays shorter than, or 0 if GRO is off. */
unsigned int kext_napi_gro_max_size(const struct napi_struct *napi)
{
	const struct net_device *dev = napi->dev;

	if (netif_elide_gro(dev))
		return 0;
	return min(READ_ONCE(dev->gro_max_size), READ_ONCE(dev->gro_ipv4_max_size));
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
