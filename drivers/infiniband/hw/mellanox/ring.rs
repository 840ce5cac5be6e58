// SPDX-License-Identifier: GPL-2.0

//! The memory of queues, which the CPU and the card use at the same time.
//!
//! It is reached only as [`Cells`], whose every read is volatile. Which accesses must be ordered
//! is for each queue's own ring type to say.

#![allow(unsafe_code)]

use core::{cell::UnsafeCell, ops::Deref, ptr::NonNull, slice};
use kernel::{dma::DmaAddress, page::PAGE_SIZE, prelude::*, sync::Arc};
use kernel_ext::{dma::Coherent, pci::Function};

/// A type that may be laid over memory that a card writes.
///
/// # Safety
///
/// Every byte of it must lie in an [`UnsafeCell`], and any value must be valid there.
pub unsafe trait Cells {}

// SAFETY: An array has no bytes but its elements'.
unsafe impl<T: Cells, const N: usize> Cells for [T; N] {}

macro_rules! cell {
    ($($(#[$doc:meta])* $name:ident($int:ty);)*) => {$(
        $(#[$doc])*
        #[repr(transparent)]
        pub struct $name(UnsafeCell<$int>);

        // SAFETY: It is one cell of an integer.
        unsafe impl Cells for $name {}

        impl $name {
            /// Reads it, in one access.
            #[inline]
            pub fn get(&self) -> $int {
                // SAFETY: The cell is valid, and whatever the card leaves in it is an integer.
                <$int>::from_be(unsafe { self.0.get().read_volatile() })
            }

            /// Writes it, in one access.
            #[inline]
            pub fn set(&self, value: $int) {
                // SAFETY: The cell is valid, and nothing holds a reference to its contents.
                unsafe { self.0.get().write_volatile(value.to_be()) }
            }
        }
    )*};
}

cell! {
    /// A byte.
    Byte(u8);
    /// A big-endian 16-bit field.
    Be16(u16);
    /// A big-endian 32-bit field.
    Be32(u32);
    /// A big-endian 64-bit field.
    Be64(u64);
}

/// Declares [`Cells`] as `struct Name[SIZE] { field: Type, }`.
///
/// It fails to compile unless the fields are cells that fill the size without a gap.
#[macro_export]
macro_rules! cells {
    ($(
        $(#[$meta:meta])*
        $vis:vis struct $name:ident[$len:literal] {
            $($(#[$field_meta:meta])* $field:ident: $type:ty,)*
        }
    )*) => {$(
        $(#[$meta])*
        #[repr(C)]
        $vis struct $name {
            $($(#[$field_meta])* $vis $field: $type,)*
        }

        const _: () = assert!(size_of::<$name>() == $len && 0 $(+ size_of::<$type>())* == $len);

        // SAFETY: Each field is made of cells, and there is no padding.
        unsafe impl $crate::ring::Cells for $name where $($type: $crate::ring::Cells,)* {}
    )*};
}

/// Reads the first of `units` as a `T`, if there are enough, and returns the rest too.
#[inline]
pub fn overlay<T: Cells, U: Cells>(units: &[U]) -> Option<(&T, &[U])> {
    const { assert!(size_of::<T>() % size_of::<U>() == 0 && align_of::<T>() <= align_of::<U>()) };
    let (head, rest) = units.split_at_checked(size_of::<T>() / size_of::<U>())?;
    // SAFETY: `head` has the size and the alignment of a `T`, and both are nothing but cells.
    Some((unsafe { &*head.as_ptr().cast() }, rest))
}

/// Reads `unit` as a `T` of the same size.
#[inline]
pub fn view<T: Cells, U: Cells>(unit: &U) -> &T {
    const { assert!(size_of::<T>() == size_of::<U>() && align_of::<T>() <= align_of::<U>()) };
    // SAFETY: `unit` has the size and the alignment of a `T`, and both are nothing but cells.
    unsafe { NonNull::from(unit).cast().as_ref() }
}

/// Copies `bytes` to `offset` of `units`, in no given order. `None` means that they do not fit.
#[inline]
pub fn copy_into<U: Cells>(units: &[U], offset: usize, bytes: &[u8]) -> Option<()> {
    if offset.checked_add(bytes.len())? > size_of_val(units) {
        return None;
    }
    let to = units.as_ptr().cast::<u8>().cast_mut().wrapping_add(offset);
    // SAFETY: The range is within `units`, which are cells and so cannot overlap `bytes`.
    unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    Some(())
}

/// Zeroed pages that the card sees as one buffer. Process context.
pub struct QueueMemory(KVVec<Coherent>);

impl QueueMemory {
    /// Allocates at least `len` bytes.
    pub fn new(function: &Arc<Function>, len: usize) -> Result<Arc<Self>> {
        Self::of_pages(len, || Coherent::new(function, PAGE_SIZE))
    }

    /// Memory for a test that plays the card itself.
    #[cfg(ironband_kunit)]
    pub fn without_card(len: usize) -> Result<Arc<Self>> {
        Self::of_pages(len, || Coherent::without_device(PAGE_SIZE))
    }

    fn of_pages(len: usize, page: impl Fn() -> Result<Coherent>) -> Result<Arc<Self>> {
        let count = len.div_ceil(PAGE_SIZE);
        let mut pages = KVVec::with_capacity(count, GFP_KERNEL)?;
        for _ in 0..count {
            pages.push(page()?, GFP_KERNEL)?;
        }
        Ok(Arc::new(Self(pages), GFP_KERNEL)?)
    }

    /// Its size in bytes, in whole pages.
    pub fn size(&self) -> usize {
        self.0.len() * PAGE_SIZE
    }

    pub(crate) fn page_addresses(&self) -> impl ExactSizeIterator<Item = DmaAddress> + '_ {
        self.0.iter().map(Coherent::address)
    }

    /// Finds `count` aligned `T`s within one page.
    fn locate<T>(&self, offset: usize, count: usize) -> Result<(NonNull<T>, DmaAddress)> {
        let (page, within) = (self.0.get(offset / PAGE_SIZE), offset % PAGE_SIZE);
        let (page, room) = (page.ok_or(EINVAL)?, (PAGE_SIZE - within) / size_of::<T>());
        if !(1..=room).contains(&count) || within % align_of::<T>() != 0 {
            return Err(EINVAL);
        }
        // SAFETY: `within` is less than the page's size.
        let cpu = unsafe { page.as_ptr().add(within) };
        Ok((cpu.cast(), page.address() + within as DmaAddress))
    }
}

/// Where a [`Ring`] lies in its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The offset of the first entry.
    pub start: usize,
    /// The number of entries, a power of two.
    pub entries: u32,
    /// The distance between entries in bytes.
    pub stride: usize,
}

impl Shape {
    /// At least `entries` from the start of the memory.
    pub fn new(entries: u32, stride: usize) -> Self {
        Self {
            start: 0,
            entries: entries.next_power_of_two(),
            stride,
        }
    }

    /// The offset behind the last entry.
    pub fn end(&self) -> usize {
        self.start + self.entries as usize * self.stride
    }
}

/// The entries of a queue, found by counters that wrap. Each is some number of `U`s.
///
/// # Invariants
///
/// `entries` is a power of two long, which is one more than `mask`. Each points to `units` aligned
/// `U`s, at least one, within `_memory`.
pub struct Ring<U> {
    entries: KVVec<NonNull<U>>,
    mask: u32,
    /// The narrow type spares the sums of WQE sizes their overflow checks.
    units: u16,
    _memory: Arc<QueueMemory>,
}

// SAFETY: The memory is not tied to a thread.
unsafe impl<U: Cells> Send for Ring<U> {}

impl<U: Cells> Ring<U> {
    /// A ring whose entries are the bytes `used` of each stride.
    pub fn new(
        memory: &Arc<QueueMemory>,
        shape: Shape,
        used: core::ops::Range<usize>,
    ) -> Result<Self> {
        if !shape.entries.is_power_of_two() || used.end > shape.stride {
            return Err(EINVAL);
        }
        let units = used.len() / size_of::<U>();
        let mut entries = KVVec::with_capacity(shape.entries as usize, GFP_KERNEL)?;
        for index in 0..shape.entries as usize {
            let offset = shape.start + index * shape.stride + used.start;
            entries.push(memory.locate(offset, units)?.0, GFP_KERNEL)?;
        }
        Ok(Self {
            entries,
            mask: shape.entries - 1,
            units: units.try_into()?,
            _memory: memory.clone(),
        })
    }

    /// The number of entries.
    #[inline]
    pub fn entries(&self) -> u32 {
        self.entries.len() as u32
    }

    /// The owner bit of the entry at `counter`, which flips with each pass round the ring.
    #[inline]
    pub fn owner_bit(&self, counter: u32) -> bool {
        counter & self.entries() != 0
    }

    #[inline]
    fn pointer(&self, counter: u32) -> NonNull<U> {
        // SAFETY: The mask keeps the index below the length.
        *unsafe { self.entries.get_unchecked((counter & self.mask) as usize) }
    }

    /// The first unit of an entry.
    #[inline]
    pub fn first(&self, counter: u32) -> &U {
        // SAFETY: It is valid by the type invariant, and made of cells.
        unsafe { self.pointer(counter).as_ref() }
    }

    /// All units of an entry.
    #[inline]
    pub fn units(&self, counter: u32) -> &[U] {
        // SAFETY: They are valid by the type invariant, and made of cells.
        unsafe { slice::from_raw_parts(self.pointer(counter).as_ptr(), self.units.into()) }
    }

    /// Those behind the first.
    #[inline]
    pub fn rest(&self, counter: u32) -> &[U] {
        // SAFETY: By the type invariant there is a first, and the others are valid cells.
        unsafe { self.units(counter).get_unchecked(1..) }
    }
}

/// A doorbell record: counters that the card reads from memory when it needs them.
///
/// # Invariants
///
/// `cpu` points to an aligned `T` within `_memory`.
pub struct Record<T> {
    cpu: NonNull<T>,
    address: DmaAddress,
    _memory: Arc<QueueMemory>,
}

// SAFETY: The memory is not tied to a thread.
unsafe impl<T: Cells> Send for Record<T> {}

impl<T: Cells> Record<T> {
    /// The record at `offset`.
    pub fn new(memory: &Arc<QueueMemory>, offset: usize) -> Result<Self> {
        let (cpu, address) = memory.locate(offset, 1)?;
        Ok(Self {
            cpu,
            address,
            _memory: memory.clone(),
        })
    }

    /// Where the card finds it.
    pub fn address(&self) -> DmaAddress {
        self.address
    }
}

impl<T: Cells> Deref for Record<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: It is valid by the type invariant, and made of cells.
        unsafe { self.cpu.as_ref() }
    }
}
