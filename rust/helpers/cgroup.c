// SPDX-License-Identifier: GPL-2.0

#include <linux/cgroup_rdma.h>

#ifdef CONFIG_CGROUP_RDMA

void kext_rdmacg_put(struct rdma_cgroup *cg)
{
	css_put(&cg->css);
}

#endif
