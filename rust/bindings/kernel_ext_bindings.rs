// SPDX-License-Identifier: GPL-2.0

//! Raw bindings for `rust/helpers` and the headers that it includes.
//!
//! `kernel::bindings` does not reach `netdevice.h`. A C type that both crates know is two Rust
//! types of one layout, so pointers are cast where they cross.

#![allow(
    clippy::all,
    clippy::as_underscore,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]

use kernel::ffi;

type __kernel_size_t = usize;
type __kernel_ssize_t = isize;
type __kernel_ptrdiff_t = isize;

include!(env!("KERNEL_EXT_BINDINGS"));
