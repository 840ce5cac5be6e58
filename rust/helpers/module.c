// SPDX-License-Identifier: GPL-2.0

#include <linux/kmod.h>
#include <linux/module.h>

int kext_request_module(const char *name)
{
	return request_module("%s", name);
}

int kext_module_add_link(struct module *mod, const char *name)
{
#if defined(CONFIG_MODULES) && defined(CONFIG_SYSFS)
	if (mod)
		return sysfs_create_link(mod->mkobj.kobj.parent,
					 &mod->mkobj.kobj, name);
#endif
	return 0;
}

void kext_module_remove_link(struct module *mod, const char *name)
{
#if defined(CONFIG_MODULES) && defined(CONFIG_SYSFS)
	if (mod)
		sysfs_remove_link(mod->mkobj.kobj.parent, name);
#endif
}
