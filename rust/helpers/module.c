// SPDX-License-Identifier: GPL-2.0

#include <linux/kmod.h>

int kext_request_module(const char *name)
{
	return request_module("%s", name);
}
