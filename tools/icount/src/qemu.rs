// SPDX-License-Identifier: MIT OR Apache-2.0

//! The part of QEMU's plugin interface, version 7, that counting takes.

use std::ffi::{c_int, c_void};

/// A translation block.
#[repr(C)]
pub struct Block([u8; 0]);

/// A 64-bit counter with a copy for each virtual CPU, which QEMU calls `qemu_plugin_u64`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Counter {
    scoreboard: *mut c_void,
    offset: usize,
}

// SAFETY: The scoreboard is never freed, and each CPU writes only its own aligned word. QEMU moves
// it only to make room for a 17th CPU, which a guest of the lab never has.
unsafe impl Send for Counter {}

const INLINE_ADD_U64: c_int = 0;

unsafe extern "C" {
    pub fn qemu_plugin_register_vcpu_tb_trans_cb(
        id: u64,
        callback: unsafe extern "C" fn(*mut Block, *mut c_void),
        data: *mut c_void,
    );
    pub fn qemu_plugin_tb_vaddr(block: *const Block) -> u64;
    fn qemu_plugin_tb_n_insns(block: *const Block) -> usize;
    fn qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(
        block: *mut Block,
        operation: c_int,
        counter: Counter,
        operand: u64,
    );
    safe fn qemu_plugin_scoreboard_new(element_size: usize) -> *mut c_void;
    fn qemu_plugin_u64_sum(counter: Counter) -> u64;
}

impl Counter {
    pub fn new() -> Self {
        Self {
            scoreboard: qemu_plugin_scoreboard_new(size_of::<u64>()),
            offset: 0,
        }
    }

    /// Makes each run of `block` add its number of instructions.
    ///
    /// # Safety
    ///
    /// QEMU is translating `block` on this thread.
    pub unsafe fn count(self, block: *mut Block) {
        // SAFETY: The caller vouches for the block, and `new` made the scoreboard.
        unsafe {
            let length = qemu_plugin_tb_n_insns(block) as u64;
            qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(block, INLINE_ADD_U64, self, length);
        }
    }

    /// The sum over all CPUs.
    pub fn total(self) -> u64 {
        // SAFETY: `new` made the scoreboard, with room for a `u64` at offset 0.
        unsafe { qemu_plugin_u64_sum(self) }
    }
}
