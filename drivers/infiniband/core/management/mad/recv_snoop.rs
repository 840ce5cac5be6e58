// SPDX-License-Identifier: GPL-2.0

//! Events for a card that does not report what a subnet manager changes.

use crate::device::{Port, PortEvent};
use ib_wire::{
    mad::{Mad, Method},
    smp::{attribute, Smp},
    Gid, Lid, ServiceLevel,
};

/// A port's addresses as of the last Set. The port's cache would not do: it lags behind.
pub(super) struct Snooper {
    lids: (Lid, u8),
    manager: (Lid, ServiceLevel),
    gid_prefix: u64,
}

impl Snooper {
    pub(super) fn new(port: &Port) -> Self {
        let attr = port.attr();
        Self {
            lids: (attr.lid, attr.lmc),
            manager: (attr.sm_lid, attr.sm_sl),
            gid_prefix: port.gid(0).map_or(0, Gid::prefix),
        }
    }

    /// Reports what `request` has changed, given the card's `reply`.
    pub(super) fn watch(&mut self, request: &Mad, reply: &Mad, mut report: impl FnMut(PortEvent)) {
        let (request, reply) = (Smp::of(request), Smp::of(reply));
        if !request.header.class.is_subnet_management()
            || request.header.method != Method::SET
            || !reply.has_succeeded()
        {
            return;
        }
        match request.header.attribute.get() {
            attribute::GUID_INFO => report(PortEvent::GidChange),
            attribute::PKEY_TABLE => report(PortEvent::PkeyChange),
            attribute::PORT_INFO => {
                let now = reply.port_info();
                if update(&mut self.lids, now.lids()) {
                    report(PortEvent::LidChange);
                }
                if update(&mut self.gid_prefix, now.gid_prefix()) {
                    report(PortEvent::GidChange);
                }
                if update(&mut self.manager, now.master_sm()) {
                    report(PortEvent::SmChange);
                }
                if request.port_info().client_reregister() {
                    report(PortEvent::ClientReregister);
                }
            }
            _ => {}
        }
    }
}

/// Returns whether the value has changed.
fn update<T: Copy + PartialEq>(known: &mut T, now: T) -> bool {
    core::mem::replace(known, now) != now
}
