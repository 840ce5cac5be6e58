// SPDX-License-Identifier: GPL-2.0

//! The rings that the driver fills, word for word.

#![allow(unsafe_code)]

use super::{sizes::geometry, uar, Slots};
use crate::{
    ah,
    hca::Uar,
    port::Lanes,
    qp::{
        datagram::DatagramRing,
        recv::ReceiveRing,
        send::SendQueue,
        special::{HeaderFields, SpecialRing},
    },
};
use ib_core::{
    driver::{RawSend, RecvRing, SendRing, SpecialRoute},
    testing::{Options, TestDevice},
    verbs::{Ah, AhAttr, GlobalRoute, LinkAddress, Offload, Pd, QpChange, QpKind, QpState, UdSend},
};
use ib_mellanox::ring::{Be32, QueueMemory, Record};
use ib_wire::{FlowLabel, Gid, Lid, PathBits, Pkey, PortNum, Psn, Qkey, Qpn, Rate, ServiceLevel};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::dma::Segment;

const PORT: PortNum = PortNum::FIRST;
const KEY: u32 = 0x4200;
const STAMP: u32 = u32::MAX;

/// A destination that uses every field.
const FAR: AhAttr = AhAttr {
    port: PORT,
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

const fn segment(len: u32) -> Segment {
    let address = 0x1_0000_0000 + len as u64 * 0x1000;
    Segment { address, len }
}

/// A send queue of four requests of two segments.
struct Sender {
    ring: KBox<dyn SendRing>,
    slots: Slots,
    uar: Arc<Uar>,
    to: AhAttr,
    /// A request must name one, but a ring does not look at it.
    ah: Ah,
    _device: TestDevice,
}

impl Sender {
    fn new(kind: QpKind, can_segment: bool) -> Result<Self> {
        let geometry = geometry(kind, [(4, 2), (1, 1)], can_segment)?;
        let (memory, uar) = (QueueMemory::without_card(geometry.memory_len())?, uar()?);
        let queue = SendQueue::new(&memory, &geometry, Qpn::from_low_bits(0x208), KEY, &uar)?;
        let fields = Arc::new(HeaderFields::default(), GFP_KERNEL)?;
        fields.update(&QpChange {
            qkey: Some(Qkey(0x1111)),
            send_psn: Psn::new(0xff_ffff),
            ..QpChange::to(QpState::ReadyToSend)
        });
        let lanes = Arc::new(Lanes::default(), GFP_KERNEL)?;
        lanes.set(PORT, 0x0005_f000_0000_0000);
        let device = TestDevice::new(Options::default())?;
        let anywhere = AhAttr { grh: None, ..FAR };
        Ok(Self {
            ring: match kind {
                QpKind::Datagram => KBox::new(DatagramRing(queue), GFP_KERNEL)?,
                _ => KBox::new(SpecialRing::new(queue, kind, &fields, &lanes), GFP_KERNEL)?,
            },
            slots: Slots::new(&memory, geometry.send)?,
            uar,
            to: FAR,
            ah: Ah::new(&Pd::new(device.device())?, &anywhere, GFP_KERNEL)?,
            _device: device,
        })
    }

    fn post(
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
            vector: &ah::create(0x1234, &self.to, 0, GFP_KERNEL)?.vector,
            route: Some(&route),
            header,
            segments,
        };
        // SAFETY: No card reads this ring, so nothing is ever outstanding.
        unsafe { self.ring.post(&send) }
    }
}

fn segmented(send: &mut UdSend<'_>) {
    send.offload = Offload::Segment { mss: 2000 };
}

#[kunit_tests(ironband_mlx4_requests)]
mod suite {
    use super::*;

    #[test]
    fn a_datagram() -> Result {
        let mut sq = Sender::new(QpKind::Datagram, false)?;
        sq.post(&[], &[segment(4), segment(9)], |_| {})?;
        assert!(sq.slots.has(0, 0, &[0x0a, 6, 0x0c, 0]));
        let vector = [0x0100_1234, 0x0081_0007, 0x0002_0009, 0x3ab1_2345];
        assert!(sq.slots.has(0, 4, &vector) && sq.slots.has(0, 8, &[0xdddd_dddd; 4]));
        assert!(sq.slots.has(0, 12, &[0x34, 0xb1b, 0, 0]));
        assert!(sq.slots.has(0, 16, &[4, KEY, 1, 0x4000, 9, KEY, 1, 0x9000]));

        sq.post(&[], &[segment(4)], |send| {
            (send.signalled, send.solicited, send.offload) = (false, true, Offload::Checksum);
        })?;
        assert!(sq.slots.has(1, 0, &[0x0a, 5, 0x32, 0]));
        assert_eq!(sq.uar.read32::<0x14>(), 0);
        sq.ring.ring_doorbell();
        assert_eq!(sq.uar.read32::<0x14>(), 0x2_0800);
        Ok(())
    }

    #[test]
    fn segmented_sends() -> Result {
        let mut sq = Sender::new(QpKind::Datagram, true)?;
        sq.post(&[0x77; 60], &[segment(9)], segmented)?;
        assert!(sq.slots.has(0, 0, &[0x0e, 9, 0x3c, 0]));
        assert!(sq.slots.has(0, 16, &[0x07d0_003c]) && sq.slots.has(0, 17, &[0x7777_7777; 15]));
        assert!(sq.slots.has(0, 32, &[9, KEY, 1, 0x9000]));

        sq.post(&[0x77; 61], &[segment(9)], segmented)?;
        assert!(sq.slots.has(1, 0, &[0x4e, 10, 0x3c, 0]));
        assert!(sq.slots.has(1, 32, &[0x77ff_ffff]) && sq.slots.has(1, 36, &[9, KEY]));

        // One byte more than the slot has room for leaves it as it was.
        let two = [segment(1), segment(2)];
        assert_eq!(sq.post(&[0x77; 157], &two, segmented), Err(EINVAL));
        assert_eq!(sq.slots.word(2, 0), 0x8000_0000);
        assert!([16, 32, 48].iter().all(|&at| sq.slots.word(2, at) == STAMP));
        sq.post(&[0x77; 156], &two, segmented)?;
        assert!(sq.slots.has(2, 0, &[0x4e, 16]));
        Ok(())
    }

    #[test]
    fn the_slots_ahead_are_stamped_and_of_the_last_lap() -> Result {
        // Sixteen slots of 256 bytes, of which the card may read eight beyond the next.
        let mut sq = Sender::new(QpKind::Datagram, true)?;
        let lap = |counter: u32| (counter >> 4) & 1;
        for resets in 0..2 {
            for posted in 0..53 + resets {
                for ahead in posted..posted + 9 {
                    assert_eq!(sq.slots.word(ahead, 0) >> 31, 1 - lap(ahead));
                    assert!([16, 32, 48]
                        .iter()
                        .all(|&at| sq.slots.word(ahead, at) == STAMP));
                }
                let header = &[0; 140][..1 + posted as usize * 37 % 140];
                sq.post(header, &[segment(1)], segmented)?;
                assert_eq!(sq.slots.word(posted, 0) >> 31, lap(posted));
            }
            sq.ring.reset();
        }
        Ok(())
    }

    #[test]
    fn a_directed_route_packet() -> Result {
        let mut sq = Sender::new(QpKind::SubnetManagement(PORT), false)?;
        sq.to = AhAttr::local(PORT, Lid::PERMISSIVE, ServiceLevel::default());
        for (slot, psn) in [(0, 0xff_ffff), (1, 0)] {
            sq.post(&[], &[segment(256)], |send| send.remote_qpn = Qpn::SMI)?;
            assert!(sq.slots.has(slot, 0, &[0x0a, 5, 0x3_000c, 0xffff_0000]));
            assert!(sq
                .slots
                .has(slot, 4, &[0x8000_001c, 0xf002_ffff, 0x0048_ffff]));
            assert!(sq.slots.has(slot, 7, &[0x6400_8001, 0, psn, 0xb1b, 0]));
            assert!(sq
                .slots
                .has(slot, 12, &[256, KEY, 1, 0x10_0000, 0x8000_0004, 0]));
        }
        Ok(())
    }

    #[test]
    fn global_headers_are_split_at_the_chunk() -> Result {
        let mut sq = Sender::new(QpKind::GeneralServices(PORT), false)?;
        sq.post(&[], &[segment(255)], |send| {
            (send.qkey, send.solicited) = (Qkey::GSI, true);
        })?;
        assert!(sq.slots.has(0, 0, &[0x0a, 8, 0x30c, 0x0007_0000]));
        assert!(sq.slots.has(0, 4, &[0x8000_002c, 0x5033_0007, 0x0052_0001]));
        assert!(sq.slots.has(0, 7, &[0x6ab1_2345, 0x0118_1b09]));
        assert!(sq.slots.has(0, 9, &[0x5555_5555; 4]) && sq.slots.has(0, 13, &[0xdddd_dddd; 3]));
        assert!(sq.slots.has(0, 16, &[0x8000_0018, 0xdddd_dddd]));
        assert!(sq
            .slots
            .has(0, 18, &[0x6490_8001, 0x34, 0xff_ffff, 0x1111, 1]));
        assert!(sq
            .slots
            .has(0, 24, &[255, KEY, 1, 0xf_f000, 0x8000_0004, 0]));

        assert_eq!(sq.post(&[], &[segment(4097)], |_| {}), Err(EINVAL));
        // This service level is mapped to the management lane.
        sq.to.sl = ServiceLevel::from_low_bits(4);
        assert_eq!(sq.post(&[], &[segment(256)], |_| {}), Err(EINVAL));
        assert_eq!(sq.slots.word(1, 0), 0x8000_0000);
        Ok(())
    }

    #[test]
    fn receives_end_short_lists_and_count_in_16_bits() -> Result {
        let geometry = geometry(QpKind::Datagram, [(1, 1), (4, 2)], false)?;
        let memory = QueueMemory::without_card(geometry.memory_len())?;
        let mut ring = ReceiveRing::new(&memory, &geometry, KEY)?;
        let slots = Slots::new(&memory, geometry.recv)?;
        let record = Record::<Be32>::new(&memory, geometry.record)?;
        let post = |ring: &mut ReceiveRing| {
            // SAFETY: No card reads this ring, so nothing is ever outstanding.
            unsafe { ring.post(&[&[segment(1), segment(2)], &[segment(3)], &[]]) }
        };

        post(&mut ring);
        assert!(slots.has(0, 0, &[1, KEY, 1, 0x1000, 2, KEY, 1, 0x2000]));
        assert!(slots.has(1, 0, &[3, KEY, 1, 0x3000, 0, 0x100, 0, 0]));
        assert!(slots.has(2, 0, &[0, 0x100, 0, 0]));
        assert_eq!(record.get(), 3);
        (1..21846).for_each(|_| post(&mut ring));
        assert_eq!(
            (record.get(), slots.word(3, 0), slots.word(0, 0)),
            (2, 1, 3)
        );

        ring.reset();
        assert_eq!(record.get(), 0);
        post(&mut ring);
        assert_eq!((record.get(), slots.word(0, 0)), (3, 1));
        Ok(())
    }

    #[test]
    fn an_address_reads_back_with_a_rate_that_the_card_has() -> Result {
        // 2.5, 10 and 20 Gb/s.
        let read_back = |attr| ah::create(1, &attr, 0x0980, GFP_KERNEL)?.ops.query();
        assert_eq!(read_back(FAR)?, FAR);
        assert_eq!(read_back(AhAttr { grh: None, ..FAR })?.grh, None);
        for (asked, given) in [(2, 2), (3, 3), (4, 3), (6, 6), (23, 6)] {
            let static_rate = Rate::from_code(asked).ok_or(EINVAL)?;
            assert_eq!(
                read_back(AhAttr { static_rate, ..FAR })?.static_rate.code(),
                given
            );
        }
        Ok(())
    }
}
