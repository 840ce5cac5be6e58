// SPDX-License-Identifier: GPL-2.0

//! `ports/N/counters`: what the port's performance management agent counts.

use crate::{device::Device, mad};
use ib_wire::{
    pma::{Attribute, ClassPortInfo, PortCounters, PortCountersExtended},
    PortNum,
};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::sysfs::Directory;

/// A file's name, and where its value is in the attribute `A`.
type Counter<A> = (&'static str, fn(&A) -> u64);

#[rustfmt::skip]
const ERRORS: &[Counter<PortCounters>] = &[
    ("symbol_error", |c| c.symbol_errors.get().into()),
    ("link_error_recovery", |c| c.link_error_recoveries.into()),
    ("link_downed", |c| c.link_downed.into()),
    ("port_rcv_errors", |c| c.rcv_errors.get().into()),
    ("port_rcv_remote_physical_errors", |c| c.rcv_remote_physical_errors.get().into()),
    ("port_rcv_switch_relay_errors", |c| c.rcv_switch_relay_errors.get().into()),
    ("port_xmit_discards", |c| c.xmit_discards.get().into()),
    ("port_xmit_constraint_errors", |c| c.xmit_constraint_errors.into()),
    ("port_rcv_constraint_errors", |c| c.rcv_constraint_errors.into()),
    ("local_link_integrity_errors", |c| c.local_link_integrity_errors().into()),
    ("excessive_buffer_overrun_errors", |c| c.excessive_buffer_overruns().into()),
    ("VL15_dropped", |c| c.vl15_dropped.get().into()),
    ("port_xmit_wait", |c| c.xmit_wait.get().into()),
];

const TRAFFIC_32: &[Counter<PortCounters>] = &[
    ("port_xmit_data", |c| c.xmit_data.get().into()),
    ("port_rcv_data", |c| c.rcv_data.get().into()),
    ("port_xmit_packets", |c| c.xmit_packets.get().into()),
    ("port_rcv_packets", |c| c.rcv_packets.get().into()),
];

const TRAFFIC_64: &[Counter<PortCountersExtended>] = &[
    ("port_xmit_data", |c| c.xmit_data.get()),
    ("port_rcv_data", |c| c.rcv_data.get()),
    ("port_xmit_packets", |c| c.xmit_packets.get()),
    ("port_rcv_packets", |c| c.rcv_packets.get()),
];

#[rustfmt::skip]
const UNICAST_AND_MULTICAST: &[Counter<PortCountersExtended>] = &[
    ("unicast_xmit_packets", |c| c.unicast_xmit_packets.get()),
    ("unicast_rcv_packets", |c| c.unicast_rcv_packets.get()),
    ("multicast_xmit_packets", |c| c.multicast_xmit_packets.get()),
    ("multicast_rcv_packets", |c| c.multicast_rcv_packets.get()),
];

pub(super) fn add(parent: &mut Directory, device: &Arc<Device>, port: PortNum) -> Result {
    parent.directory(fmt!("counters"), |files| {
        add_files(files, device, port, ERRORS)?;
        match query::<ClassPortInfo>(device, port) {
            Ok(agent) if agent.has_ietf_counters() => {
                add_files(files, device, port, TRAFFIC_64)?;
                add_files(files, device, port, UNICAST_AND_MULTICAST)
            }
            Ok(agent) if agent.has_extended_counters() => {
                add_files(files, device, port, TRAFFIC_64)
            }
            _ => add_files(files, device, port, TRAFFIC_32),
        }
    })
}

fn add_files<A: Attribute + 'static>(
    files: &mut Directory,
    device: &Arc<Device>,
    port: PortNum,
    counters: &[Counter<A>],
) -> Result {
    counters.iter().try_for_each(|&(name, value)| {
        let device = device.clone();
        files.read_only(fmt!("{name}"), move |out| {
            out.line(fmt!("{}", value(&query(&device, port)?)))
        })
    })
}

fn query<A: Attribute>(device: &Device, port: PortNum) -> Result<A> {
    A::from_reply(&mad::query_local_agent(device, port, &A::request(port))?).ok_or(EINVAL)
}
