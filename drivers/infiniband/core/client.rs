// SPDX-License-Identifier: GPL-2.0

//! Users of devices, such as IPoIB.

use crate::{device::Device, registry::Registry};
use ib_wire::PortNum;
use kernel::{prelude::*, str::CString, sync::Arc};
use kernel_ext::chrdev;

/// Something that wants to know of every device.
#[doc(alias = "ib_client")]
pub trait Client: Send + Sync + 'static {
    /// Names the client in the log.
    const NAME: &'static CStr;

    /// The kinds of node that programs reach it through, which need no module loaded then.
    const NODES: &'static [&'static str] = &[];

    /// The client's state for one device. It is dropped when the device or the client goes, while
    /// the device still works. That drop must wait neither for a process nor for a peer.
    type Data: Send + 'static;

    /// Starts using `device`. May sleep, but must not register or unregister anything with the
    /// core, nor a notifier of network devices. `EOPNOTSUPP` declines the device silently.
    fn add(&self, device: &Arc<Device>) -> Result<Self::Data>;

    /// Names its node of a kind such as `uverbs`, for a device or one of its ports. `EOPNOTSUPP`
    /// says that the kind is not its own. The same rules hold as for [`Self::add`].
    fn char_device(&self, _: &Arc<Device>, _kind: &[u8], _: Option<PortNum>) -> Result<CharDevice> {
        Err(EOPNOTSUPP)
    }

    /// Names a node that belongs to no device, such as `rdma_cm`.
    fn global_char_device(&self, _kind: &[u8]) -> Result<CharDevice> {
        Err(EOPNOTSUPP)
    }
}

/// A node under `/dev/infiniband`.
pub struct CharDevice {
    /// The node's name there.
    pub name: CString,
    /// The node's device number.
    pub number: chrdev::Number,
    /// The version of what it speaks.
    pub abi_version: u32,
    /// The driver, for a node whose programs must know it.
    pub driver_id: Option<u32>,
}

/// [`Client`] without its associated items, for the registry's list.
pub(crate) trait AnyClient: Send + Sync {
    fn name(&self) -> &CStr;
    fn add(&self, device: &Arc<Device>) -> Result<KBox<dyn Send>>;

    fn nodes(&self) -> &'static [&'static str] {
        &[]
    }

    fn char_device(&self, _: &Arc<Device>, _kind: &[u8], _: Option<PortNum>) -> Result<CharDevice> {
        Err(EOPNOTSUPP)
    }

    fn global_char_device(&self, _kind: &[u8]) -> Result<CharDevice> {
        Err(EOPNOTSUPP)
    }
}

impl<C: Client> AnyClient for C {
    fn name(&self) -> &CStr {
        C::NAME
    }

    fn nodes(&self) -> &'static [&'static str] {
        C::NODES
    }

    fn add(&self, device: &Arc<Device>) -> Result<KBox<dyn Send>> {
        Ok(KBox::new(Client::add(self, device)?, GFP_KERNEL)?)
    }

    fn char_device(
        &self,
        device: &Arc<Device>,
        kind: &[u8],
        port: Option<PortNum>,
    ) -> Result<CharDevice> {
        Client::char_device(self, device, kind, port)
    }

    fn global_char_device(&self, kind: &[u8]) -> Result<CharDevice> {
        Client::global_char_device(self, kind)
    }
}

/// A registered client. Dropping it drops the client's state for every device, and sleeps.
pub struct Registration {
    client: Arc<dyn AnyClient>,
    registry: Arc<Registry>,
}

impl Registration {
    /// Offers `client` every device that is present, and each one that comes later.
    #[doc(alias = "ib_register_client")]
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
