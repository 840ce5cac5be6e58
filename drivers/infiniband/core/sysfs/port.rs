// SPDX-License-Identifier: GPL-2.0

//! `ports/N`: a port's state and tables.

use super::hw_counters;
use crate::device::{Device, LinkLayer, Port, PortAttr};
use ib_wire::{Gid, LinkSpeed, PortNum, PortState};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::{
    print::Shown,
    sysfs::{Directory, Output},
};

type ShowState = fn(&PortAttr, &mut Output<'_>) -> Result;
type ShowEntry = fn(&Port, u16, &mut Output<'_>) -> Result;

/// These ask the card, since a port changes in ways that raise no event.
const STATE_FILES: [(&str, ShowState); 8] = [
    ("state", state),
    ("phys_state", physical_state),
    ("rate", rate),
    ("lid", |port, out| out.line(fmt!("{:#x}", port.lid.0))),
    ("lid_mask_count", |port, out| out.line(fmt!("{}", port.lmc))),
    ("sm_lid", |port, out| out.line(fmt!("{:#x}", port.sm_lid.0))),
    ("sm_sl", |port, out| out.line(fmt!("{}", port.sm_sl.get()))),
    ("cap_mask", |port, out| {
        out.line(fmt!("{:#010x}", port.capabilities))
    }),
];

fn add_state(files: &mut Directory, device: &Arc<Device>, number: PortNum) -> Result {
    STATE_FILES.into_iter().try_for_each(|(name, show)| {
        let device = device.clone();
        files.read_only(fmt!("{name}"), move |out| {
            show(&device.query_port(number)?, out)
        })
    })
}

fn add_link_layer(files: &mut Directory, link_layer: LinkLayer) -> Result {
    let name = match link_layer {
        LinkLayer::InfiniBand => "InfiniBand",
        LinkLayer::Ethernet => "Ethernet",
    };
    files.constant(fmt!("link_layer"), fmt!("{name}"))
}

/// Shows a port that is not registered, with the files that programs insist on to pass over it.
pub(super) fn fill_unused(files: &mut Directory, device: &Arc<Device>, number: PortNum) -> Result {
    add_state(files, device, number)?;
    add_link_layer(files, PortAttr::unused().link_layer)?;
    files.directory(fmt!("gids"), |gids| {
        gids.constant(fmt!("0"), fmt!("{}", Shown(Gid::default())))
    })?;
    files.directory(fmt!("pkeys"), |pkeys| {
        pkeys.constant(fmt!("0"), fmt!("0x0000"))
    })?;
    files.directory(fmt!("counters"), |_| Ok(()))
}

pub(super) fn fill(files: &mut Directory, device: &Arc<Device>, port: &Port) -> Result {
    let number = port.number();
    add_state(files, device, number)?;
    add_link_layer(files, port.link_layer())?;

    let table = |parent: &mut Directory, name: &str, len: u16, show: ShowEntry| {
        parent.directory(fmt!("{name}"), |entries| {
            (0..len).try_for_each(|index| {
                let device = device.clone();
                entries.read_only(fmt!("{index}"), move |out| {
                    show(device.port(number)?, index, out)
                })
            })
        })
    };
    let attr = port.attr();
    table(files, "gids", attr.gid_table_len, gid)?;
    table(files, "pkeys", attr.pkey_table_len, pkey)?;
    files.directory(fmt!("gid_attrs"), |gid_attrs| {
        table(gid_attrs, "types", attr.gid_table_len, gid_type)?;
        // Only a GID of an Ethernet port belongs to a network device.
        table(gid_attrs, "ndevs", attr.gid_table_len, |_, _, _| {
            Err(EINVAL)
        })
    })?;

    hw_counters::add(files, device, Some(number))
}

fn state(port: &PortAttr, out: &mut Output<'_>) -> Result {
    let name = match port.state {
        PortState::Down => "DOWN",
        PortState::Init => "INIT",
        PortState::Armed => "ARMED",
        PortState::Active => "ACTIVE",
        PortState::ActiveDefer => "ACTIVE_DEFER",
    };
    out.line(fmt!("{}: {name}", port.state.code()))
}

fn physical_state(port: &PortAttr, out: &mut Output<'_>) -> Result {
    let name = match port.physical_state {
        1 => "Sleep",
        2 => "Polling",
        3 => "Disabled",
        4 => "PortConfigurationTraining",
        5 => "LinkUp",
        6 => "LinkErrorRecovery",
        7 => "Phy Test",
        _ => "<unknown>",
    };
    out.line(fmt!("{}: {name}", port.physical_state))
}

fn rate(port: &PortAttr, out: &mut Output<'_>) -> Result {
    let name = match port.speed {
        LinkSpeed::Sdr => "SDR",
        LinkSpeed::Ddr => "DDR",
        LinkSpeed::Qdr => "QDR",
        LinkSpeed::Fdr10 => "FDR10",
        LinkSpeed::Fdr => "FDR",
        LinkSpeed::Edr => "EDR",
    };
    let lanes = port.width.lanes();
    let mbps = port.speed.mbps() * lanes;
    let half = if mbps % 1000 == 0 { "" } else { ".5" };
    out.line(fmt!("{}{half} Gb/sec ({lanes}X {name})", mbps / 1000))
}

fn gid(port: &Port, index: u16, out: &mut Output<'_>) -> Result {
    out.line(fmt!("{}", Shown(port.gid(index)?)))
}

/// An entry that has only the subnet's prefix has a type too.
fn gid_type(port: &Port, index: u16, out: &mut Output<'_>) -> Result {
    if port.gid(index)? == Gid::default() {
        return Err(EINVAL);
    }
    out.line(fmt!("IB/RoCE v1"))
}

fn pkey(port: &Port, index: u16, out: &mut Output<'_>) -> Result {
    out.line(fmt!("{:#06x}", port.pkey(index)?.0))
}
