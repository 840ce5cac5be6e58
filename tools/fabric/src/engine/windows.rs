// SPDX-License-Identifier: MIT OR Apache-2.0

//! Memory windows, each of which opens a part of a region to peers under a key of its own.

use super::{
    invalidation::Invalidation,
    regions::{Accessor, BIND, Grant, LOCAL_WRITE, Permitted, Regions, RemoteAccess, check},
};
use crate::{fields::bit, link::connected::Target};

/// Type 2 is the specification's 2B: the PD has to match as well as the QP, so a window may
/// outlive the QP that bound it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WindowType {
    One,
    Two,
}

/// What a bind request asks for.
#[derive(Clone, Copy)]
pub struct Bind {
    pub window_type: WindowType,
    /// The window's key from then on.
    pub rkey: u32,
    /// The region's key.
    pub lkey: u32,
    /// As in an MPT entry.
    pub rights: u32,
    pub address: u64,
    pub length: u64,
    /// Whether peers give offsets in the window, and not addresses in the region.
    pub is_zero_based: bool,
}

pub(super) struct Binding {
    pub bind: Bind,
    pub qpn: u32,
}

pub struct Window {
    pub(super) window_type: WindowType,
    pub(super) key: u32,
    pub(super) pd: u32,
    pub(super) invalidation: Invalidation,
    pub(super) binding: Option<Binding>,
}

impl Window {
    pub fn unbound(window_type: WindowType, key: u32, pd: u32, invalidation: Invalidation) -> Self {
        Self {
            window_type,
            key,
            pd,
            invalidation,
            binding: None,
        }
    }

    /// Whether it is bound, but not for the peer of this QP.
    pub(super) fn excludes(&self, qpn: u32) -> bool {
        let is_anothers = |binding: &Binding| binding.qpn != qpn;
        self.window_type == WindowType::Two && self.binding.as_ref().is_some_and(is_anothers)
    }
}

impl Regions {
    /// Whether any window is bound to the region at `index`.
    pub fn has_windows(&self, index: u32) -> bool {
        let mut bindings = self.windows.values().flat_map(|window| &window.binding);
        bindings.any(|binding| self.index_of(binding.bind.lkey) == index)
    }

    pub fn bind(&mut self, by: Accessor, bind: Bind) -> Permitted {
        let index = self.index_of(bind.rkey);
        let window = self.windows.get(&index);
        // Only the low byte of a key is its owner's to choose.
        let window = window.filter(|window| window.key >> 8 == bind.rkey >> 8);
        let window = window.ok_or("no window has that key")?;
        check(window.pd == by.pd, "the window is of another PD")?;
        check(
            window.window_type == bind.window_type,
            "the window is of the other type",
        )?;
        match bind.window_type {
            WindowType::One => check(!bind.is_zero_based, "type 1 is never zero-based")?,
            WindowType::Two => {
                check(window.binding.is_none(), "the window is still bound")?;
                check(bind.length > 0, "only type 1 is unbound by a length of 0")?;
            }
        }
        if bind.length > 0 {
            self.check_region(by.pd, &bind)?;
        }
        self.windows.entry(index).and_modify(|window| {
            window.key = bind.rkey;
            window.binding = (bind.length > 0).then_some(Binding { bind, qpn: by.qpn });
        });
        Ok(())
    }

    fn check_region(&self, pd: u32, bind: &Bind) -> Permitted {
        let region = self.find(pd, bind.lkey, false);
        let region = region.map_err(|_| "no region of the PD has that key")?;
        check(bit(region.rights, BIND), "the region allows no windows")?;
        check(
            bit(region.rights, LOCAL_WRITE) || !RemoteAccess::any_writes(bind.rights),
            "the region cannot be written",
        )?;
        check(
            region.offset(bind.address, bind.length).is_ok(),
            "the window is not within the region",
        )
    }

    /// The window's rights count, and the region's remote ones do not.
    pub(super) fn grant_through(
        &self,
        window: &Window,
        by: Accessor,
        target: Target,
        access: RemoteAccess,
    ) -> Option<Grant<'_>> {
        let bind = &window.binding.as_ref()?.bind;
        let start = if bind.is_zero_based { 0 } else { bind.address };
        let (offset, length) = (target.address.checked_sub(start)?, target.length.into());
        let allowed = window.key == target.key
            && window.pd == by.pd
            && !window.excludes(by.qpn)
            && bit(bind.rights, access as u32)
            && offset.checked_add(length)? <= bind.length;
        let region = self.find(by.pd, bind.lkey, false).ok();
        let region = region.filter(|_| allowed)?;
        region.grant(bind.address.checked_add(offset)?, length).ok()
    }
}
