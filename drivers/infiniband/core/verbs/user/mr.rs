// SPDX-License-Identifier: GPL-2.0

//! Regions of a program's memory.

use super::{
    object::{Object, Part},
    Access, Context, Pd,
};
use crate::{
    device::{
        objects::{Listed, Revoke},
        resource::{Details, Freshness},
    },
    driver::user::{MrSpec, UserMrOps},
    verbs::pd::Child,
};
use kernel::{
    new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    sync::{Arc, Mutex},
};
use kernel_ext::mm::{Pinned, UserRange};

/// Some of a program's memory, and what work requests are to call it.
#[derive(Clone, Copy)]
pub struct Extent {
    memory: UserRange,
    address: u64,
}

impl Extent {
    /// Fails with `EINVAL` if it is empty or wraps, or if `start` and `address` are not as far into
    /// their pages.
    pub fn new(start: u64, len: u64, address: u64) -> Result<Self> {
        let memory = UserRange::new(start, len)?;
        if memory.offset() != address % PAGE_SIZE as u64 || address.checked_add(len - 1).is_none() {
            return Err(EINVAL);
        }
        Ok(Self { memory, address })
    }
}

impl Access {
    fn checked(self) -> Result<Self> {
        match (self.remote.write || self.remote.atomic) && !self.local_write {
            true => Err(EINVAL),
            false => Ok(self),
        }
    }
}

struct Region {
    driver: KBox<dyn UserMrOps>,
    spec: MrSpec,
    memory: Arc<Pinned>,
}

impl Part for Region {
    fn describe(&mut self, _: Freshness) -> (u32, Details) {
        let (pd, len, key) = (self.spec.pd, self.memory.range().size(), self.driver.key());
        (self.driver.number(), Details::Mr { pd, len, key })
    }
}

/// A region.
#[pin_data]
pub struct Mr {
    region: Listed<Object<Region>>,
    key: u32,
    /// Its holdings. The lock also keeps two changes apart.
    #[pin]
    parent: Mutex<Child>,
    context: Context,
}

impl Mr {
    /// Pins the caller's memory, and lets the card at it.
    ///
    /// Fails with `EINVAL` if peers could change it and its program could not, and as
    /// [`Pinned::new`] does.
    pub fn new(pd: &Pd, extent: Extent, access: Access) -> Result<Arc<Self>> {
        let parent = pd.adopt();
        let spec = MrSpec {
            pd: parent.pd_number(),
            address: extent.address,
            access: access.checked()?,
        };
        let (memory, mut key) = (Pinned::new(extent.memory, access.local_write)?, 0);
        let region = pd.context.create(|context| {
            let driver = context.create_mr(&spec, &memory)?;
            key = driver.key();
            Ok(Region {
                driver,
                spec,
                memory,
            })
        })?;
        let this = pin_init!(Self {
            region,
            key,
            parent <- new_mutex!(parent, "ib_core::user_mr"),
            context: pd.context.clone(),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// The key with which both its program and peers reach it.
    pub fn key(&self) -> u32 {
        self.key
    }

    /// Changes what is given, and keeps the key.
    ///
    /// Fails with `EACCES` if memory that the caller cannot write would become writable.
    pub fn change(
        &self,
        pd: Option<&Pd>,
        extent: Option<Extent>,
        access: Option<Access>,
    ) -> Result {
        pd.map_or(Ok(()), |pd| self.context.check_same(&pd.context))?;
        let (old, pinned) = self
            .region
            .with(|region| Ok((region.spec, region.memory.clone())))?;
        let access = access.unwrap_or(old.access).checked()?;
        let memory = match extent {
            Some(extent) => Pinned::new(extent.memory, access.local_write)?,
            None if pinned.is_writable() || !access.local_write => pinned,
            None => Pinned::new(pinned.range(), true).map_err(|error| match error {
                EFAULT => EACCES,
                _ => error,
            })?,
        };
        let mut parent = self.parent.lock();
        let new_parent = pd.map_or_else(|| parent.sibling(), Pd::adopt);
        let spec = MrSpec {
            pd: new_parent.pd_number(),
            address: extent.map_or(old.address, |extent| extent.address),
            access,
        };
        self.region.with(|region| {
            region.driver.replace(&spec, &memory)?;
            (region.spec, region.memory) = (spec, memory);
            Ok(())
        })?;
        *parent = new_parent;
        Ok(())
    }

    /// Shuts the card out at once, whoever else holds the region.
    pub fn destroy(&self) {
        self.region.revoke();
    }
}
