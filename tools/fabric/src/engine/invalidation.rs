// SPDX-License-Identifier: MIT OR Apache-2.0

//! The invalidation of a key, by its owner or by a peer. It leaves the region or window free.

use super::regions::{Accessor, Permitted, Regions, check};

/// Who asks for an invalidation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Local,
    Remote,
}

/// Who may invalidate a region or a window.
#[derive(Clone, Copy, Default)]
pub struct Invalidation {
    pub local: bool,
    pub remote: bool,
}

impl Invalidation {
    fn check(self, origin: Origin) -> Permitted {
        let allowed = match origin {
            Origin::Local => self.local,
            Origin::Remote => self.remote,
        };
        check(allowed, "the MPT entry does not allow it")
    }
}

impl Regions {
    /// A key that is free already may be invalidated again, since its owner cannot know whether a
    /// peer's invalidation is on its way.
    pub fn invalidate(&mut self, by: Accessor, key: u32, origin: Origin) -> Permitted {
        const UNKNOWN: &str = "nothing in the PD has that key";
        let index = self.index_of(key);
        if let Some(window) = self.windows.get_mut(&index) {
            check((window.key, window.pd) == (key, by.pd), UNKNOWN)?;
            window.invalidation.check(origin)?;
            check(
                origin == Origin::Local || !window.excludes(by.qpn),
                "the window is bound to another QP",
            )?;
            window.binding = None;
            return Ok(());
        }
        let (rotated_key, has_windows) = (self.rotate(key), self.has_windows(index));
        let region = self.cache.get_mut(&index).ok_or(UNKNOWN)?;
        check(
            (region.rotated_key, region.pd) == (rotated_key, by.pd),
            UNKNOWN,
        )?;
        region.invalidation.check(origin)?;
        check(!has_windows, "windows are bound to the region")?;
        region.is_free = true;
        Ok(())
    }
}
