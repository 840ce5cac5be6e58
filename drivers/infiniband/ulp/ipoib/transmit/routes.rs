// SPDX-License-Identifier: GPL-2.0

//! Where datagrams go.
//!
//! A user can make up any number of groups, and a peer any number of ports. Each [`Class`] has a
//! table to itself, so that neither crowds out the rest.

use super::destinations::{Destinations, Failure};
use core::ops::{Index, IndexMut};
use ib_core::verbs::Ah;
use ib_wire::Gid;
use kernel::time::Delta;
use kernel_ext::net::SkBuff;

/// A kind of destination.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    /// A port. The QPN comes with each packet, so a peer that has been reloaded keeps its entry.
    Peer,
    /// A group in which peers are found: broadcast, or one that neighbour discovery asks in.
    Discovery,
    /// Any other group.
    Group,
}

type Table = Destinations<Gid, Ah>;

/// A group can be in two of the tables, and what is learnt of it goes to both.
#[derive(Default)]
pub(crate) struct Routes([Table; 3]);

impl Index<Class> for Routes {
    type Output = Table;

    #[inline]
    fn index(&self, class: Class) -> &Table {
        &self.0[class as usize]
    }
}

impl IndexMut<Class> for Routes {
    #[inline]
    fn index_mut(&mut self, class: Class) -> &mut Table {
        &mut self.0[class as usize]
    }
}

impl Routes {
    fn for_each(&mut self, action: impl FnMut(&mut Table)) {
        self.0.iter_mut().for_each(action);
    }

    pub(super) fn resolve(&mut self, gid: Gid, ah: &Ah) {
        self.for_each(|table| table.resolve(gid, ah.clone()));
    }

    pub(super) fn fail(&mut self, gid: Gid, failure: Failure, now: Delta) {
        self.for_each(|table| table.fail(gid, failure, now));
    }

    pub(crate) fn withdraw(&mut self, gid: Gid) {
        self.for_each(|table| table.withdraw(gid));
    }

    pub(crate) fn mark_all_stale(&mut self) {
        self.for_each(Table::mark_all_stale);
    }

    pub(super) fn sweep(&mut self) {
        self.for_each(Table::sweep);
    }

    pub(super) fn take_released(&mut self) -> Option<SkBuff> {
        self.0.iter_mut().find_map(Table::take_released)
    }

    pub(super) fn take_dropped(&mut self) -> usize {
        self.0.iter_mut().map(Table::take_dropped).sum()
    }

    pub(crate) fn contains(&self, gid: Gid) -> bool {
        self.0.iter().any(|table| table.contains(gid))
    }

    pub(super) fn held(&self) -> usize {
        self.0.iter().map(Table::held).sum()
    }

    pub(crate) fn held_for(&self, gid: Gid) -> usize {
        self.0.iter().map(|table| table.held_for(gid)).sum()
    }
}
