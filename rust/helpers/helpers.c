// SPDX-License-Identifier: GPL-2.0
/*
 * Callable forms of the inline functions and macros that kernel_ext needs.
 * bindgen reads this file too, so its headers decide what Rust can see.
 */

#include <linux/anon_inodes.h>
#include <linux/cdev.h>
#include <linux/completion.h>
#include <linux/etherdevice.h>
#include <linux/ethtool.h>
#include <linux/if_arp.h>
#include <linux/inetdevice.h>
#include <linux/miscdevice.h>
#include <linux/netdevice.h>
#include <linux/pci.h>
#include <linux/poll.h>
#include <linux/rtnetlink.h>
#include <linux/sysctl.h>
#include <linux/sysfs.h>

#include "cgroup.c"
#include "configfs.c"
#include "device.c"
#include "dim.c"
#include "dma.c"
#include "fs.c"
#include "ip.c"
#include "kunit.c"
#include "mm.c"
#include "module.c"
#include "net.c"
#include "netlink.c"
#include "page_pool.c"
#include "ratelimit.c"
#include "skb.c"
#include "workqueue.c"

#include "trace.c"
