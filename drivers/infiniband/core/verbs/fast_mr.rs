// SPDX-License-Identifier: GPL-2.0

//! Regions that work requests register and invalidate, with no firmware command.

use super::{require, Access, FastReg, Mr, Pd};
use kernel::prelude::*;
use kernel_ext::dma::{Buffer, Mapped, Segment, ToDevice};

const ENTRY_LEN: usize = size_of::<u64>();

/// Cards read a page list in pieces of this size.
const LIST_ALIGNMENT: usize = 64;

/// A region for fast registration. It starts out free, and so gives access to nothing.
///
/// [`LentMr`](super::LentMr) is the safe way to use it. Creating and dropping it sleeps, and all
/// else works in any context.
pub struct FastMr {
    // Dropped before the list.
    mr: Mr,
    list: Buffer<ToDevice>,
    max_pages: usize,
    page_flags: u64,
    key: u32,
    pd: Pd,
}

impl FastMr {
    /// Creates a region in the kernel's domain `pd`, for up to `max_pages` at a time.
    ///
    /// Fails with `EOPNOTSUPP` if the device has no [`FastRegAttr`](crate::device::FastRegAttr),
    /// and with `EINVAL` beyond its limit.
    #[doc(alias = "ib_alloc_mr")]
    pub fn new(pd: &Pd, max_pages: u32) -> Result<Self> {
        let device = pd.device();
        let attr = device.attr().fast_reg.ok_or(EOPNOTSUPP)?;
        let fits = (1..=attr.max_pages).contains(&max_pages);
        require(device, fits, EINVAL, "no region has so many pages")?;
        // `kmalloc` aligns a power of two to itself, so the list also lies within one page.
        let len = (max_pages as usize * ENTRY_LEN).next_power_of_two();
        let list = Buffer::new(device.parent(), len.max(LIST_ALIGNMENT), GFP_KERNEL)?;
        let mr = Mr::reg_free(pd, max_pages)?;
        Ok(Self {
            key: mr.rkey(),
            mr,
            list,
            max_pages: max_pages as usize,
            page_flags: attr.page_flags,
            pd: pd.clone(),
        })
    }

    /// The region's protection domain.
    pub fn pd(&self) -> &Pd {
        &self.pd
    }

    /// The key of the last registration, for local requests and for peers.
    pub fn key(&self) -> u32 {
        self.key
    }

    /// Lists the pages of `segments`, and returns what registers them under a new key. The last
    /// registration must have completed, or it takes these pages for its own.
    ///
    /// It ends at a gap that is not between pages, or when the list is full. So the result's `len`
    /// may cover only a part, and is 0 for a size of page that no card has.
    #[doc(alias("ib_map_mr_sg", "ib_update_fast_reg_key"))]
    pub fn map(
        &mut self,
        segments: impl IntoIterator<Item = Segment>,
        log_page_size: u8,
        access: Access,
    ) -> FastReg {
        let mut entries = self.list.chunks_exact_mut(ENTRY_LEN).take(self.max_pages);
        let (iova, len) = list_pages(segments, log_page_size, |page| {
            let entry = (page | self.page_flags).to_be_bytes();
            entries.next().map(|room| room.copy_from_slice(&entry))
        });
        self.list.sync_for_device();
        // Only the low byte is the consumer's.
        self.key = (self.key & !0xff) | u32::from((self.key as u8).wrapping_add(1));
        FastReg {
            key: self.key,
            access,
            iova,
            len,
            log_page_size,
            page_list: self.list.segments()[0].address,
        }
    }

    /// Shuts the card out for good. Sleeps.
    pub(super) fn dereg(&self) {
        self.mr.dereg();
    }
}

/// Gives `add` each page of `segments` until it has no room. Returns the address of the first byte,
/// and how many bytes the pages hold.
#[doc(alias = "ib_sg_to_pages")]
pub(super) fn list_pages(
    segments: impl IntoIterator<Item = Segment>,
    log_page_size: u8,
    mut add: impl FnMut(u64) -> Option<()>,
) -> (u64, u64) {
    let Some(page_size) = (9..32)
        .contains(&log_page_size)
        .then(|| 1u64 << log_page_size)
    else {
        return (0, 0);
    };
    let offset = |address: u64| address & (page_size - 1);
    let (mut first, mut len, mut last_end) = (0, 0, None);
    for Segment { address, len: size } in segments {
        let Some(end) = address
            .checked_add(size.into())
            .filter(|&end| end < !page_size)
        else {
            break;
        };
        let mut page = match last_end {
            None => {
                first = address;
                address - offset(address)
            }
            // The page in which the two meet has been listed.
            Some(last_end) if last_end == address => address.next_multiple_of(page_size),
            Some(last_end) if offset(last_end | address) == 0 => address,
            Some(_) => break,
        };
        while page < end {
            if add(page).is_none() {
                return (first, len + page.saturating_sub(address));
            }
            page += page_size;
        }
        len += u64::from(size);
        last_end = Some(end);
    }
    (first, len)
}
