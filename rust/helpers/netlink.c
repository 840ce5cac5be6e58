// SPDX-License-Identifier: GPL-2.0

#include <net/netlink.h>
#include <net/netns/generic.h>

void *kext_net_generic(const struct net *net, unsigned int id)
{
	return net_generic(net, id);
}

struct sk_buff *kext_nlmsg_new(void)
{
	return nlmsg_new(NLMSG_DEFAULT_SIZE, GFP_KERNEL);
}

u32 kext_netlink_sender(struct sk_buff *skb)
{
	return NETLINK_CB(skb).portid;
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
