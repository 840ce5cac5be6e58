// SPDX-License-Identifier: GPL-2.0

//! For KUnit suites that play the card: they read and write its memory as plain big-endian words.

#![allow(unsafe_code)]

use crate::{
    cq::CqEvents,
    qp::special::Special,
    ring::{Be32, QueueMemory, Ring, Shape},
    Uar,
};
use ib_core::{
    driver::{AddressVector, QpSpec, RawSend, RecvRing, SendRing, SpecialRoute, SrqRing},
    testing::{Options, TestDevice},
    verbs::{
        Ah, AhAttr, CompletionHandler, GlobalRoute, LinkAddress, Pd, QpChange, QpKind, QpOptions,
        QpState, QueueSize, RemoteAddress, Transfer, UdSend,
    },
};
use ib_wire::{FlowLabel, Gid, Lid, PathBits, Pkey, PortNum, Psn, Qkey, Qpn, Rate, ServiceLevel};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::dma::Segment;

/// The key of every segment.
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

/// A segment that starts `len` pages above 4 GiB.
pub const fn segment(len: u32) -> Segment {
    let address = 0x1_0000_0000 + len as u64 * 0x1000;
    Segment { address, len }
}

/// A QP of which each queue is given as its depth and its segments.
pub fn spec(kind: QpKind, [send, recv]: [(u32, u32); 2]) -> QpSpec {
    let size = |(depth, segments)| QueueSize { depth, segments };
    QpSpec {
        kind,
        pd: 0,
        local_key: KEY,
        send_cq: 0,
        recv_cq: 0,
        send: size(send),
        recv: size(recv),
        srq: None,
        xrc_domain: None,
        options: QpOptions::default(),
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
    CqEvents::new(Arc::new(Unheard, GFP_KERNEL)?)
}

/// If `kind` is special, its state with Q_Key 0x1111 and the last sequence number.
pub fn special(kind: QpKind) -> Result<Option<Arc<Special>>> {
    let change = QpChange {
        qkey: Some(Qkey(0x1111)),
        send_psn: Psn::new(0xff_ffff),
        ..QpChange::to(QpState::ReadyToSend)
    };
    Ok(Special::of(kind)?.inspect(|special| special.update(&change)))
}

/// Posts to a ring that no card reads.
pub fn post_receives(ring: &mut dyn RecvRing, requests: &[&[Segment]]) {
    // SAFETY: No card reads the ring, so nothing is ever outstanding.
    unsafe { ring.post(requests) }
}

/// Plays the core to a send ring that no card reads.
pub struct Poster {
    /// The ring.
    pub ring: KBox<dyn SendRing>,
    /// Where QP0 and QP1 send to.
    pub to: AhAttr,
    /// Where other QPs send to.
    pub vector: AddressVector,
    /// A request must name one, but a ring does not look at it.
    ah: Ah,
    _device: TestDevice,
}

impl Poster {
    /// Sends to [`FAR`], or by `vector`.
    pub fn new(ring: KBox<dyn SendRing>, vector: AddressVector) -> Result<Self> {
        let device = TestDevice::new(Options::default())?;
        let anywhere = AhAttr { grh: None, ..FAR };
        Ok(Self {
            ring,
            to: FAR,
            vector,
            ah: Ah::new(&Pd::new(device.device())?, &anywhere, GFP_KERNEL)?,
            _device: device,
        })
    }

    /// Posts a send to QP 0x34 with Q_Key 0xb1b, as far as `adjust` leaves it so.
    pub fn post(
        &mut self,
        header: &[u8],
        segments: &[Segment],
        adjust: impl FnOnce(&mut UdSend<'_>),
    ) -> Result {
        let mut request = UdSend::new(&self.ah, Qpn::from_low_bits(0x34), Qkey(0xb1b));
        adjust(&mut request);
        let route = SpecialRoute {
            attr: &self.to,
            source_gid: Gid([0x55; 16]),
            pkey: Pkey(0x8001),
        };
        let send = RawSend {
            request: &request,
            vector: &self.vector,
            route: Some(&route),
            header,
            segments,
        };
        // SAFETY: No card reads the ring, so nothing is ever outstanding.
        unsafe { self.ring.post(&send) }
    }

    /// Posts an inline send to the same QP.
    pub fn post_inline(&mut self, bytes: &[u8]) -> Result {
        let request = UdSend::new(&self.ah, Qpn::from_low_bits(0x34), Qkey(0xb1b));
        // SAFETY: As in `post`.
        unsafe { self.ring.post_inline(&request, &self.vector, bytes) }
    }
}

/// A place whose every byte differs.
pub const THERE: RemoteAddress = RemoteAddress {
    address: 0x0102_0304_0506_0708,
    key: 0x0a0b_0c0d,
};

/// Posts a request of a connected QP on a ring that no card reads.
pub fn post_transfer(ring: &mut dyn SendRing, transfer: &Transfer, segments: &[Segment]) -> Result {
    // SAFETY: No card uses the segments, and a ring that is overfull only overwrites its slots.
    unsafe { ring.post_transfer(transfer, segments) }
}

/// Posts a receive on an SRQ's ring that no card reads, and returns its slot.
pub fn post_shared(ring: &mut dyn SrqRing, segments: &[Segment]) -> u32 {
    // SAFETY: No card uses the segments, and a ring that is overfull only overwrites its slots.
    unsafe { ring.post(segments) }
}
