// SPDX-License-Identifier: GPL-2.0

//! Users of devices, such as IPoIB.

use crate::{device::Device, registry::Registry};
use kernel::{prelude::*, sync::Arc};

/// Something that wants to know of every device.
pub trait Client: Send + Sync + 'static {
    /// Names the client in the log.
    const NAME: &'static CStr;

    /// The client's state for one device. It is dropped when the device or the client goes, while
    /// the device still works. That drop must wait neither for a process nor for a peer.
    type Data: Send + 'static;

    /// Starts using `device`. May sleep, but must not register or unregister anything with the
    /// core. `EOPNOTSUPP` declines the device silently.
    fn add(&self, device: &Arc<Device>) -> Result<Self::Data>;
}

/// [`Client`] without its associated items, for the registry's list.
pub(crate) trait AnyClient: Send + Sync {
    fn name(&self) -> &CStr;
    fn add(&self, device: &Arc<Device>) -> Result<KBox<dyn Send>>;
}

impl<C: Client> AnyClient for C {
    fn name(&self) -> &CStr {
        C::NAME
    }

    fn add(&self, device: &Arc<Device>) -> Result<KBox<dyn Send>> {
        Ok(KBox::new(Client::add(self, device)?, GFP_KERNEL)?)
    }
}

/// A registered client. Dropping it drops the client's state for every device, and sleeps.
pub struct Registration {
    client: Arc<dyn AnyClient>,
    registry: Arc<Registry>,
}

impl Registration {
    /// Offers `client` every device that is present, and each one that comes later.
    pub fn new(client: impl Client) -> Result<Self> {
        Self::register(Arc::new(client, GFP_KERNEL)?)
    }

    pub(crate) fn register(client: Arc<dyn AnyClient>) -> Result<Self> {
        let registry = Registry::get()?;
        registry.lock().add_client(&client)?;
        Ok(Self { client, registry })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.registry.lock().remove_client(&self.client);
    }
}
