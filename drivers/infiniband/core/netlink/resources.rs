// SPDX-License-Identifier: GPL-2.0

//! `rdma resource`: a device's objects, and whose they are.

use super::{device_message, device_of, port_of};
use crate::{
    device::{
        cm,
        objects::Snapshot,
        resource::{Details, Freshness, Resource},
        Device,
    },
    verbs::{QpAttr, QpType},
};
use ib_wire::{PortNum, Qpn};
use kernel::prelude::*;
use kernel_ext::netlink::{Request, Writer};
use rdma_uapi::netlink::{attr, command};

/// A kind of object.
#[derive(PartialEq)]
struct Kind {
    name: &'static CStr,
    command: u16,
    /// The attributes for a table of them, and for the number of one.
    table: u16,
    number: u16,
}

impl Kind {
    const PD: Self = Self::new(c"pd", command::RES_PD_GET, attr::RES_PD, attr::RES_PDN);
    const CQ: Self = Self::new(c"cq", command::RES_CQ_GET, attr::RES_CQ, attr::RES_CQN);
    const QP: Self = Self::new(c"qp", command::RES_QP_GET, attr::RES_QP, attr::RES_LQPN);
    const CM_ID: Self = Self::new(
        c"cm_id",
        command::RES_CM_ID_GET,
        attr::RES_CM_ID,
        attr::RES_CM_IDN,
    );
    const MR: Self = Self::new(c"mr", command::RES_MR_GET, attr::RES_MR, attr::RES_MRN);
    const CONTEXT: Self = Self::new(c"ctx", command::RES_CTX_GET, attr::RES_CTX, attr::RES_CTXN);
    const SRQ: Self = Self::new(c"srq", command::RES_SRQ_GET, attr::RES_SRQ, attr::RES_SRQN);
    const ALL: [Self; 7] = [
        Self::PD,
        Self::CQ,
        Self::QP,
        Self::CM_ID,
        Self::MR,
        Self::CONTEXT,
        Self::SRQ,
    ];

    const fn new(name: &'static CStr, command: u16, table: u16, number: u16) -> Self {
        Self {
            name,
            command,
            table,
            number,
        }
    }

    /// The most that `device` can have, or 0 if it does not say.
    fn limit_on(&self, device: &Device) -> u32 {
        let limits = device.attr().user.as_ref();
        limits.map_or(0, |limits| match self.command {
            command::RES_PD_GET => limits.max_pd,
            command::RES_CQ_GET => limits.max_cq,
            command::RES_QP_GET => limits.max_qp,
            command::RES_MR_GET => limits.max_mr,
            command::RES_SRQ_GET => limits.max_srq,
            _ => 0,
        })
    }

    fn has(&self, resource: &Resource) -> bool {
        let own = match resource.details {
            Details::Context => &Self::CONTEXT,
            Details::CmId(_) => &Self::CM_ID,
            Details::Pd { .. } => &Self::PD,
            Details::Cq { .. } => &Self::CQ,
            Details::Mr { .. } => &Self::MR,
            Details::Srq { .. } => &Self::SRQ,
            Details::Qp { .. } => &Self::QP,
        };
        own.command == self.command
    }
}

pub(super) fn summarise(device: &Device, out: &mut Writer<'_>) -> Result {
    let mut counts = [0u64; Kind::ALL.len()];
    for Snapshot { resource, .. } in device.objects.since(0) {
        for (count, kind) in counts.iter_mut().zip(&Kind::ALL) {
            *count += u64::from(kind.has(&resource));
        }
    }
    let write = |out: &mut Writer<'_>, name, count: u64, limit: u32| {
        out.nest(attr::RES_SUMMARY_ENTRY, |out| {
            out.put_text(attr::RES_SUMMARY_ENTRY_NAME, name)?;
            out.put(attr::RES_SUMMARY_ENTRY_CURR, count)?;
            match limit {
                0 => Ok(()),
                _ => out.put(attr::RES_SUMMARY_ENTRY_MAX, u64::from(limit)),
            }
        })
    };
    out.nest(attr::RES_SUMMARY, |out| {
        for (&count, kind) in counts.iter().zip(&Kind::ALL) {
            write(out, kind.name, count, kind.limit_on(device))?;
        }
        // No driver has completion counters.
        write(out, c"comp_cntr", 0, 0)
    })
}

/// Describes the objects that `command` is about, or the one that a single request names.
pub(super) fn list(
    command: u16,
    request: &Request<'_>,
    next: &mut u64,
    out: &mut Writer<'_>,
) -> Result {
    let kind = Kind::ALL.iter().find(|kind| kind.command == command);
    let kind = kind.ok_or(EINVAL)?;
    list_with(kind, request, next, out, |device, snapshot, out| {
        // Only now is the card asked, so that a search costs it one command.
        let fresh =
            (*kind == Kind::QP).then(|| device.objects.at(snapshot.age, Freshness::Queried));
        let snapshot = fresh.flatten().unwrap_or(snapshot);
        put_owner(&snapshot, out)?;
        describe(device, &snapshot.resource, request.may_administer(), out)
    })
}

pub(super) fn list_mr_ids(request: &Request<'_>, next: &mut u64, out: &mut Writer<'_>) -> Result {
    list_with(&Kind::MR, request, next, out, |_, _, _| Ok(()))
}

/// Writes the number of each object that `request` selects, and what `fill` adds.
fn list_with(
    kind: &Kind,
    request: &Request<'_>,
    next: &mut u64,
    out: &mut Writer<'_>,
    fill: impl Fn(&Device, Snapshot, &mut Writer<'_>) -> Result,
) -> Result {
    let device = device_of(request)?;
    let has_port = [Kind::QP, Kind::CM_ID].contains(kind);
    let port = port_of(request, &device)?.filter(|_| has_port);
    let mut selected = device.objects.since(*next).filter(|snapshot| {
        kind.has(&snapshot.resource)
            && (port.is_none() || port == port_of_resource(&snapshot.resource))
    });
    let write = |snapshot: Snapshot, out: &mut Writer<'_>| {
        out.put(kind.number, id_of(&snapshot.resource))?;
        fill(&device, snapshot, out)
    };

    if !request.is_dump() {
        let number = request.number(kind.number)?.ok_or(EINVAL)?;
        // Each port has a QP0 and a QP1, so `rdma` must fall back to a dump.
        if *kind == Kind::QP && port.is_none() && number <= Qpn::GSI.get() {
            return Err(EINVAL);
        }
        let snapshot = selected.find(|snapshot| id_of(&snapshot.resource) == number);
        return device_message(&device, out, |out| write(snapshot.ok_or(ENOENT)?, out));
    }
    selected.try_for_each(|snapshot| {
        *next = snapshot.age;
        device_message(&device, out, |out| {
            out.nest(kind.table, |out| {
                out.nest(kind.table + 1, |out| write(snapshot, out))
            })
        })
    })
}

fn put_owner(snapshot: &Snapshot, out: &mut Writer<'_>) -> Result {
    let owner = snapshot.resource.owner.as_ref();
    match owner.map(|owner| owner.process.tgid_nr_ns(None)) {
        None => out.put_text(
            attr::RES_KERN_NAME,
            snapshot.user.as_deref().unwrap_or(c"kernel"),
        ),
        // It is outside the caller's PID namespace.
        Some(0) => Ok(()),
        Some(pid) => out.put(attr::RES_PID, pid),
    }
}

fn id_of(resource: &Resource) -> u32 {
    match resource.details {
        Details::Qp {
            qp_type: QpType::Smi(_),
            ..
        } => Qpn::SMI.get(),
        Details::Qp {
            qp_type: QpType::Gsi(_),
            ..
        } => Qpn::GSI.get(),
        _ => resource.number,
    }
}

fn port_of_resource(resource: &Resource) -> Option<PortNum> {
    match &resource.details {
        Details::Qp { qp_type, attr, .. } => qp_type.special_port().or(attr.port),
        Details::CmId(info) => info.port,
        _ => None,
    }
}

fn describe(
    device: &Device,
    resource: &Resource,
    shows_keys: bool,
    out: &mut Writer<'_>,
) -> Result {
    let put_users = |out: &mut Writer<'_>, users: usize| {
        out.put(attr::RES_USECNT, users as u64)?;
        let owner = resource.owner.as_ref();
        owner.map_or(Ok(()), |owner| out.put(attr::RES_CTXN, owner.context))
    };
    match resource.details {
        Details::Context => Ok(()),
        Details::CmId(ref info) => describe_cm_id(info, out),
        Details::Pd { users } => put_users(out, users),
        Details::Cq { entries, users } => {
            out.put(attr::RES_CQE, entries)?;
            out.put(attr::DEV_DIM, false)?;
            put_users(out, users)
        }
        Details::Mr {
            pd,
            len,
            lkey,
            rkey,
        } => {
            if shows_keys {
                out.put(attr::RES_RKEY, rkey)?;
                out.put(attr::RES_LKEY, lkey)?;
            }
            out.put(attr::RES_MRLEN, len)?;
            out.put(attr::RES_PDN, pd)
        }
        Details::Srq { pd, xrc_cq } => {
            out.put(attr::RES_TYPE, xrc_cq.is_some())?;
            out.put(attr::RES_PDN, pd)?;
            xrc_cq.map_or(Ok(()), |cq| out.put(attr::RES_CQN, cq))?;
            out.nest(attr::RES_QP, |out| {
                list_qps_of(device, resource.number, out)
            })
        }
        Details::Qp {
            pd,
            qp_type,
            attr: ref qp_attr,
            ..
        } => {
            if let Some(port) = port_of_resource(resource) {
                out.put(attr::PORT_INDEX, u32::from(port.get()))?;
            }
            if resource.owner.is_some() {
                out.put(attr::RES_PDN, pd)?;
            }
            describe_qp(qp_type, qp_attr, out)
        }
    }
}

/// Lists the QPs that receive from an SRQ, in runs of numbers.
fn list_qps_of(device: &Device, wanted: u32, out: &mut Writer<'_>) -> Result {
    let mut write = |(first, last): (u32, u32)| {
        out.nest(attr::RES_QP + 1, |out| {
            if first == last {
                return out.put(attr::RES_LQPN, first);
            }
            out.put(attr::MIN_RANGE, first)?;
            out.put(attr::MAX_RANGE, last)
        })
    };
    let mut run = None;
    for Snapshot { resource, .. } in device.objects.since(0) {
        let number = resource.number;
        match (resource.details, &mut run) {
            (Details::Qp { srq, .. }, _) if srq != Some(wanted) => {}
            (Details::Qp { .. }, Some((_, last))) if *last + 1 == number => *last = number,
            (Details::Qp { .. }, _) => run.replace((number, number)).map_or(Ok(()), &mut write)?,
            _ => {}
        }
    }
    run.map_or(Ok(()), write)
}

fn describe_cm_id(info: &cm::CmIdInfo, out: &mut Writer<'_>) -> Result {
    if let Some(port) = info.port {
        out.put(attr::PORT_INDEX, u32::from(port.get()))?;
    }
    if let Some((qpn, kind)) = info.qp {
        out.put(attr::RES_LQPN, qpn.get())?;
        out.put(attr::RES_TYPE, kind)?;
    }
    for (kind, address) in [attr::RES_SRC_ADDR, attr::RES_DST_ADDR]
        .iter()
        .zip(info.addresses)
    {
        let Some(address) = address else { continue };
        let mut storage = [0u8; 128];
        storage[..address.len()].copy_from_slice(&address);
        out.put(*kind, storage)?;
    }
    out.put(attr::RES_PS, u32::from(info.space))?;
    out.put(attr::RES_STATE, info.state)
}

fn describe_qp(qp_type: QpType, qp_attr: &QpAttr, out: &mut Writer<'_>) -> Result {
    if matches!(qp_type, QpType::Rc | QpType::Uc) {
        out.put(attr::RES_RQPN, qp_attr.dest_qpn.unwrap_or_default().get())?;
        out.put(attr::RES_RQ_PSN, qp_attr.rq_psn.unwrap_or_default().get())?;
    }
    if qp_type.is_connected() {
        out.put(
            attr::RES_PATH_MIG_STATE,
            qp_attr.path_mig_state.unwrap_or_default().code(),
        )?;
    }
    out.put(attr::RES_SQ_PSN, qp_attr.sq_psn.unwrap_or_default().get())?;
    out.put(attr::RES_TYPE, qp_type.code())?;
    out.put(attr::RES_STATE, qp_attr.state.code())
}
