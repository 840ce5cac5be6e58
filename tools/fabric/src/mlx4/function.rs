// SPDX-License-Identifier: MIT OR Apache-2.0

//! The commands that ConnectX-3 has for the share of the card that one PCI function gets.

use super::{layout::Layout, profile::Profile};
use crate::{
    engine::{Host, hca::Hca, hcr::Command},
    fields::{Fields, bit},
    rules::{Checked, fault, require},
};

/// QUERY_FUNC.
pub fn query(host: &Host, profile: &Profile, layout: &Layout, command: &Command) -> Checked {
    let function = command.modifier;
    require!(
        function == 0,
        CommandParameter,
        "there is no function {function}"
    );
    let mut out = [0; 256];
    out.put16(0x04, layout.eqs.start as u16);
    out.put16(0x06, layout.eqs.end as u16);
    out[0x0b] = profile.reserved_uars;
    command.write_mailbox(host, &out)
}

/// QUERY_IF_STAT.
pub fn read_flow_counter(host: &Host, hca: &mut Hca, command: &Command) -> Checked {
    const RESET: u32 = 31;
    let counter = hca.flow_counter(command.modifier as u8)?;
    let mut out = [0; 48];
    for (offset, &value) in (16..).step_by(8).zip(counter.as_flattened()) {
        out.put64(offset, value);
    }
    if bit(command.modifier, RESET) {
        *counter = Default::default();
    }
    command.write_mailbox(host, &out)
}

/// MAD_DEMUX, by which the driver learns which SMPs the firmware keeps to itself, and agrees. Only
/// a card in secure-host mode keeps any.
pub fn demultiplex_mads(host: &Host, command: &Command) -> Checked {
    const CONFIGURE: u8 = 0;
    const QUERY_RESTRICTIONS: u8 = 2;
    const SUBNET_MANAGEMENT: u32 = 1;
    const NO_RESTRICTIONS: [u8; 256] = [0; 256];
    match (command.op_modifier, command.modifier) {
        (QUERY_RESTRICTIONS, SUBNET_MANAGEMENT) => command.write_mailbox(host, &NO_RESTRICTIONS),
        (CONFIGURE, SUBNET_MANAGEMENT) => {
            require!(
                command.read_mailbox(host)? == NO_RESTRICTIONS,
                CommandParameter,
                "the restrictions are not those that the firmware gave"
            );
            Ok(())
        }
        (other, class) => Err(fault!(
            CommandParameter,
            "op-modifier {other} for class {class:#x}"
        )),
    }
}
