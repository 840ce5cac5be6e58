// SPDX-License-Identifier: GPL-2.0

#include <linux/configfs.h>

void kext_configfs_add_default_group(struct config_group *child, struct config_group *parent)
{
	configfs_add_default_group(child, parent);
}
