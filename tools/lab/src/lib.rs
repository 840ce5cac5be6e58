// SPDX-License-Identifier: MIT OR Apache-2.0

//! QEMU guests on the virtual fabric.
//!
//! `up` starts a [`supervisor`], which owns the fabric's process and one QEMU per node. Each
//! guest runs an [`agent`] on a virtio serial port. The supervisor [`relay`]s between that port
//! and any number of [`session`]s, each of which runs one command.

pub mod agent;
mod boot;
pub mod commands;
pub mod config;
mod kernel_log;
pub mod lab;
mod protocol;
mod relay;
mod session;
pub mod supervisor;
mod verdict;

/// Locks a mutex whose data is valid at every step, so that poisoning means nothing.
fn lock<T: ?Sized>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
