// SPDX-License-Identifier: GPL-2.0

#ifdef IRONBAND_KUNIT

#include <linux/dma-direct.h>

int kext_dma_enable(struct device *dev)
{
	return dma_coerce_mask_and_coherent(dev, DMA_BIT_MASK(64));
}

void *kext_dma_to_virt(struct device *dev, dma_addr_t addr)
{
	return phys_to_virt(dma_to_phys(dev, addr));
}

#endif
