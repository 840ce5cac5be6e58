// SPDX-License-Identifier: GPL-2.0

#include <linux/workqueue.h>

struct workqueue_struct *kext_alloc_ordered_workqueue(const char *name)
{
	return alloc_ordered_workqueue("%s", 0, name);
}

void kext_init_delayed_work(struct delayed_work *dwork, work_func_t func,
			    const char *name, struct lock_class_key *key)
{
	INIT_DELAYED_WORK(dwork, func);
	lockdep_init_map(&dwork->work.lockdep_map, name, key, 0);
}

void kext_mod_delayed_work(struct workqueue_struct *wq,
			   struct delayed_work *dwork, unsigned long delay)
{
	mod_delayed_work(wq, dwork, delay);
}

void kext_queue_delayed_work(struct workqueue_struct *wq,
			     struct delayed_work *dwork, unsigned long delay)
{
	queue_delayed_work(wq, dwork, delay);
}
