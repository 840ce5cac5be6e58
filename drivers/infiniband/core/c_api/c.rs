// SPDX-License-Identifier: GPL-2.0

//! What bindgen makes of `bindings.h`, with its compile-time checks of each structure's layout.

#![allow(
    clippy::all,
    clippy::as_underscore,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    improper_ctypes,
    non_camel_case_types,
    non_upper_case_globals,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]

use kernel::{bindings::device, ffi};

include!(env!("IRONBAND_C_API_BINDINGS"));
