// SPDX-License-Identifier: GPL-2.0

//! Creating QPs.

use crate::{context::pages_word, hca::Hca, user};
use ib_core::{
    driver::{NewQp, QpRings, QpSpec, RecvRing, UserRequest},
    verbs::{QpAttr, QpCap, QpState, QpType},
};
use ib_mellanox::{
    flag,
    icm::Entries,
    ids::Id,
    mtt::Translation,
    qp::{recv::RecvQueue, special::SpecialQp, wqe::UNIT, Qp, Resources, SavedAttr, Transition},
    ring::{Be32, QueueMemory, Record, Ring, Shape},
    user::UserDb,
};
use ib_wire::{PortNum, Qpn};
use kernel::{prelude::*, sync::Arc};
use rdma_uapi::mlx4 as abi;

pub(crate) mod context;
pub(crate) mod layout;
mod memory_segs;
pub(crate) mod send;

use context::{Fixed, QpOwner};
use layout::QpLayout;
use send::{MlxTransport, SendQueue};

/// A bit in the number of an XRC target, by which a CQ knows that its receives name their SRQ.
pub(crate) const XRC_TARGET: u32 = 1 << 23;

/// A QP's queues, in the kernel's memory or in a program's.
struct Queues {
    owner: QpOwner,
    /// The send queue, and the receive queue.
    shapes: [Shape; 2],
    mtt: Translation,
    /// The address of the receive queue's doorbell record, or 0.
    record: u64,
    user_db: Option<UserDb>,
    cap: QpCap,
    rings: Option<QpRings>,
}

impl Queues {
    fn of_kernel(
        hca: &Hca,
        spec: &QpSpec,
        number: Qpn,
        special: Option<Arc<SpecialQp>>,
    ) -> Result<Self> {
        let layout = QpLayout::new(&hca.caps, spec)?;
        let memory = QueueMemory::new(hca.commands.function(), layout.memory_len())?;
        let mlx = special.map(|qp| MlxTransport {
            qp,
            sl2vl: hca.sl2vl.clone(),
        });
        let send = SendQueue::new(
            &memory,
            &layout,
            number,
            spec.init.sq_sig_all,
            mlx,
            &hca.uar,
        )?;
        let mut recv: Option<KBox<dyn RecvRing>> = None;
        let mut record_address = 0;
        if layout.recv.entries > 0 {
            let ring = Ring::new(&memory, layout.recv, 0..layout.recv.stride)?;
            let record = Record::<Be32>::new(&memory, layout.record)?;
            record_address = record.address();
            recv = Some(KBox::new(RecvQueue::new(ring, record), GFP_KERNEL)?);
        }
        Ok(Self {
            owner: QpOwner::Kernel,
            shapes: [layout.send, layout.recv],
            mtt: hca.context.icm.mtt.translate(&memory)?,
            record: record_address,
            user_db: None,
            cap: spec.init.cap,
            rings: Some(QpRings {
                send: KBox::new(send, GFP_KERNEL)?,
                sq_wqe_cnt: layout.send.entries,
                recv,
            }),
        })
    }

    fn of_program(hca: &Hca, spec: &QpSpec, mut user: UserRequest<'_>) -> Result<Self> {
        let request: abi::CreateQp = user.udata.read()?;
        let shapes @ [_, recv] = user::layout::qp(&hca.caps, spec, &request)?;
        let has_rq = recv.entries > 0;
        let user_db = has_rq.then(|| user::map_db(hca, &mut user, request.queue));
        let user_db = user_db.transpose()?;
        Ok(Self {
            owner: QpOwner::Program {
                uar: user::uar_index(&user)?,
                prefetches: request.sq_no_prefetch == 0,
            },
            shapes,
            mtt: user::map_buffer(hca, &user)?,
            record: user_db.as_ref().map_or(0, UserDb::address),
            user_db,
            cap: QpCap {
                max_recv_wr: recv.entries,
                max_recv_sge: flag(has_rq, (recv.stride / UNIT) as u32),
                ..spec.init.cap
            },
            rings: None,
        })
    }
}

struct Held {
    fixed: Fixed,
    _mtt: Translation,
    _user_db: Option<UserDb>,
    _entries: Entries,
    _number: Id,
    hca: Arc<Hca>,
}

impl Resources for Held {
    fn complete(
        &self,
        to: &mut Transition,
        saved: &SavedAttr,
        from: QpState,
        attr: &QpAttr,
    ) -> Result {
        self.fixed.complete(to, &self.hca.caps, saved, from, attr)
    }

    fn open_port(&self, port: PortNum) -> Result {
        let hca = &self.hca;
        hca.ports.get(port)?.open(&hca.commands, &hca.caps)
    }
}

pub(crate) fn create(
    hca: &Arc<Hca>,
    spec: &QpSpec,
    user: Option<UserRequest<'_>>,
) -> Result<NewQp> {
    let qp_type = spec.init.qp_type;
    let id = hca.qp_numbers.take(qp_type)?;
    let number = Qpn::from_low_bits(id.get() | flag(qp_type == QpType::XrcTgt, XRC_TARGET));
    let special = SpecialQp::of(qp_type)?;
    let queues = match user {
        None => Queues::of_kernel(hca, spec, number, special.clone())?,
        Some(user) => Queues::of_program(hca, spec, user)?,
    };

    let context = context::common(&hca.caps, spec, number, queues.owner, queues.shapes);
    let held = Held {
        fixed: Fixed {
            qp_type,
            owner: queues.owner,
            pd: spec.pd,
            xrc_domain: spec.xrcd.unwrap_or(0),
            record: queues.record,
            pages: pages_word(&queues.mtt),
        },
        _mtt: queues.mtt,
        _user_db: queues.user_db,
        _entries: hca.context.icm.qps.back(id.get())?,
        _number: id,
        hca: hca.clone(),
    };
    let held = KBox::new(held, GFP_KERNEL)?;
    let qp = Qp::new(&hca.commands, &hca.multicast, spec, context, special, held);
    Ok(NewQp {
        ops: KBox::new(qp, GFP_KERNEL)?,
        cap: queues.cap,
        rings: queues.rings,
    })
}
