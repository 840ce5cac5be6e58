// SPDX-License-Identifier: GPL-2.0

//! Errors that say what was being tried.

use kernel::{device::Device, prelude::*};

/// The failure of a step. Only [`Step::step`] makes one, so a probe cannot fail without a word.
pub struct ProbeError {
    step: &'static str,
    error: Error,
}

impl ProbeError {
    /// Logs it as "cannot `step`".
    pub fn report(self, device: &Device) -> Error {
        dev_err!(device, "cannot {}: {:?}\n", self.step, self.error);
        self.error
    }
}

/// Names what an outcome is of.
pub trait Step<T> {
    /// `step` is a verb and its object.
    fn step(self, step: &'static str) -> Result<T, ProbeError>;
}

impl<T, E: Into<Error>> Step<T> for Result<T, E> {
    fn step(self, step: &'static str) -> Result<T, ProbeError> {
        self.map_err(|error| ProbeError {
            step,
            error: error.into(),
        })
    }
}
