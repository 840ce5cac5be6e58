/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Included before the debug kernel's unwinder, which asks of each return
 * address whether it is code. Linux looks a module's address up under RCU, so
 * lockdep would check a lock for every frame of every recorded stack. With
 * frame pointers, it is enough that the address is in the image or a module.
 */

#include <linux/kernel.h>

#define __kernel_text_address(address) ((address) >= __START_KERNEL_map)
