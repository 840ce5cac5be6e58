// SPDX-License-Identifier: GPL-2.0

//! The address handles that the card may still read for one send queue.

use super::outstanding::Outstanding;
use crate::verbs::{ah::Address, Ah};
use core::mem;
use kernel::{prelude::*, sync::Arc};

/// Sends complete in order, so a run of them with one handle holds it once. Those that are left
/// when it is dropped are leaked, like their sends.
pub(in crate::verbs) struct Addresses {
    /// That of the newest send, while any is outstanding.
    newest: Option<Arc<Address>>,
    /// Each with the number of the send that follows its run.
    older: Outstanding<(u32, Arc<Address>)>,
}

impl Addresses {
    /// For a queue of up to `depth` datagrams.
    pub(in crate::verbs) fn new(depth: u32) -> Result<Self> {
        Ok(Self {
            newest: None,
            older: Outstanding::new(depth)?,
        })
    }

    /// Holds `ah` for the send that is about to join `sends`.
    #[inline]
    pub(super) fn hold<T>(&mut self, ah: &Ah, sends: &Outstanding<T>) {
        if !matches!(&self.newest, Some(newest) if Arc::ptr_eq(newest, &ah.0)) {
            self.start_run(ah, sends.next());
        }
    }

    #[inline(never)]
    fn start_run(&mut self, ah: &Ah, number: u32) {
        if let Some(previous) = self.newest.replace(ah.0.clone()) {
            self.older.push((number, previous));
        }
    }

    /// Lets go of those that none of `sends` needs. It must follow the removal of sends, before
    /// another is posted.
    #[inline]
    pub(in crate::verbs) fn release<T>(&mut self, sends: &Outstanding<T>) {
        while (self.older.first()).is_some_and(|&(end, _)| !sends.has_any_before(end)) {
            self.older.pop();
        }
        if sends.len() == 0 {
            self.newest = None;
        }
    }
}

impl Drop for Addresses {
    fn drop(&mut self) {
        mem::forget(self.newest.take());
    }
}
