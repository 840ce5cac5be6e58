// SPDX-License-Identifier: GPL-2.0

#include <linux/nsproxy.h>
#include <net/netlink.h>
#include <net/netns/generic.h>

void *kext_net_generic(const struct net *net, unsigned int id)
{
	return net_generic(net, id);
}

void kext_net_passive_inc(struct net *net)
{
	net_passive_inc(net);
}

/* Modules reach net_passive_dec() only through this table. */
void kext_net_passive_dec(struct net *net)
{
	if (IS_ENABLED(CONFIG_NET_NS))
		net_ns_type_operations.drop_ns(&net->ns);
}

struct net *kext_get_net_ns_by_fd(int fd)
{
	return get_net_ns_by_fd(fd);
}

struct net *kext_maybe_get_net(struct net *net)
{
	return maybe_get_net(net);
}

bool kext_net_is_current(const struct net *net)
{
	return current->nsproxy && net_eq(current->nsproxy->net_ns, net);
}

struct sk_buff *kext_nlmsg_new(void)
{
	return nlmsg_new(NLMSG_DEFAULT_SIZE, GFP_KERNEL);
}

u32 kext_netlink_sender(struct sk_buff *skb)
{
	return NETLINK_CB(skb).portid;
}

struct net *kext_netlink_net(struct sk_buff *skb)
{
	return sock_net(skb->sk);
}

/* Returns the first message and steps over it, or NULL if there is no whole one. */
struct nlmsghdr *kext_nlmsg_pull(struct sk_buff *skb)
{
	struct nlmsghdr *nlh = nlmsg_hdr(skb);

	if (!nlmsg_ok(nlh, skb->len))
		return NULL;
	skb_pull(skb, min(NLMSG_ALIGN(nlh->nlmsg_len), skb->len));
	return nlh;
}

int kext_nlmsg_multicast(struct sock *sk, u32 group, const u8 *message, size_t len)
{
	struct sk_buff *skb = alloc_skb(len, GFP_KERNEL);

	if (!skb)
		return -ENOMEM;
	skb_put_data(skb, message, len);
	return nlmsg_multicast(sk, skb, 0, group, GFP_KERNEL);
}

/* Returns the zeroed room behind the data. */
u8 *kext_skb_clear_tail(struct sk_buff *skb, size_t *len)
{
	*len = skb_tailroom(skb);
	return memset(skb_tail_pointer(skb), 0, *len);
}

/* Both take the request, whose socket is the kernel's. */
int kext_nlmsg_reply(struct sk_buff *skb, struct sk_buff *reply)
{
	return nlmsg_unicast(skb->sk, reply, NETLINK_CB(skb).portid);
}

int kext_netlink_dump_start(struct sk_buff *skb, const struct nlmsghdr *nlh,
			    struct netlink_dump_control *control)
{
	return netlink_dump_start(skb->sk, skb, nlh, control);
}
