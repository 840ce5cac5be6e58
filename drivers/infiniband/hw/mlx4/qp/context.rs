// SPDX-License-Identifier: GPL-2.0

//! ConnectX's part of a QP's context.

use crate::{
    ah::rate_code,
    caps::{Caps, Feature},
    hca::KERNEL_UAR,
};
use ib_core::{
    driver::QpSpec,
    verbs::{AhAttr, QpAttr, QpState, QpType},
};
use ib_mellanox::{
    flag, layout,
    layout::Layout,
    qp::{shape_byte, Context, Path, SavedAttr, Transition},
    ring::Shape,
};
use ib_wire::{AckTimeout, Mtu, PortNum, Qpn, ServiceLevel};
use kernel::prelude::*;

const PATH: usize = 0x18;
const ALTERNATE_PATH: usize = 0x44;

const CHANGE_RNR_RETRIES: u32 = 1 << 13;
const CHANGE_SCHEDULE: u32 = 1 << 16;
const CHANGE_COUNTER: u32 = 1 << 20;

const ACK_FREQUENCY: u32 = 8 << 28;
const FAST_REGISTRATION: u32 = 1 << 11;
const RESERVED_KEY: u8 = 1 << 4;
const NO_PREFETCH: u8 = 1 << 7;

const QP0_SCHEDULE: u8 = 0x3f;
const DEFAULT_SCHEDULE: u8 = 0x83;

const LOG_SPECIAL_MESSAGE: u8 = 11;
const LOG_DATAGRAM_MESSAGE: u8 = 13;

layout! {
    struct Own[0xf8] {
        0x04 => pd: u32,
        0x0b => key_flags: u8,
        0x1b => pkey_index: u8,
        0x1c => counter: u8,
        0x38 => schedule: u8,
        0x47 => alternate_pkey_index: u8,
        0x64 => alternate_schedule: u8,
        0x98 => xrc_domain: u32,
        0xa0 => record: u64,
        0xc8 => pages: u64,
    }
}

/// Who posts on a QP.
#[derive(Clone, Copy)]
pub(crate) enum QpOwner {
    Kernel,
    /// A program, which must not name memory by bus addresses.
    Program {
        uar: u32,
        prefetches: bool,
    },
}

/// The fields that InfiniHost has too, for a QP with these send and receive queues.
pub(crate) fn common(
    caps: &Caps,
    spec: &QpSpec,
    number: Qpn,
    owner: QpOwner,
    [send, recv]: [Shape; 2],
) -> Context {
    let segmented = caps.log_max_gso();
    let segmented = segmented.filter(|_| spec.init.ipoib_ud_lso);
    let (uar, privileges, prefetches) = match owner {
        QpOwner::Kernel => (KERNEL_UAR, FAST_REGISTRATION, true),
        QpOwner::Program { uar, prefetches } => (uar, 0, prefetches),
    };
    let of_datagrams = |log_message| (Mtu::Bytes4096.code() << 5) | log_message;
    Context {
        mtu_and_log_message: match spec.init.qp_type {
            QpType::Ud => of_datagrams(segmented.unwrap_or(LOG_DATAGRAM_MESSAGE)),
            other if other.is_connected() => caps.log_message(),
            _ => of_datagrams(LOG_SPECIAL_MESSAGE),
        },
        recv_shape: shape_byte(recv),
        send_shape: shape_byte(send) | flag(!prefetches, NO_PREFETCH),
        uar,
        send_flags: ACK_FREQUENCY | privileges,
        ..Context::new(spec, number)
    }
}

/// The queue of the card's scheduler that serves a port and a service level.
fn schedule(port: PortNum, sl: ServiceLevel) -> u8 {
    DEFAULT_SCHEDULE | ((port.index() as u8) << 6) | (sl.get() << 2)
}

fn path(attr: Option<&AhAttr>, ack_timeout: Option<AckTimeout>, caps: &Caps) -> Path {
    let mut path = Path::new(attr, ack_timeout, |attr| {
        rate_code(attr.static_rate, caps.rates)
    });
    // The service level is part of the schedule.
    path.sl_class_and_flow &= (1 << 28) - 1;
    path
}

/// What stays the same for all of a QP's life.
pub(crate) struct Fixed {
    pub(crate) qp_type: QpType,
    pub(crate) owner: QpOwner,
    pub(crate) pd: u32,
    pub(crate) xrc_domain: u32,
    pub(crate) record: u64,
    pub(crate) pages: u64,
}

impl Fixed {
    /// Adds the other fields that a transition needs.
    pub(crate) fn complete(
        &self,
        to: &mut Transition,
        caps: &Caps,
        saved: &SavedAttr,
        from: QpState,
        attr: &QpAttr,
    ) -> Result {
        let mut own = Own {
            pd: self.pd,
            pkey_index: attr.pkey_index.unwrap_or(0).try_into()?,
            ..Own::ZERO
        };
        match (from, attr.state) {
            (QpState::Reset, QpState::Init) => {
                own.key_flags = flag(matches!(self.owner, QpOwner::Kernel), RESERVED_KEY);
                (own.record, own.pages) = (self.record, self.pages);
                own.xrc_domain = self.xrc_domain;
            }
            (QpState::Init, QpState::Rtr) => {
                own.schedule = self.schedule(saved);
                to.options |= choose_counter(&mut own, caps, saved.port);
            }
            (QpState::Sqd, _) => own.schedule = self.schedule(saved),
            _ => {}
        }
        let moves = from == QpState::Sqd && attr.port.is_some();
        to.options |= flag(moves || attr.ah_attr.is_some(), CHANGE_SCHEDULE);
        to.add(PATH, &path(attr.ah_attr.as_ref(), attr.ack_timeout, caps));
        if let Some(alternate) = &attr.alt_path {
            let av = &alternate.ah_attr;
            to.add(
                ALTERNATE_PATH,
                &path(Some(av), Some(alternate.ack_timeout), caps),
            );
            own.alternate_pkey_index = alternate.pkey_index.try_into()?;
            own.alternate_schedule = schedule(av.port, av.sl);
        }
        if let Some(retries) = attr.rnr_retry {
            to.common.send_flags |= u32::from(retries.get()) << 13;
            to.options |= CHANGE_RNR_RETRIES;
        }
        to.add(0, &own);
        Ok(())
    }

    fn schedule(&self, saved: &SavedAttr) -> u8 {
        match self.qp_type {
            QpType::Smi(port) => ((port.index() as u8) << 6) | QP0_SCHEDULE,
            _ => schedule(saved.port, saved.sl),
        }
    }
}

/// Each port has a flow counter, and the last counts what nobody wants to know. Returns the options
/// that it has used.
fn choose_counter(own: &mut Own, caps: &Caps, port: PortNum) -> u32 {
    own.counter = u8::MAX;
    if !caps.has(Feature::FlowCounters) {
        return 0;
    }
    own.counter = (port.index() as u8).min(caps.own.counters.wrapping_sub(1) as u8);
    CHANGE_COUNTER
}
