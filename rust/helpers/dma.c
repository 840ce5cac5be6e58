// SPDX-License-Identifier: GPL-2.0

#include <linux/device.h>
#include <linux/dma-mapping.h>
#include <linux/scatterlist.h>

void *kext_devres_alloc(dr_release_t release, size_t size)
{
	return devres_alloc(release, size, GFP_KERNEL);
}

int kext_dma_map_single(struct device *dev, void *ptr, size_t size,
			enum dma_data_direction dir, dma_addr_t *addr)
{
	*addr = dma_map_single(dev, ptr, size, dir);
	return dma_mapping_error(dev, *addr);
}

void kext_dma_unmap_single(struct device *dev, dma_addr_t addr, size_t size,
			   enum dma_data_direction dir)
{
	dma_unmap_single(dev, addr, size, dir);
}

bool kext_dma_dev_need_sync(const struct device *dev)
{
	return dma_dev_need_sync(dev);
}

void kext_dma_sync_single_for_cpu(struct device *dev, dma_addr_t addr,
				  size_t size, enum dma_data_direction dir)
{
	dma_sync_single_for_cpu(dev, addr, size, dir);
}

void kext_dma_sync_single_for_device(struct device *dev, dma_addr_t addr,
				     size_t size, enum dma_data_direction dir)
{
	dma_sync_single_for_device(dev, addr, size, dir);
}

void kext_dma_set_max_seg_size(struct device *dev, unsigned int size)
{
	dma_set_max_seg_size(dev, size);
}

/* Both return the next entry. */
struct scatterlist *kext_sg_set_pages(struct scatterlist *sg, struct page *page,
				      unsigned int len)
{
	sg_set_page(sg, page, len, 0);
	return sg_next(sg);
}

struct scatterlist *kext_sg_dma_segment(struct scatterlist *sg,
					dma_addr_t *addr, unsigned int *len)
{
	*addr = sg_dma_address(sg);
	*len = sg_dma_len(sg);
	return sg_next(sg);
}
