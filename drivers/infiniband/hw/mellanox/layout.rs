// SPDX-License-Identifier: GPL-2.0

//! The big-endian structures that firmware commands take and return.
//!
//! They are mostly reserved space, so [`layout!`](crate::layout!) names each field with its offset
//! and leaves the rest zero.

use kernel::prelude::*;

/// Something that can be written for the firmware.
pub trait Encode {
    /// Writes it at the start of `bytes`, as far as they go.
    fn encode(&self, bytes: &mut [u8]);

    /// How far that writes at most.
    fn encoded_len(&self) -> usize;
}

/// The first `N` bytes of `value`, with zeros in its gaps.
pub fn bytes_of<const N: usize>(value: &dyn Encode) -> [u8; N] {
    let mut bytes = [0; N];
    value.encode(&mut bytes);
    bytes
}

/// A structure or field of fixed size.
pub trait Layout: Encode + Sized {
    /// The size in bytes.
    const LEN: usize;

    /// The value whose bytes are all zero.
    const ZERO: Self;

    /// Reads it from the start of `bytes`. What lies beyond them is zero.
    fn decode(bytes: &[u8]) -> Self;

    /// Writes `items` one behind the other, as far as `bytes` go.
    fn encode_all(items: &[Self], bytes: &mut [u8]) {
        for (item, field) in items.iter().zip(bytes.chunks_mut(Self::LEN)) {
            item.encode(field);
        }
    }

    /// Reads `N` that lie one behind the other.
    fn decode_all<const N: usize>(bytes: &[u8]) -> [Self; N] {
        core::array::from_fn(|index| Self::decode_at(bytes, index * Self::LEN))
    }

    /// Reads it from `offset`.
    #[inline]
    fn decode_at(bytes: &[u8], offset: usize) -> Self {
        Self::decode(bytes.get(offset..).unwrap_or_default())
    }

    /// Writes it at `offset`.
    #[inline]
    fn encode_at(&self, bytes: &mut [u8], offset: usize) {
        self.encode(bytes.get_mut(offset..).unwrap_or_default());
    }
}

macro_rules! integers {
    ($($int:ty { $($methods:tt)* })*) => {$(
        impl Encode for $int {
            #[inline]
            fn encode(&self, bytes: &mut [u8]) {
                if let Some(field) = bytes.first_chunk_mut() {
                    *field = self.to_be_bytes();
                }
            }

            fn encoded_len(&self) -> usize {
                Self::LEN
            }
        }

        impl Layout for $int {
            const LEN: usize = size_of::<Self>();
            const ZERO: Self = 0;

            #[inline]
            fn decode(bytes: &[u8]) -> Self {
                bytes.first_chunk().map_or(0, |&field| Self::from_be_bytes(field))
            }

            $($methods)*
        }
    )*};
}

integers! {
    // A MAD would otherwise be copied byte by byte.
    u8 {
        fn encode_all(items: &[Self], bytes: &mut [u8]) {
            let len = items.len().min(bytes.len());
            bytes[..len].copy_from_slice(&items[..len]);
        }

        fn decode_all<const N: usize>(bytes: &[u8]) -> [Self; N] {
            let mut items = [0; N];
            Self::encode_all(bytes, &mut items);
            items
        }
    }
    u16 {}
    u32 {}
    u64 {}
}

impl<T: Layout, const N: usize> Encode for [T; N] {
    fn encode(&self, bytes: &mut [u8]) {
        T::encode_all(self, bytes);
    }

    fn encoded_len(&self) -> usize {
        Self::LEN
    }
}

impl<T: Layout> Encode for KVec<T> {
    fn encode(&self, bytes: &mut [u8]) {
        T::encode_all(self, bytes);
    }

    fn encoded_len(&self) -> usize {
        self.len() * T::LEN
    }
}

impl<T: Layout, const N: usize> Layout for [T; N] {
    const LEN: usize = N * T::LEN;
    const ZERO: Self = [T::ZERO; N];

    fn decode(bytes: &[u8]) -> Self {
        T::decode_all(bytes)
    }
}

/// Declares [`Layout`]s as `struct Name[SIZE] { OFFSET => field: Type, }`.
///
/// It fails to compile unless the fields are in order, apart, and within the size.
#[macro_export]
macro_rules! layout {
    ($(
        $(#[$meta:meta])*
        $vis:vis struct $name:ident[$len:expr] {
            $($(#[$field_meta:meta])* $offset:literal => $field:ident: $type:ty,)*
        }
    )*) => {$(
        $(#[$meta])*
        $vis struct $name {
            $($(#[$field_meta])* $vis $field: $type,)*
        }

        const _: () = {
            use $crate::layout::{Encode, Layout};

            let mut end = 0;
            $(
                assert!(usize::checked_sub($offset, end).is_some());
                end = $offset + <$type>::LEN;
            )*
            assert!(end <= $len);

            impl Encode for $name {
                fn encode(&self, bytes: &mut [u8]) {
                    $(self.$field.encode_at(bytes, $offset);)*
                }

                fn encoded_len(&self) -> usize {
                    $len
                }
            }

            impl Layout for $name {
                const LEN: usize = $len;
                const ZERO: Self = Self { $($field: <$type>::ZERO,)* };

                fn decode(bytes: &[u8]) -> Self {
                    Self { $($field: <$type>::decode_at(bytes, $offset),)* }
                }
            }
        };
    )*};
}
