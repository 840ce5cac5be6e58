// SPDX-License-Identifier: GPL-2.0

//! The name by which user space knows a device.

use core::ops::Deref;
use kernel::{fmt, prelude::*};

/// A name such as `mlx4_0`: up to 63 bytes that can name a directory, and no control character.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name([u8; 64]);

impl Name {
    /// Fails with `EINVAL` if `text` is no such name.
    pub fn new(text: &[u8]) -> Result<Self> {
        let mut name = Self([0; 64]);
        let is_allowed = |&byte: &u8| !byte.is_ascii_control() && byte != b'/';
        if matches!(text, b"" | b"." | b"..")
            || text.len() >= name.0.len()
            || !text.iter().all(is_allowed)
        {
            return Err(EINVAL);
        }
        name.0[..text.len()].copy_from_slice(text);
        Ok(name)
    }

    /// Its characters, and then zeros.
    pub(crate) fn padded(&self) -> &[u8; 64] {
        &self.0
    }
}

impl Deref for Name {
    type Target = CStr;

    fn deref(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&**self, f)
    }
}
