// SPDX-License-Identifier: GPL-2.0

#include <linux/device.h>

void kext_dev_set_uevent_suppress(struct device *dev, bool suppress)
{
	dev_set_uevent_suppress(dev, suppress);
}

bool kext_device_is_bound_to(struct device *dev, const char *driver)
{
	guard(device)(dev);
	return dev->driver && !strcmp(dev->driver->name, driver);
}

void kext_device_lock(struct device *dev)
{
	device_lock(dev);
}

void kext_device_unlock(struct device *dev)
{
	device_unlock(dev);
}
