// SPDX-License-Identifier: GPL-2.0

//! Packets on their way out.

use super::{Features, LockedQueue, PartialChecksum};
use crate::bindings;
use core::{mem::ManuallyDrop, ptr, ptr::NonNull, slice};
use kernel::{error::to_result, prelude::*};

/// A packet that the stack has given a driver. Any context may drop it, which counts as a loss.
///
/// # Invariants
///
/// The pointer is the only reference to a valid `sk_buff` that is on no list. Its bytes may be
/// shared with clones, which leave them as they are.
pub struct SkBuff(NonNull<bindings::sk_buff>);

// SAFETY: A packet belongs to no thread.
unsafe impl Send for SkBuff {}

impl SkBuff {
    /// # Safety
    ///
    /// `raw` must meet the type's invariant.
    #[inline]
    pub(super) unsafe fn from_raw(raw: *mut bindings::sk_buff) -> Self {
        // INVARIANT: The caller hands over the only reference.
        // SAFETY: A valid packet is not null.
        Self(unsafe { NonNull::new_unchecked(raw) })
    }

    #[inline]
    pub(super) fn as_raw(&self) -> *mut bindings::sk_buff {
        self.0.as_ptr()
    }

    #[inline]
    pub(super) fn into_raw(self) -> *mut bindings::sk_buff {
        ManuallyDrop::new(self).0.as_ptr()
    }

    /// Makes a packet for a test.
    #[cfg(ironband_kunit)]
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let len = u32::try_from(bytes.len())?;
        // SAFETY: The function has no preconditions.
        let raw = unsafe { bindings::__alloc_skb(len, kernel::bindings::GFP_KERNEL, 0, -1) };
        // INVARIANT: A new packet has one reference, and is on no list.
        let this = Self(NonNull::new(raw).ok_or(ENOMEM)?);
        // SAFETY: The packet is new, and has room for `len` bytes.
        unsafe {
            ptr::copy(
                bytes.as_ptr(),
                bindings::skb_put(raw, len).cast(),
                bytes.len(),
            )
        };
        Ok(this)
    }

    /// The length of the whole packet.
    #[inline]
    pub fn total_len(&self) -> usize {
        // SAFETY: The packet is valid.
        unsafe { (*self.0.as_ptr()).len as usize }
    }

    /// The memory that the packet takes.
    #[inline]
    pub fn true_size(&self) -> usize {
        // SAFETY: The packet is valid.
        unsafe { (*self.0.as_ptr()).truesize as usize }
    }

    /// The bytes before the fragments.
    #[inline]
    pub fn head(&self) -> &[u8] {
        let raw = self.0.as_ptr();
        // SAFETY: These bytes of a valid packet are initialised, and nobody writes them.
        unsafe {
            let len = (*raw).len.wrapping_sub((*raw).data_len);
            slice::from_raw_parts((*raw).data, len as usize)
        }
    }

    #[inline]
    fn shared_info(&self) -> *const bindings::skb_shared_info {
        let raw = self.0.as_ptr();
        // SAFETY: On 64-bit machines `end` is the shared info's offset in the head's allocation.
        unsafe {
            let offset: c_uint = (*raw).end;
            (*raw).head.add(offset as usize).cast()
        }
    }

    #[inline]
    pub(super) fn fragments(&self) -> &[bindings::skb_frag_t] {
        let info = self.shared_info();
        // SAFETY: The first `nr_frags` are initialised, and nobody writes them.
        unsafe { slice::from_raw_parts((&raw const (*info).frags).cast(), (*info).nr_frags.into()) }
    }

    /// How many fragments follow the head.
    #[inline]
    pub fn fragment_count(&self) -> usize {
        self.fragments().len()
    }

    /// The bytes from `start` on. If they are not all in the head they are copied to `scratch`.
    /// `None` means that they do not fit there, or cannot be read.
    #[inline]
    pub fn bytes_from<'a>(&'a self, start: usize, scratch: &'a mut [u8]) -> Option<&'a [u8]> {
        if self.head().len() == self.total_len() {
            return self.head().get(start..);
        }
        let copy = scratch.get_mut(..self.total_len().checked_sub(start)?)?;
        let (to, len) = (copy.as_mut_ptr().cast(), copy.len() as c_int);
        // SAFETY: The packet is valid, and `to` has room for `len` bytes.
        let status = unsafe { bindings::skb_copy_bits(self.0.as_ptr(), start as c_int, to, len) };
        (status == 0).then_some(copy)
    }

    /// Copies the fragments into the head. Any context.
    pub fn linearize(&mut self) -> Result {
        // SAFETY: The packet is valid, and ours alone.
        to_result(unsafe { bindings::kext_skb_linearize(self.0.as_ptr()) })
    }

    /// The offloads that the stack has left to the device.
    #[inline]
    pub fn needed_features(&self) -> Features {
        // SAFETY: The packet is valid.
        Features(unsafe { bindings::kext_skb_needed_features(self.0.as_ptr()) })
    }

    /// Whether this is the checksum that the stack has left to the device.
    #[inline]
    pub fn has_checksum(&self, checksum: PartialChecksum) -> bool {
        let (start, is_tcp) = (checksum.start().into(), checksum.is_tcp());
        // SAFETY: The packet is valid.
        unsafe { bindings::kext_skb_has_checksum_at(self.0.as_ptr(), start, is_tcp) }
    }

    /// Finishes that checksum, if there is one, in a packet that is not to be cut. Any context.
    pub fn finish_checksum(&mut self) -> Result {
        match self.needed_features() {
            needed if needed.is_empty() => Ok(()),
            _ if self.mss() != 0 => Err(EINVAL),
            // SAFETY: The packet is valid and ours alone, and its checksum is partial.
            _ => to_result(unsafe { bindings::skb_checksum_help(self.0.as_ptr()) }),
        }
    }

    /// The most payload in each of the segments that the device is to cut, or 0.
    #[doc(alias = "gso_size")]
    #[inline]
    pub fn mss(&self) -> u16 {
        // SAFETY: The shared info is valid.
        unsafe { (*self.shared_info()).gso_size }
    }

    /// The length of all headers, from the link's to TCP's, or 0 if they cannot be found.
    #[inline]
    pub fn tcp_headers_len(&self) -> usize {
        // SAFETY: The packet is valid.
        unsafe { bindings::kext_skb_tcp_all_headers(self.0.as_ptr()) as usize }
    }

    /// Cuts the packet into those segments, and adds them to `queue`. Their checksums are finished,
    /// unless that is one of the device's `offloads`.
    #[doc(alias = "skb_gso_segment")]
    pub fn segment_into(
        self,
        locked: &LockedQueue,
        offloads: Features,
        queue: &mut SkbQueue,
    ) -> Result {
        if self.mss() == 0 {
            return Err(EINVAL);
        }
        // SAFETY: The packet is valid and ours, and starts with its link header. Softirqs are off.
        let mut segment = unsafe { bindings::kext_skb_gso_segment(self.0.as_ptr(), offloads.0) };
        if segment.is_null() {
            return Err(ENOMEM);
        }
        while !segment.is_null() {
            // SAFETY: The list is ours, and this takes its first packet off it.
            unsafe {
                let following = next(segment).replace(ptr::null_mut());
                queue.push(Self::from_raw(segment));
                segment = following;
            }
        }
        locked.consume(self);
        Ok(())
    }

    /// Whether a program has lent its own memory for the packet, and waits to hear of its end.
    #[inline]
    pub fn is_zero_copy(&self) -> bool {
        // SAFETY: The shared info is valid.
        let flags = unsafe { (*self.shared_info()).flags };
        u32::from(flags) & bindings::SKBFL_ZEROCOPY_ENABLE != 0
    }

    /// Whether the packet has pages of a file's or a program's, which may change at any time.
    #[inline]
    pub fn has_shared_fragments(&self) -> bool {
        // SAFETY: The shared info is valid.
        let flags = unsafe { (*self.shared_info()).flags };
        u32::from(flags) & (bindings::SKBFL_SHARED_FRAG | bindings::SKBFL_ZEROCOPY_ENABLE) != 0
    }

    /// Stops charging the packet to its socket, which may then send more.
    #[inline]
    pub fn orphan(&mut self) {
        // SAFETY: The packet is valid, and ours alone.
        unsafe { bindings::kext_skb_orphan(self.0.as_ptr()) }
    }
}

impl Drop for SkBuff {
    #[inline]
    fn drop(&mut self) {
        let reason = bindings::skb_drop_reason_SKB_DROP_REASON_NOT_SPECIFIED;
        // SAFETY: The reference is ours to give up.
        unsafe { bindings::dev_kfree_skb_any_reason(self.0.as_ptr(), reason) }
    }
}

/// Packets in the order of their arrival. It allocates nothing.
///
/// # Invariants
///
/// The queue owns `len` packets, linked by `next` from `first` to `last`, whose `next` is null.
/// `first` is null if there are none.
pub struct SkbQueue {
    first: *mut bindings::sk_buff,
    last: *mut bindings::sk_buff,
    len: usize,
}

// SAFETY: It holds only packets, which are `Send`.
unsafe impl Send for SkbQueue {}

/// The address of a packet's `next`, which is its first field.
fn next(skb: *mut bindings::sk_buff) -> *mut *mut bindings::sk_buff {
    skb.cast()
}

impl Default for SkbQueue {
    fn default() -> Self {
        Self {
            // INVARIANT: The queue is empty.
            first: ptr::null_mut(),
            last: ptr::null_mut(),
            len: 0,
        }
    }
}

impl SkbQueue {
    /// How many packets it holds.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it holds none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Adds a packet behind the others.
    pub fn push(&mut self, skb: SkBuff) {
        let skb = skb.into_raw();
        if self.is_empty() {
            self.first = skb;
        } else {
            // SAFETY: The queue owns `last`.
            unsafe { *next(self.last) = skb };
        }
        // SAFETY: The queue now owns `skb`.
        unsafe { *next(skb) = ptr::null_mut() };
        self.last = skb;
        self.len += 1;
    }

    /// Takes the oldest packet.
    pub fn pop(&mut self) -> Option<SkBuff> {
        self.len = self.len.checked_sub(1)?;
        let skb = self.first;
        // SAFETY: The queue owned `first`, and has now taken it off its list.
        unsafe {
            self.first = next(skb).replace(ptr::null_mut());
            Some(SkBuff::from_raw(skb))
        }
    }
}

impl Drop for SkbQueue {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}
