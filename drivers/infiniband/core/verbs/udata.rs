// SPDX-License-Identifier: GPL-2.0

//! What a program's provider and its driver tell each other beside a command.

use kernel::prelude::*;
use zerocopy::Immutable;

/// A provider's part of a command, and the driver's reply. Neither has a fixed size.
#[doc(alias = "ib_udata")]
#[derive(Default)]
pub struct Udata {
    /// The provider's bytes, which cannot be trusted.
    pub input: KVec<u8>,
    /// The driver's bytes.
    pub output: KVec<u8>,
}

impl Udata {
    /// Fails with `EINVAL` if the input is shorter than a `T`, and with `EOPNOTSUPP` if it says
    /// more.
    #[doc(alias = "ib_copy_from_udata")]
    pub fn read<T: FromBytes>(&self) -> Result<T> {
        match T::read_from_prefix(&self.input) {
            Ok((value, rest)) if rest.iter().all(|&byte| byte == 0) => Ok(value),
            Ok(_) => Err(EOPNOTSUPP),
            Err(_) => Err(EINVAL),
        }
    }

    /// Appends `value` to the output.
    #[doc(alias = "ib_copy_to_udata")]
    pub fn reply(&mut self, value: impl IntoBytes + Immutable) -> Result {
        Ok(self
            .output
            .extend_from_slice(value.as_bytes(), GFP_KERNEL)?)
    }
}
