// SPDX-License-Identifier: MIT OR Apache-2.0

//! What ConnectX adds to a port: its type, SET_PORT, and events for what the subnet manager
//! changes.

use super::profile::{ETHERNET, INFINIBAND, Profile};
use crate::{
    PortType,
    agent::{Change, attribute},
    engine::{
        Host,
        adapter::Adapter,
        device::Device,
        eq::Eqs,
        event::Event,
        hcr::{Command, Outcome, Status},
    },
    fields::{Fields, bit},
    link::PortInfo,
    rules::{Checked, require},
};

/// SENSE_PORT: the type of what the cable leads to, or 0 without one.
pub fn sense(device: &mut Device, number: u32) -> Checked<u64> {
    let number = device.adapter.check_port(number)?;
    let sensed = match device.spec.kind.port_type(number) {
        _ if !device.adapter.node.port(number).is_cabled => 0,
        PortType::Ethernet => ETHERNET,
        PortType::InfiniBand | PortType::Auto => INFINIBAND,
    };
    Ok(sensed.into())
}

pub fn set_port(
    host: &Host,
    profile: &Profile,
    adapter: &mut Adapter,
    command: &Command,
) -> Outcome {
    const CHANGE_VL_CAP: u32 = 21;
    const CHANGE_MTU_CAP: u32 = 22;
    let number = adapter.check_port(command.modifier & 0xff)?;
    if command.op_modifier != 0 {
        log::warn!("{}: Ethernet is not modelled", host.ledger.node());
        return Err(Status::BadParameter.into());
    }
    require!(
        profile.can_do_infiniband(number),
        EthernetPort,
        "InfiniBand settings for port {number}"
    );
    let mailbox: [u8; 8] = command.read_mailbox(host)?;
    let flags = mailbox.be32(0);
    let mtu = bit(flags, CHANGE_MTU_CAP).then_some(mailbox[2] >> 4);
    let lanes = bit(flags, CHANGE_VL_CAP).then_some(mailbox[3] >> 4);
    require!(
        mtu.is_none_or(|mtu| (1..=5).contains(&mtu)),
        CommandParameter,
        "MTU code {}",
        mailbox[2] >> 4
    );
    require!(
        lanes.is_none_or(u8::is_power_of_two),
        CommandParameter,
        "{} VLs",
        mailbox[3] >> 4
    );
    // ConnectX-2 has too little buffer space for this.
    if !profile.is_cx3() && (mtu, lanes) == (Some(5), Some(8)) {
        return Err(Status::BadSize.into());
    }

    let info = &mut adapter.node.port(number).info;
    mtu.into_iter().for_each(|mtu| info.set_mtu_cap(mtu));
    lanes.into_iter().for_each(|lanes| info.set_vl_cap(lanes));
    adapter.set_capabilities(number, mailbox);
    Ok(())
}

/// Raises the port-management events for what Sets have changed.
pub fn report_changes(host: &mut Host, adapter: &mut Adapter, eqs: &mut Eqs) {
    for (port, change) in std::mem::take(&mut adapter.node.changes) {
        let table = |block: u32, entries: u32| {
            let mut details = [0; 20];
            details.put32(0, block);
            details.put32(4, entries);
            Some(details)
        };
        let (attribute, details) = match change {
            Change::Info { old, reregister } => (
                attribute::PORT_INFO,
                info_change(&old, &adapter.node.port(port).info, reregister),
            ),
            Change::Pkeys { block, entries } => (attribute::PKEY_TABLE, table(block, entries)),
            Change::Guids { block, entries } => (attribute::GUID_INFO, table(block, entries)),
        };
        if let Some(details) = details {
            eqs.raise(
                host,
                Event::Management {
                    port,
                    attribute,
                    details,
                },
            );
        }
    }
}

fn info_change(old: &PortInfo, new: &PortInfo, reregister: bool) -> Option<[u8; 20]> {
    let changes = [
        old.sm_lid() != new.sm_lid(),
        old.gid_prefix() != new.gid_prefix(),
        old.lid() != new.lid(),
        reregister,
        old.sm_sl() != new.sm_sl(),
    ];
    let mask = changes
        .into_iter()
        .rev()
        .fold(0, |mask, changed| (mask << 1) | u32::from(changed));
    let mut details = [0; 20];
    details.put16(0, new.sm_lid());
    details.put16(2, new.lid());
    details.put32(4, mask);
    details[11] = new.sm_sl();
    details.put64(12, new.gid_prefix());
    (mask != 0).then_some(details)
}
