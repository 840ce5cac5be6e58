// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.

use super::{pd::Child, Mr, Posted, Srq};
use crate::{
    device::{
        objects::{Listed, Revoke},
        Device, ObjectEvents,
    },
    driver::{QpOps, QpSpec},
};
use ib_wire::{Gid, Lid, PortNum, Psn, Qkey, Qpn};
use kernel::{prelude::*, sync::Arc, time::Delta};

mod chain;
mod change;
mod config;
mod control;
mod groups;
mod post;
mod state;
mod transfer;

pub(crate) use chain::{RecvChain, SendChain};
pub use change::{AlternatePath, Migration, QpChange};
pub use config::*;
use control::Shared;
pub(super) use groups::Groups;
pub use post::{Doorbell, Offload, Rejected, UdSend};
pub use state::QpState;
pub use transfer::{Operation, Transfer, ATOMIC_LEN};

/// How a QP stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpStatus {
    /// Its state, and every attribute that it has been given since its reset. The sequence numbers
    /// are the next ones.
    pub settings: QpChange,
    /// Whether it is in [`QpState::SendQueueDrained`], and has sends left to finish.
    pub is_draining: bool,
}

impl QpStatus {
    /// Asks the card about a QP that has `settings`, and notes there if it has failed or migrated.
    pub(super) fn query(driver: &dyn QpOps, settings: &mut QpChange) -> Result<Self> {
        if settings.state == QpState::Reset {
            return Ok(Self {
                settings: *settings,
                is_draining: false,
            });
        }
        let progress = driver.query()?;
        // Any other change would be a false report, and must not make a reset look done.
        if matches!(progress.state, QpState::SendQueueError | QpState::Error) {
            settings.state = progress.state;
        }
        if settings.may_migrate() {
            settings.follow_migration(progress.migration);
        }
        Ok(Self {
            settings: QpChange {
                send_psn: settings.send_psn.and(Some(progress.send_psn)),
                recv_psn: settings.recv_psn.and(Some(progress.recv_psn)),
                ..*settings
            },
            is_draining: progress.is_draining,
        })
    }
}

/// A queue pair that sends payloads of type `S` and receives into payloads of type `R`.
///
/// Posting works in any context, and every other verb sleeps. Dropping it resets it and drops the
/// payloads that were still posted. If the reset fails, they are leaked.
pub struct Qp<S: Posted, R: Posted> {
    shared: Listed<Shared<S, R>>,
    spec: QpSpec,
    _srq: Option<Srq<R>>,
    _mr: Mr,
    parent: Child,
}

impl<S: Posted, R: Posted> Drop for Qp<S, R> {
    /// Gives the SRQ its room back, which a revocation cannot: it must drop no payload.
    fn drop(&mut self) {
        self.shared.revoke();
        self.shared.hand_back_shared(drop);
    }
}

impl<S: Posted, R: Posted> Qp<S, R> {
    /// Creates a QP in the reset state.
    ///
    /// Fails with `EINVAL` beyond the device's limits, and with `EOPNOTSUPP` for a kind or an
    /// option that it lacks. An XRC target is made by [`XrcTarget::new`](super::XrcTarget::new).
    pub fn new(config: QpConfig<'_, S, R>) -> Result<Self> {
        Self::in_xrc_domain(config, None)
    }

    pub(super) fn in_xrc_domain(
        config: QpConfig<'_, S, R>,
        xrc_domain: Option<u32>,
    ) -> Result<Self> {
        let parent = config.mr.parent().sibling();
        let device = parent.device();
        let (recv, srq) = match config.recv {
            Receives::Own(size) => (size, None),
            Receives::Shared(srq) if srq.serves_qps_of(device) => (QueueSize::NONE, Some(srq)),
            Receives::Shared(_) => return Err(EINVAL),
            Receives::None => (QueueSize::NONE, None),
        };
        let spec = QpSpec {
            kind: config.kind,
            pd: parent.pd_number(),
            local_key: config.mr.local_key(),
            send_cq: config.send_cq.number(),
            recv_cq: config.recv_cq.number(),
            send: config.send,
            recv,
            srq: srq.map(Srq::number),
            xrc_domain,
            options: config.options,
        };
        spec.check(device.attr())?;
        if let Some(port) = spec.kind.special_port() {
            device.port(port)?;
        }
        if !Arc::ptr_eq(device, config.send_cq.device())
            || !Arc::ptr_eq(device, config.recv_cq.device())
        {
            return Err(EINVAL);
        }

        let registered = device.ops()?;
        let shared = Shared::new(&**registered, &spec, &config, srq.map(Srq::pool));
        let shared = Listed::new(device, shared)?;
        drop(registered);
        Ok(Self {
            shared,
            spec,
            _srq: srq.cloned(),
            _mr: config.mr.clone(),
            parent,
        })
    }

    /// The number that its completions carry, and that peers send to unless it is QP0 or QP1.
    #[inline]
    pub fn number(&self) -> Qpn {
        self.shared.number
    }

    /// The device that it belongs to.
    #[inline]
    pub fn device(&self) -> &Arc<Device> {
        self.shared.device()
    }

    /// The state, as far as verbs and polled completions have shown it.
    pub fn state(&self) -> QpState {
        self.shared.state()
    }

    /// Asks the card for the state, which [`Self::state`] then shows too.
    pub fn query(&self) -> Result<QpStatus> {
        self.shared.query()
    }

    /// What has happened to it since its last reset.
    pub fn events(&self) -> &ObjectEvents {
        &self.shared.events
    }

    /// Moves to another state, or changes attributes. A move to reset drops the posted payloads.
    ///
    /// Fails with `EINVAL` for a move that does not exist, or with the wrong attributes.
    pub fn modify(&self, change: &QpChange) -> Result {
        self.shared.modify(self.device(), change)
    }

    /// Takes a datagram QP that is in the reset state through to sending.
    pub fn make_ready(&self, port: PortNum, pkey_index: u16, qkey: Qkey) -> Result {
        self.modify(&QpChange {
            port: (self.spec.kind.special_port() != Some(port)).then_some(port),
            pkey_index: Some(pkey_index),
            qkey: Some(qkey),
            ..QpChange::to(QpState::Init)
        })?;
        self.modify(&QpChange::to(QpState::ReadyToReceive))?;
        self.modify(&QpChange {
            send_psn: Some(Psn::default()),
            ..QpChange::to(QpState::ReadyToSend)
        })
    }

    /// Moves to the reset state, and hands back every payload that has not been polled.
    ///
    /// The closures must neither modify nor reset this QP.
    pub fn reset(&self, unsent: impl FnMut(S), unfilled: impl FnMut(R)) -> Result {
        self.shared.reset(unsent, unfilled)
    }

    /// Moves to the error state, and waits until every receive and every signalled send has been
    /// polled with its own outcome. It calls `poll` meanwhile, for a caller that does the polling.
    ///
    /// Nothing may be posted meanwhile. Fails with `ETIMEDOUT` after `timeout`. [`Self::reset`]
    /// then hands back what is left, which after a success is only unsignalled sends.
    pub fn drain(&self, timeout: Delta, poll: impl FnMut()) -> Result {
        self.shared.drain(timeout, poll)
    }

    /// Receives a multicast group until it is detached or the QP is dropped. Attaching twice is
    /// the same as once.
    pub fn attach_multicast(&self, group: Gid, lid: Lid) -> Result {
        self.shared.attach_multicast(group, lid)
    }

    /// Stops receiving a multicast group, or fails with `EINVAL` if it is not attached.
    pub fn detach_multicast(&self, group: Gid) -> Result {
        self.shared.detach_multicast(group)
    }
}
