// SPDX-License-Identifier: GPL-2.0

//! Keeps the C stack and this one apart: whichever comes second does not load.
//!
//! They want the same class, device numbers and driver names. Where either is built in, Kconfig
//! rules the other out.

use kernel::prelude::*;
use kernel_ext::{
    module::{self, Gate, Policy},
    pci,
};

/// Every C module that could get in the way depends on one of these.
const BASE_MODULES: [&CStr; 2] = [c"ib_core", c"mlx4_core"];

/// The C stack's PCI drivers for the cards that this one drives.
const DRIVERS: [&CStr; 2] = [c"mlx4_core", c"ib_mthca"];

/// While this exists, the C stack cannot load.
pub(crate) struct Exclusion {
    _gate: Gate<Self>,
}

impl Exclusion {
    /// Fails with `EBUSY` if it has already. `modprobe` would take `EEXIST` for success.
    pub(crate) fn new() -> Result<Self> {
        let exclusion = Self {
            _gate: Gate::new()?,
        };
        let this = kernel::module::this_module::<crate::LocalModule>();
        let mut outcome = Ok(exclusion);
        for name in BASE_MODULES {
            if module::is_loaded(this, name) {
                pr_err!("the C stack's {name} is loaded: unload it and its users first\n");
                outcome = Err(EBUSY);
            }
        }
        outcome.inspect_err(|_| report_cards())
    }
}

fn report_cards() {
    for driver in DRIVERS {
        pci::for_each_bound_to(driver, |card| {
            let card: &kernel::device::Device = card.as_ref();
            pr_err!("{driver} holds the card at {}\n", card.name());
        });
    }
}

impl Policy for Exclusion {
    fn admit(name: &CStr) -> Result {
        if !BASE_MODULES.contains(&name) {
            return Ok(());
        }
        pr_err!("the C stack's {name} cannot load beside Ironband: unload ib_core_rs first\n");
        Err(EBUSY)
    }
}
