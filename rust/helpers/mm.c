// SPDX-License-Identifier: GPL-2.0

#include <linux/mm.h>
#include <linux/mm_inline.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/uaccess.h>

unsigned long kext_totalram_pages(void)
{
	return totalram_pages();
}

unsigned long kext_clear_user(void __user *to, unsigned long len)
{
	return clear_user(to, len);
}

unsigned long kext_memlock_limit(void)
{
	return rlimit(RLIMIT_MEMLOCK);
}

s64 kext_mm_add_pinned(struct mm_struct *mm, s64 pages)
{
	return atomic64_add_return(pages, &mm->pinned_vm);
}

size_t kext_num_pages_contiguous(struct page **pages, size_t count)
{
	return num_pages_contiguous(pages, count);
}

void kext_cond_resched(void)
{
	cond_resched();
}

unsigned int kext_memalloc_noio_save(void)
{
	return memalloc_noio_save();
}

void kext_memalloc_noio_restore(unsigned int flags)
{
	memalloc_noio_restore(flags);
}

unsigned long kext_page_to_pfn(struct page *page)
{
	return page_to_pfn(page);
}

void kext_vma_set_io(struct vm_area_struct *vma,
		     const struct vm_operations_struct *ops, void *owner)
{
	vm_flags_set(vma, VM_IO | VM_PFNMAP | VM_DONTEXPAND | VM_DONTDUMP);
	vma->vm_ops = ops;
	vma->vm_private_data = owner;
}

void kext_vma_zap(struct vm_area_struct *vma)
{
	zap_special_vma_range(vma, vma->vm_start, vma->vm_end - vma->vm_start);
}

void *kext_vmf_owner(struct vm_fault *vmf)
{
	return vmf->vma->vm_private_data;
}

vm_fault_t kext_vmf_insert_pfn(struct vm_fault *vmf, unsigned long pfn)
{
	return vmf_insert_pfn(vmf->vma, vmf->address, pfn);
}

vm_fault_t kext_vmf_insert_io(struct vm_fault *vmf, unsigned long pfn,
			      bool combines)
{
	pgprot_t prot = pgprot_decrypted(vmf->vma->vm_page_prot);

	prot = combines ? pgprot_writecombine(prot) : pgprot_noncached(prot);
	return vmf_insert_pfn_prot(vmf->vma, vmf->address, pfn, prot);
}
