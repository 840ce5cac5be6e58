// SPDX-License-Identifier: GPL-2.0

//! Memory windows, which a program binds to parts of its regions by work requests.

use super::{parent::Held, require, ucontext::call_driver, Pd, Udata};
use crate::{
    device::objects::{Listed, Revoke},
    driver::MrOps,
};
use kernel::{new_mutex, prelude::*, sync::Mutex};

/// How a window is bound, and who can reach it.
#[doc(alias = "ib_mw_type")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MwType {
    /// The peers of every QP in its domain can. It is bound anew without being invalidated.
    Type1,
    /// Only the peer of the QP that has bound it can, until either end invalidates it.
    Type2,
}

/// A program's memory window. Every verb sleeps.
#[doc(alias = "ib_mw")]
pub struct Mw(Listed<Inner>);

#[pin_data]
struct Inner {
    #[pin]
    driver: Mutex<Option<KBox<dyn MrOps>>>,
    rkey: u32,
    _pd: Held<Pd>,
}

impl Revoke for Inner {
    fn revoke(&self) {
        self.driver.revoke();
    }

    fn may_hold_younger(&self) -> bool {
        true
    }
}

impl Mw {
    /// Allocates a window that is not bound. Fails with `EOPNOTSUPP` if the device has none of
    /// that type.
    #[doc(alias = "ib_alloc_mw")]
    pub fn new(pd: &Pd, mw_type: MwType, udata: &mut Udata) -> Result<Self> {
        let device = pd.device();
        let is_users = pd.context().is_some();
        require(device, is_users, EINVAL, "only programs have windows")?;
        call_driver(device, pd.context(), Some(udata), None, |driver, user| {
            let ops = driver.alloc_mw(pd.number(), mw_type, user)?;
            let inner = pin_init!(Inner {
                rkey: ops.rkey(),
                driver <- new_mutex!(Some(ops), "ib_core::mw"),
                _pd: Held::new(pd),
            });
            Listed::new(device, inner).map(Self)
        })
    }

    /// The key from which the program derives that of each binding.
    pub fn rkey(&self) -> u32 {
        self.0.rkey
    }

    /// Ends the window and its binding at once, whoever else holds it.
    #[doc(alias = "ib_dealloc_mw")]
    pub fn dealloc(&self) {
        self.0.revoke();
    }
}
