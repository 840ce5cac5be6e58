// SPDX-License-Identifier: MIT OR Apache-2.0

//! A QEMU TCG plugin that counts the instructions that an x86-64 Linux guest runs in its kernel.
//!
//! Each translated block adds its length to the counter of its address, with one inline
//! instruction. With `socket=PATH`, whoever connects there is sent the counters as a JSON object.
//! A block that an exception cuts short counts in full.

#![allow(unsafe_code)]

mod qemu;

use std::{
    collections::BTreeMap,
    ffi::{CStr, c_char, c_int, c_void},
    io::Write,
    os::unix::net::UnixListener,
    ptr,
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
};

use qemu::Counter;

/// The upper half of the address space.
const KERNEL_START: u64 = 1 << 63;

/// By the address of their blocks.
fn counters() -> MutexGuard<'static, BTreeMap<u64, Counter>> {
    static COUNTERS: Mutex<BTreeMap<u64, Counter>> = Mutex::new(BTreeMap::new());
    COUNTERS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn report() -> String {
    let member = |(address, counter): (_, &Counter)| format!(r#""{address}":{}"#, counter.total());
    format!(
        "{{{}}}",
        Vec::from_iter(counters().iter().map(member)).join(",")
    )
}

/// The version of QEMU's plugin interface that [`qemu`] declares.
#[unsafe(export_name = "qemu_plugin_version")]
pub static VERSION: c_int = 7;

/// Called by QEMU once, before the guest runs.
///
/// # Safety
///
/// `id` is the one that QEMU gave this plugin, and `argv` points to `argc` C strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qemu_plugin_install(
    id: u64,
    _info: *const c_void,
    argc: c_int,
    argv: *const *const c_char,
) -> c_int {
    // SAFETY: The caller promises `argc` strings.
    let argument = (argc == 1).then(|| unsafe { CStr::from_ptr(*argv) });
    let path = argument.and_then(|argument| argument.to_str().ok()?.strip_prefix("socket="));
    let Some(Ok(listener)) = path.map(UnixListener::bind) else {
        eprintln!("ironband-icount: needs socket=PATH, where it can listen");
        return -1;
    };

    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client.write_all(report().as_bytes());
        }
    });
    // SAFETY: `id` is ours, and the callback ignores its data.
    unsafe { qemu::qemu_plugin_register_vcpu_tb_trans_cb(id, translated, ptr::null_mut()) };
    0
}

/// # Safety
///
/// QEMU is translating `block` on this thread.
unsafe extern "C" fn translated(block: *mut qemu::Block, _data: *mut c_void) {
    // SAFETY: The block is valid throughout this call.
    let address = unsafe { qemu::qemu_plugin_tb_vaddr(block) };
    if address >= KERNEL_START {
        let counter = *counters().entry(address).or_insert_with(Counter::new);
        // SAFETY: The block is being translated.
        unsafe { counter.count(block) };
    }
}
