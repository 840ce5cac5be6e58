// SPDX-License-Identifier: GPL-2.0

//! What programs and the RDMA character devices exchange, as `include/uapi/rdma` lays it out.

#![forbid(unsafe_code)]

/// Declares structures as `struct Name[SIZE] { field: Type, }`, with the C headers' field names.
///
/// It fails to compile unless the fields fill the size without a gap.
macro_rules! structs {
    ($($(#[$doc:meta])* struct $name:ident[$len:literal] { $($field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[allow(missing_docs)]
        #[derive(Clone, Copy, Default)]
        #[derive(kernel::prelude::FromBytes, kernel::prelude::IntoBytes)]
        #[derive(zerocopy_derive::Immutable)]
        #[repr(C)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        kernel::static_assert!(size_of::<$name>() == $len);
    )*};
}

/// Declares numbers whose names say all that there is to say.
macro_rules! numbers {
    ($type:ty: $($name:ident = $value:expr,)*) => {$(
        #[allow(missing_docs)]
        pub const $name: $type = $value;
    )*};
}

pub mod mlx4;
pub mod mthca;
pub mod netlink;
pub mod user_cm;
pub mod user_mad;
pub mod user_verbs;

/// The major number of the first devices of each kind.
pub const MAJOR: u32 = 231;

const IOCTL_MAGIC: u32 = 0x1b;
