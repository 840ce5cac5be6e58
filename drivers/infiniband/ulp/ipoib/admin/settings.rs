// SPDX-License-Identifier: GPL-2.0

//! The settings that both netlink and sysfs change.

use crate::{receive::Moderator, shared::Shared};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};
use kernel_ext::{
    net::{link::Refusal, Registered},
    workqueue::Worker,
};

/// How an interface sends to peers that accept connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Datagram,
    Connected,
}

/// The settings that a request names.
#[derive(Clone, Copy, Default)]
pub(crate) struct Options {
    pub(crate) mode: Option<Mode>,
    pub(crate) umcast: Option<bool>,
}

impl Options {
    /// Whether the options can be had on the port of `shared`.
    pub(crate) fn check(&self, shared: &Shared) -> Result<(), Refusal> {
        if self.mode == Some(Mode::Connected) && shared.transport.connected_mtu().is_none() {
            return Err(Refusal::new(EINVAL, c"The card cannot have connected mode"));
        }
        Ok(())
    }
}

/// The means to change an interface's settings. Dropping it ends the control worker.
pub(crate) struct Settings {
    pub(crate) shared: Arc<Shared>,
    pub(crate) control: Worker,
    /// That of the datagrams.
    pub(crate) moderator: Moderator,
}

impl Settings {
    /// Waits until the control worker has acted on the administrator's state, as far as the card
    /// alone decides.
    pub(crate) fn flush_control(&self) {
        self.control.run_and_wait();
    }

    pub(crate) fn mode(&self) -> Mode {
        if self.shared.is_connected.load(Relaxed) {
            Mode::Connected
        } else {
            Mode::Datagram
        }
    }

    /// Changes all that `options` names, or nothing.
    pub(crate) fn change(&self, device: &Registered, options: Options) -> Result<(), Refusal> {
        options.check(&self.shared)?;
        if let Some(mode) = options.mode.filter(|&mode| mode != self.mode()) {
            self.enter(device, mode)
                .map_err(|error| Refusal::new(error, c"The mode's MTU was refused"))?;
        }
        if let Some(umcast) = options.umcast {
            self.shared.umcast.store(umcast, Relaxed);
        }
        Ok(())
    }

    #[doc(alias = "ipoib_set_mode")]
    fn enter(&self, device: &Registered, mode: Mode) -> Result {
        let shared = &self.shared;
        let before = *shared.mtu.lock();
        let mut policy = before;
        match shared
            .transport
            .connected_mtu()
            .filter(|_| mode == Mode::Connected)
        {
            Some(largest) => policy.connect(largest),
            None => policy.disconnect(),
        }
        *shared.mtu.lock() = policy;
        device
            .set_mtu(policy.current())
            .inspect_err(|_| *shared.mtu.lock() = before)?;
        shared.is_connected.store(mode == Mode::Connected, Relaxed);
        device.update_features();
        self.flush_control();
        Ok(())
    }
}
