// SPDX-License-Identifier: MIT OR Apache-2.0

//! Automatic path migration.
//!
//! A QP that has been told to rearm is armed by the first packet without MigReq. An armed QP takes
//! its alternate path when it is told to, when it runs out of retries, or when its peer has.

use super::parameters::{MIGRATION, Parameters};
use crate::{
    engine::{
        Host,
        event::Event,
        hca::Hca,
        qp::{Context, Qp, QpFormat, pkey_index},
        qp_state::{QpState, Transition},
        receive::Incoming,
    },
    link::{Base, connected::Transport},
    rules::Checked,
};

// The states, as they stand in their byte of a context.
const ARMED: u8 = 0x00;
const REARM: u8 = 0x08;
const MIGRATED: u8 = 0x18;

fn state(context: &Context) -> u8 {
    context[MIGRATION] & MIGRATED
}

/// A QP's settings once its alternate path has become the primary one.
pub struct Alternate {
    context: Context,
    parameters: Parameters,
    port: u8,
    pkey_index: usize,
}

impl Alternate {
    /// What a QP may migrate to, once a command has changed its context from `old` to `new`.
    pub fn after<F: QpFormat>(
        format: &F,
        transport: Transport,
        old: &Context,
        new: &Context,
    ) -> Checked<Option<Box<Self>>> {
        if state(new) == MIGRATED && state(old) != ARMED {
            return Ok(None);
        }
        let mut context = *new;
        context.copy_within(F::PATH.end..F::PATH.end + F::PATH.len(), F::PATH.start);
        context[MIGRATION] |= MIGRATED;
        let connecting = Transition {
            from: Some(QpState::Init),
            to: QpState::ReadyToReceive,
        };
        Ok(Some(Box::new(Self {
            parameters: Parameters::parse(format, transport, &context)?,
            port: format.port(connecting, 0, &context)?.unwrap_or(1),
            pkey_index: pkey_index::<F>(&context)?,
            context,
        })))
    }
}

impl Qp {
    pub(super) fn is_migrated(&self) -> bool {
        self.alternate.is_none()
    }

    pub(super) fn is_armed(&self) -> bool {
        !self.is_migrated() && state(&self.context) == ARMED
    }

    /// Takes note of a packet that has come by the primary path.
    pub(super) fn arm_on(&mut self, base: &Base) {
        if !self.is_migrated() && state(&self.context) == REARM && !base.migrated {
            self.context[MIGRATION] &= !MIGRATED;
        }
    }
}

impl Hca {
    pub(super) fn migrate(&mut self, host: &mut Host, index: u32) {
        let qp = self.qp(index);
        let Some((alternate, connection)) = qp.alternate.take().zip(qp.connection.as_mut()) else {
            return;
        };
        connection.parameters = alternate.parameters;
        connection.requester.start_over();
        (qp.context, qp.port, qp.pkey_index) =
            (alternate.context, alternate.port, alternate.pkey_index);
        let qpn = qp.qpn;
        self.eqs.raise(host, Event::PathMigrated { qpn });
    }

    /// Follows a command that has set the state of an armed QP to migrated.
    pub(in crate::engine) fn migrate_if_told(&mut self, host: &mut Host, index: u32) {
        if state(&self.qps[&index].context) == MIGRATED {
            self.migrate(host, index);
        }
    }

    /// Follows a peer that has migrated. Returns false if the packet came by the wrong path.
    pub(super) fn follow_peer(
        &mut self,
        host: &mut Host,
        index: u32,
        incoming: &Incoming,
        base: &Base,
    ) -> bool {
        let qp = &self.qps[&index];
        let Some(alternate) = qp
            .alternate
            .as_ref()
            .filter(|_| qp.is_armed() && base.migrated)
        else {
            return true;
        };
        let matches =
            (alternate.port, alternate.parameters.path.dlid) == (incoming.port, base.slid);
        if matches {
            self.migrate(host, index);
        } else {
            self.eqs.raise(host, Event::MigrationFailed { qpn: qp.qpn });
        }
        matches
    }
}
