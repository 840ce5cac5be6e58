// SPDX-License-Identifier: GPL-2.0

//! `rdma statistic`: a port's hardware counters. No driver has counters for single QPs or regions.

use super::{device_message, device_of, port_of, resources};
use crate::device::Device;
use ib_wire::PortNum;
use kernel::{prelude::*, str::CString, sync::Arc};
use kernel_ext::netlink::{Request, Writer};
use rdma_uapi::netlink::{attr, counter_mode};

/// The port that a request is about.
struct PortStats {
    device: Arc<Device>,
    port: PortNum,
}

impl PortStats {
    fn of(request: &Request<'_>) -> Result<Self> {
        let device = device_of(request)?;
        let port = port_of(request, &device)?.ok_or(EINVAL)?;
        Ok(Self { device, port })
    }

    /// Fails with `EINVAL` if the driver has none.
    fn counter_names(&self) -> Result<&'static [&'static str]> {
        let names = self.device.ops()?.counter_names(Some(self.port));
        Some(names).filter(|names| !names.is_empty()).ok_or(EINVAL)
    }

    fn write(&self, out: &mut Writer<'_>, fill: impl FnOnce(&mut Writer<'_>) -> Result) -> Result {
        device_message(&self.device, out, |out| {
            out.put(attr::PORT_INDEX, u32::from(self.port.get()))?;
            fill(out)
        })
    }

    /// Lists the counters, each with what `fill` adds for its index.
    fn write_counters(
        &self,
        out: &mut Writer<'_>,
        fill: impl Fn(usize, &mut Writer<'_>) -> Result,
    ) -> Result {
        // The names are the driver's, which must stay meanwhile.
        let _registered = self.device.ops()?;
        let names = self.counter_names()?;
        self.write(out, |out| {
            out.nest(attr::STAT_HWCOUNTERS, |out| {
                names.iter().enumerate().try_for_each(|(index, name)| {
                    let name = CString::try_from_fmt(fmt!("{name}"))?;
                    out.nest(attr::STAT_HWCOUNTER_ENTRY, |out| {
                        out.put_text(attr::STAT_HWCOUNTER_ENTRY_NAME, &name)?;
                        fill(index, out)
                    })
                })
            })
        })
    }

    fn write_values(&self, out: &mut Writer<'_>) -> Result {
        let mut values = KVec::from_elem(0u64, self.counter_names()?.len(), GFP_KERNEL)?;
        // The driver counts only the ports that it has registered.
        if self.device.port(self.port).is_ok() {
            let ops = self.device.ops()?;
            ops.read_counters(Some(self.port), &mut values)?;
        }
        self.write_counters(out, |index, out| {
            let value = values.get(index).ok_or(EINVAL)?;
            out.put(attr::STAT_HWCOUNTER_ENTRY_VALUE, *value)
        })
    }
}

pub(super) fn get(request: &Request<'_>, next: &mut u64, out: &mut Writer<'_>) -> Result {
    match (kind_of_resource(request)?, request.is_dump()) {
        (None, false) => PortStats::of(request)?.write_values(out),
        (Some(attr::RES_MR), _) => resources::list_mr_ids(request, next, out),
        (Some(attr::RES_QP), true) => device_of(request).map(drop),
        (Some(attr::RES_QP), false) => {
            let stats = PortStats::of(request)?;
            if request.attribute(attr::STAT_COUNTER_ID)?.is_some() {
                return Err(ENOENT);
            }
            request.attribute(attr::STAT_MODE)?.ok_or(EINVAL)?;
            stats.write(out, |out| out.put(attr::STAT_MODE, counter_mode::NONE))
        }
        _ => Err(EINVAL),
    }
}

/// No counter is optional, so none is said to be on or off.
pub(super) fn get_status(request: &Request<'_>, out: &mut Writer<'_>) -> Result {
    PortStats::of(request)?.write_counters(out, |index, out| {
        out.put(attr::STAT_HWCOUNTER_INDEX, u32::try_from(index)?)
    })
}

/// Only what changes nothing succeeds: binding no QP, and turning no optional counter on.
pub(super) fn set(request: &Request<'_>, out: &mut Writer<'_>) -> Result {
    let stats = PortStats::of(request)?;
    let mode = request.number(attr::STAT_MODE)?;
    let optional = request.attribute(attr::STAT_HWCOUNTERS)?;
    let is_valid = match mode {
        Some(_) => kind_of_resource(request)? == Some(attr::RES_QP),
        None => optional.is_some() && stats.counter_names().is_ok(),
    };
    if !is_valid || optional.is_some_and(|indices| !indices.is_empty()) {
        return Err(EINVAL);
    }
    let criteria = request.number(attr::STAT_AUTO_MODE_MASK)?.unwrap_or(0);
    let is_idle = |mode| mode == counter_mode::AUTO && criteria == 0;
    if !mode.is_none_or(is_idle) || stats.counter_names().is_err() {
        return Err(request.refuse(EOPNOTSUPP, c"The device has no counters for single QPs"));
    }
    stats.write(out, |_| Ok(()))
}

fn kind_of_resource(request: &Request<'_>) -> Result<Option<u16>> {
    let kind = request.number(attr::STAT_RES)?;
    Ok(kind.map(u16::try_from).transpose()?)
}
