// SPDX-License-Identifier: GPL-2.0

#include <linux/device.h>
#include <linux/pci.h>

void kext_dev_set_uevent_suppress(struct device *dev, bool suppress)
{
	dev_set_uevent_suppress(dev, suppress);
}

bool kext_device_is_bound_to(struct device *dev, const char *driver)
{
	bool is_bound;

	if (!device_trylock(dev))
		return false;
	is_bound = dev->driver && !strcmp(dev->driver->name, driver);
	device_unlock(dev);
	return is_bound;
}

struct pci_driver *kext_pci_driver_of(struct pci_dev *pdev)
{
	return READ_ONCE(pdev->driver);
}

bool kext_pci_channel_offline(struct pci_dev *pdev)
{
	return pci_channel_offline(pdev);
}

void kext_device_lock(struct device *dev)
{
	device_lock(dev);
}

void kext_device_unlock(struct device *dev)
{
	device_unlock(dev);
}
