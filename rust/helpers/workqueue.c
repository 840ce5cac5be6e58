// SPDX-License-Identifier: GPL-2.0

#include <linux/timer.h>
#include <linux/workqueue.h>

struct workqueue_struct *kext_alloc_ordered_workqueue(const char *name,
						      bool for_reclaim)
{
	return alloc_ordered_workqueue("%s", for_reclaim ? WQ_MEM_RECLAIM : 0,
				       name);
}

void kext_init_work(struct work_struct *work, work_func_t func,
		    const char *name, struct lock_class_key *key)
{
	INIT_WORK(work, func);
	lockdep_init_map(&work->lockdep_map, name, key, 0);
}

void kext_queue_work(struct workqueue_struct *wq, struct work_struct *work)
{
	queue_work(wq, work);
}

void kext_timer_setup(struct timer_list *timer,
		      void (*func)(struct timer_list *))
{
	timer_setup(timer, func, 0);
}

void kext_timer_reduce_to_delay(struct timer_list *timer, unsigned long delay)
{
	timer_reduce(timer, jiffies + delay);
}
