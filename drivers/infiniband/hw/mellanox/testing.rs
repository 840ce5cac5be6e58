// SPDX-License-Identifier: GPL-2.0

//! For KUnit suites that play the card: they read and write its memory as plain big-endian words.

#![allow(unsafe_code)]

use crate::{
    cq::CqEvents,
    qp::special::SpecialQp,
    ring::{Be32, QueueMemory, Ring, Shape},
    Uar,
};
use ib_core::{
    device::{Event, PortEvent},
    driver::{QpSpec, RecvRing, SendRing, SrqRing},
    testing::{Options, TestDevice},
    verbs::{
        Ah, AhAttr, CompletionHandler, GlobalRoute, LinkAddress, Pd, QpAttr, QpCap, QpInitAttr,
        QpState, QpType, RemoteAddress, SendDest, SendWr, Sge, UdDest, WrOpcode,
    },
};
use ib_wire::{FlowLabel, Gid, Lid, PathBits, Pkey, PortNum, Psn, Qkey, Qpn, Rate, ServiceLevel};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::kunit::eventually;

/// The key of every SGE.
pub const KEY: u32 = 0x4200;

/// A destination that uses every field.
pub const FAR: AhAttr = AhAttr {
    port: PortNum::FIRST,
    link: LinkAddress::InfiniBand {
        dlid: Lid(7),
        src_path_bits: PathBits::from_low_bits(1),
    },
    sl: ServiceLevel::from_low_bits(3),
    static_rate: Rate::PORT,
    grh: Some(GlobalRoute {
        dgid: Gid([0xdd; 16]),
        flow_label: FlowLabel::from_low_bits(0x1_2345),
        sgid_index: 2,
        hop_limit: 9,
        traffic_class: 0xab,
    }),
};

/// An SGE that starts `length` pages above 4 GiB.
pub const fn sge(length: u32) -> Sge {
    Sge {
        addr: 0x1_0000_0000 + length as u64 * 0x1000,
        length,
        lkey: KEY,
    }
}

/// A QP of which each queue is given as its depth and its SGEs.
pub fn spec(qp_type: QpType, [send, recv]: [(u32, u32); 2]) -> QpSpec {
    let cap = QpCap {
        max_send_wr: send.0,
        max_send_sge: send.1,
        max_recv_wr: recv.0,
        max_recv_sge: recv.1,
        max_inline_data: 0,
    };
    QpSpec {
        init: QpInitAttr::new(qp_type, cap),
        pd: 0,
        local_dma_lkey: Some(KEY),
        send_cq: 0,
        recv_cq: 0,
        srq: None,
        xrcd: None,
    }
}

/// Slots as the card sees them.
pub struct Slots(pub Ring<Be32>);

impl Slots {
    /// All of each stride of `shape`.
    pub fn new(memory: &Arc<QueueMemory>, shape: Shape) -> Result<Self> {
        Ring::new(memory, shape, 0..shape.stride).map(Self)
    }

    /// Reads a word of a slot.
    pub fn word(&self, slot: u32, index: usize) -> u32 {
        self.0.units(slot)[index].get()
    }

    /// Whether a slot has `words` from word `start`.
    pub fn has(&self, slot: u32, start: usize, words: &[u32]) -> bool {
        let found = self.0.units(slot)[start..].iter().map(Be32::get);
        found.take(words.len()).eq(words.iter().copied())
    }

    /// Writes `words` at the end of a slot.
    pub fn write(&self, slot: u32, words: [u32; 8]) {
        let cells = self.0.units(slot);
        for (cell, word) in cells[cells.len() - words.len()..].iter().zip(words) {
            cell.set(word);
        }
    }
}

/// A page in which the last of each doorbell stays.
pub fn uar() -> Result<Arc<Uar>> {
    Ok(Arc::new(Uar::without_device()?, GFP_KERNEL)?)
}

struct Unheard;

impl CompletionHandler for Unheard {
    fn on_completion(&self) {}
}

/// A CQ's events, to which nobody listens.
pub fn unheard_events() -> Result<Arc<CqEvents>> {
    CqEvents::new(Arc::new(Unheard, GFP_KERNEL)?, false)
}

/// If `qp_type` is special, its state with Q_Key 0x1111 and the last sequence number.
pub fn special(qp_type: QpType) -> Result<Option<Arc<SpecialQp>>> {
    let change = QpAttr {
        qkey: Some(Qkey(0x1111)),
        sq_psn: Psn::new(0xff_ffff),
        ..QpAttr::to(QpState::Rts)
    };
    Ok(SpecialQp::of(qp_type)?.inspect(|special| special.update(&change)))
}

/// Posts to a ring that no card reads.
pub fn post_receives(ring: &mut dyn RecvRing, sg_lists: &[&[Sge]]) {
    for sg_list in sg_lists {
        // SAFETY: No card reads the ring, so nothing is ever outstanding.
        unsafe { ring.post_recv(sg_list) }
    }
}

/// Plays the core to a send ring that no card reads.
pub struct Poster {
    /// The ring.
    pub ring: KBox<dyn SendRing>,
    /// Where QP0 and QP1 send to, from a GID of 0x55s and with P_Key 0x8001.
    pub to: AhAttr,
    /// The destination's QP, which is 0x34 at first.
    pub remote_qpn: Qpn,
    /// That QP's key, which is 0xb1b at first.
    pub remote_qkey: Qkey,
    av: KVec<u8>,
    pd: Pd,
    _device: TestDevice,
}

impl Poster {
    /// Sends to [`FAR`], or by `av`.
    pub fn new(ring: KBox<dyn SendRing>, av: &[u8]) -> Result<Self> {
        const PKEY: Pkey = Pkey(0x8001);
        let device = TestDevice::new(Options::default())?;
        device.change_port(FAR.port, |tables| {
            tables.gids[2] = Gid([0x55; 16]);
            tables.pkeys[1] = PKEY;
        });
        device.report(Event::Port(FAR.port, PortEvent::PkeyChange));
        let port = device.device().port(FAR.port)?;
        eventually(|| port.pkey(1) == Ok(PKEY))
            .then_some(())
            .ok_or(ETIMEDOUT)?;
        let mut this = Self {
            ring,
            to: FAR,
            remote_qpn: Qpn::from_low_bits(0x34),
            remote_qkey: Qkey(0xb1b),
            av: KVec::new(),
            pd: Pd::new(device.device())?,
            _device: device,
        };
        this.av.extend_from_slice(av, GFP_KERNEL)?;
        Ok(this)
    }

    /// Posts a signaled datagram, as far as `adjust` leaves it so.
    pub fn post(
        &mut self,
        inline_data: &[u8],
        sg_list: &[Sge],
        adjust: impl FnOnce(&mut SendWr<'_>),
    ) -> Result {
        let ah = Ah::with_av(&self.pd, &self.to, &self.av)?;
        let mut wr = SendWr {
            inline_data,
            dest: SendDest::Ud(UdDest {
                ah: &ah,
                remote_qpn: self.remote_qpn,
                remote_qkey: self.remote_qkey,
                pkey_index: 1,
            }),
            ..SendWr::new(WrOpcode::SEND)
        };
        adjust(&mut wr);
        self.post_wr(wr, sg_list)
    }

    /// Posts `count` empty datagrams with one address handle.
    pub fn post_empty(&mut self, count: u32) -> Result {
        let ah = Ah::with_av(&self.pd, &self.to, &self.av)?;
        let wr = SendWr::ud(&ah, self.remote_qpn, self.remote_qkey);
        (0..count).try_for_each(|_| self.post_wr(wr, &[]))
    }

    /// Posts any request.
    pub fn post_wr(&mut self, wr: SendWr<'_>, sg_list: &[Sge]) -> Result {
        // SAFETY: No card reads the ring, and one that is overfull only overwrites its WQEs.
        unsafe { self.ring.post_send(&SendWr { sg_list, ..wr }) }
    }
}

/// A place whose every byte differs.
pub const THERE: RemoteAddress = RemoteAddress {
    addr: 0x0102_0304_0506_0708,
    rkey: 0x0a0b_0c0d,
};

/// Posts a receive on an SRQ's ring that no card reads, and returns the index of its WQE.
pub fn post_shared(ring: &mut dyn SrqRing, sg_list: &[Sge]) -> u32 {
    // SAFETY: No card uses the SGEs, and a ring that is overfull only overwrites its WQEs.
    unsafe { ring.post_recv(sg_list) }
}
