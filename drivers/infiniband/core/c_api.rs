// SPDX-License-Identifier: GPL-2.0

//! The functions behind `include/rdma/ironband.h`, which documents them.
//!
//! Each checks what C passes, converts it, and calls the verb. The structures and prototypes come
//! from that header by bindgen, and `Kbuild.c_api` exports the symbols.

#![allow(unsafe_code)]

/// Defines functions that a C header declares, and checks each against its prototype.
///
/// Their callers must keep to that header: a pointer is NULL, an error pointer, or valid for what
/// the prototype says, and a handle is neither used nor destroyed again once its destruction has
/// begun, except by its completion handler. `SAFETY` comments call this "the contract".
macro_rules! c_functions {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $output:ty)? $body:block)*) => {$(
        /// # Safety
        ///
        /// The caller must keep to the header.
        #[no_mangle]
        unsafe extern "C" fn $name($($argument: $type),*) $(-> $output)? $body

        const _: [unsafe extern "C" fn($($type),*) $(-> $output)?; 2] =
            [$name, $crate::c_api::c::$name];
    )*};
}

mod ah;
mod c;
mod client;
mod cq;
mod device;
mod handle;
mod pd;
mod post;
mod qp;
#[cfg(ironband_kunit)]
mod tests;

pub(crate) use device::attach;
