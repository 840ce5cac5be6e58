// SPDX-License-Identifier: GPL-2.0

//! The rings that the driver fills, word for word.

use super::sizes::geometry;
use crate::{
    ah,
    port::Sl2Vl,
    qp::{connected::ConnectedRing, datagram::DatagramRing, send::SendQueue, special::SpecialRing},
};
use ib_core::{
    driver::{RecvRing, SendRing},
    verbs::{AhAttr, Offload, Operation, QpKind, Transfer, UdSend},
};
use ib_mellanox::{
    qp::recv::ReceiveRing,
    ring::{Be32, QueueMemory, Record, Ring},
    testing::{
        post_receives, post_transfer, segment, special, uar, Poster, Slots, FAR, KEY, THERE,
    },
    Uar,
};
use ib_wire::{Lid, PortNum, Qkey, Qpn, Rate, ServiceLevel};
use kernel::{prelude::*, sync::Arc};

const PORT: PortNum = PortNum::FIRST;
const STAMP: u32 = u32::MAX;

/// A send queue of four requests of two segments.
fn sender(kind: QpKind, can_segment: bool) -> Result<(Poster, Slots, Arc<Uar>)> {
    let geometry = geometry(kind, [(4, 2), (1, 1)], can_segment)?;
    let (memory, uar) = (QueueMemory::without_card(geometry.memory_len())?, uar()?);
    let queue = SendQueue::new(&memory, &geometry, Qpn::from_low_bits(0x208), KEY, &uar)?;
    let lanes = Arc::new(Sl2Vl::default(), GFP_KERNEL)?;
    lanes.set(PORT, 0x0005_f000_0000_0000);
    let ring: KBox<dyn SendRing> = match special(kind)? {
        None if kind.is_connected() => KBox::new(ConnectedRing(queue), GFP_KERNEL)?,
        None => KBox::new(DatagramRing(queue), GFP_KERNEL)?,
        Some(special) => KBox::new(SpecialRing::new(queue, &special, &lanes), GFP_KERNEL)?,
    };
    let poster = Poster::new(ring, ah::create(0x1234, &FAR, 0, GFP_KERNEL)?.vector)?;
    Ok((poster, Slots::new(&memory, geometry.send)?, uar))
}

fn segmented(send: &mut UdSend<'_>) {
    send.offload = Offload::Segment { mss: 2000 };
}

#[kunit_tests(ironband_mlx4_requests)]
mod suite {
    use super::*;

    #[test]
    fn a_datagram() -> Result {
        let (mut sq, slots, uar) = sender(QpKind::Datagram, false)?;
        sq.post(&[], &[segment(4), segment(9)], |_| {})?;
        assert!(slots.has(0, 0, &[0x0a, 6, 0x0c, 0]));
        let vector = [0x0100_1234, 0x0081_0007, 0x0002_0009, 0x3ab1_2345];
        assert!(slots.has(0, 4, &vector) && slots.has(0, 8, &[0xdddd_dddd; 4]));
        assert!(slots.has(0, 12, &[0x34, 0xb1b, 0, 0]));
        assert!(slots.has(0, 16, &[4, KEY, 1, 0x4000, 9, KEY, 1, 0x9000]));

        sq.post(&[], &[segment(4)], |send| {
            (send.signalled, send.solicited, send.offload) = (false, true, Offload::Checksum);
        })?;
        assert!(slots.has(1, 0, &[0x0a, 5, 0x32, 0]));
        assert_eq!(uar.read32::<0x14>(), 0);
        sq.ring.ring_doorbell();
        assert_eq!(uar.read32::<0x14>(), 0x2_0800);
        Ok(())
    }

    #[test]
    fn connected_requests() -> Result {
        let (mut sq, slots, _) = sender(QpKind::XrcInitiator, false)?;
        let mut post = |operation, segments: &[_]| {
            let transfer = Transfer {
                remote_srq: Some(0x21),
                ..Transfer::new(operation)
            };
            post_transfer(&mut *sq.ring, &transfer, segments)
        };
        let (at, immediate) = (THERE, Some([1, 2, 3, 4]));
        post(Operation::SEND, &[segment(4)])?;
        post(Operation::Write { to: at, immediate }, &[segment(4)])?;
        post(Operation::Read { from: at }, &[segment(4), segment(9)])?;
        post(
            Operation::CompareAndSwap {
                at,
                expected: 6,
                new: 7,
            },
            &[segment(8)],
        )?;
        post(
            Operation::FetchAndAdd {
                at,
                amount: 1 << 32,
            },
            &[segment(8)],
        )?;

        assert!(slots.has(0, 0, &[0x0a, 2, 0x210c, 0, 4, KEY, 1, 0x4000]));
        assert!(slots.has(1, 0, &[0x09, 3, 0x210c, 0x0102_0304]));
        assert!(slots.has(2, 0, &[0x10, 4]) && slots.has(2, 12, &[9, KEY, 1, 0x9000]));
        assert!(slots.has(3, 0, &[0x11, 4]) && slots.has(3, 8, &[0, 7, 0, 6, 8, KEY]));
        assert!(slots.has(4, 0, &[0x12, 4]) && slots.has(4, 8, &[1, 0, 0, 0, 8, KEY]));
        assert!((1..5).all(|slot| slots.has(slot, 4, &[0x0102_0304, 0x0506_0708, 0x0a0b_0c0d, 0])));
        Ok(())
    }

    #[test]
    fn a_fence_and_immediate_data() -> Result {
        let both =
            |send: &mut UdSend<'_>| (send.fenced, send.immediate) = (true, Some([1, 2, 3, 4]));
        let (mut sq, slots, _) = sender(QpKind::Datagram, false)?;
        sq.post(&[], &[], both)?;
        assert!(slots.has(0, 0, &[0x0b, 0x44, 0x0c, 0x0102_0304]));

        // On QP1 the data is part of the headers, and counts in their lengths.
        let (mut sq, slots, _) = sender(QpKind::GeneralServices(PORT), false)?;
        sq.post(&[], &[segment(256)], both)?;
        assert!(slots.has(0, 0, &[0x0b, 0x48, 0x30c, 0x0007_0000]));
        assert!(slots.has(0, 6, &[0x0053_0001, 0x6ab1_2345, 0x011c_1b09]));
        assert!(slots.has(0, 16, &[0x8000_001c, 0xdddd_dddd, 0x6500_8001]));
        assert!(slots.has(0, 22, &[1, 0x0102_0304, 256, KEY]));
        Ok(())
    }

    #[test]
    fn segmented_sends() -> Result {
        let (mut sq, slots, _) = sender(QpKind::Datagram, true)?;
        sq.post(&[0x77; 60], &[segment(9)], segmented)?;
        assert!(slots.has(0, 0, &[0x0e, 9, 0x3c, 0]));
        assert!(slots.has(0, 16, &[0x07d0_003c]) && slots.has(0, 17, &[0x7777_7777; 15]));
        assert!(slots.has(0, 32, &[9, KEY, 1, 0x9000]));

        sq.post(&[0x77; 61], &[segment(9)], segmented)?;
        assert!(slots.has(1, 0, &[0x4e, 10, 0x3c, 0]));
        assert!(slots.has(1, 32, &[0x77ff_ffff]) && slots.has(1, 36, &[9, KEY]));

        // One byte more than the slot has room for leaves it as it was.
        let two = [segment(1), segment(2)];
        assert_eq!(sq.post(&[0x77; 157], &two, segmented), Err(EINVAL));
        assert_eq!(slots.word(2, 0), 0x8000_0000);
        assert!([16, 32, 48].iter().all(|&at| slots.word(2, at) == STAMP));
        sq.post(&[0x77; 156], &two, segmented)?;
        assert!(slots.has(2, 0, &[0x4e, 16]));
        Ok(())
    }

    #[test]
    fn inline_bytes_are_split_at_the_chunk() -> Result {
        let (mut sq, slots, _) = sender(QpKind::Datagram, true)?;
        for len in [1, 60, 61, 120] {
            sq.post_inline(&[0x77; 120][..len])?;
        }
        assert!(slots.has(0, 0, &[0x0a, 5, 0x0c, 0]) && slots.has(0, 12, &[0x34, 0xb1b]));
        assert!(slots.has(0, 16, &[0x8000_0001, 0x7700_0000]));
        assert!(slots.has(1, 0, &[0x0a, 8]) && slots.word(1, 32) == STAMP);
        assert!(slots.has(2, 0, &[0x0a, 9]) && slots.has(2, 32, &[0x8000_0001, 0x7700_0000]));
        assert!(slots.has(3, 0, &[0x0a, 12]) && slots.has(3, 32, &[0x8000_003c]));
        assert!((1..4).all(|slot| slots.word(slot, 16) == 0x8000_003c));
        assert!(slots.has(3, 17, &[0x7777_7777; 15]) && slots.has(3, 33, &[0x7777_7777; 15]));

        assert_eq!(sq.post_inline(&[0x77; 121]), Err(EINVAL));
        assert_eq!(slots.word(4, 0), 0x8000_0000);
        assert!([16, 32, 48].iter().all(|&at| slots.word(4, at) == STAMP));
        Ok(())
    }

    #[test]
    fn the_slots_ahead_are_stamped_and_of_the_last_lap() -> Result {
        // Sixteen slots of 256 bytes, of which the card may read eight beyond the next.
        let (mut sq, slots, _) = sender(QpKind::Datagram, true)?;
        let lap = |counter: u32| (counter >> 4) & 1;
        for resets in 0..2 {
            for posted in 0..53 + resets {
                for ahead in posted..posted + 9 {
                    assert_eq!(slots.word(ahead, 0) >> 31, 1 - lap(ahead));
                    assert!([16, 32, 48]
                        .iter()
                        .all(|&at| slots.word(ahead, at) == STAMP));
                }
                let header = &[0; 140][..1 + posted as usize * 37 % 140];
                sq.post(header, &[segment(1)], segmented)?;
                assert_eq!(slots.word(posted, 0) >> 31, lap(posted));
            }
            sq.ring.reset();
        }
        Ok(())
    }

    #[test]
    fn a_directed_route_packet() -> Result {
        let (mut sq, slots, _) = sender(QpKind::SubnetManagement(PORT), false)?;
        sq.to = AhAttr::local(PORT, Lid::PERMISSIVE, ServiceLevel::default());
        for (slot, psn) in [(0, 0xff_ffff), (1, 0)] {
            sq.post(&[], &[segment(256)], |send| send.remote_qpn = Qpn::SMI)?;
            assert!(slots.has(slot, 0, &[0x0a, 5, 0x3_000c, 0xffff_0000]));
            assert!(slots.has(slot, 4, &[0x8000_001c, 0xf002_ffff, 0x0048_ffff]));
            assert!(slots.has(slot, 7, &[0x6400_8001, 0, psn, 0xb1b, 0]));
            assert!(slots.has(slot, 12, &[256, KEY, 1, 0x10_0000, 0x8000_0004, 0]));
        }
        Ok(())
    }

    #[test]
    fn global_headers_are_split_at_the_chunk() -> Result {
        let (mut sq, slots, _) = sender(QpKind::GeneralServices(PORT), false)?;
        sq.post(&[], &[segment(255)], |send| {
            (send.qkey, send.solicited) = (Qkey::GSI, true);
        })?;
        assert!(slots.has(0, 0, &[0x0a, 8, 0x30c, 0x0007_0000]));
        assert!(slots.has(0, 4, &[0x8000_002c, 0x5033_0007, 0x0052_0001]));
        assert!(slots.has(0, 7, &[0x6ab1_2345, 0x0118_1b09]));
        assert!(slots.has(0, 9, &[0x5555_5555; 4]) && slots.has(0, 13, &[0xdddd_dddd; 3]));
        assert!(slots.has(0, 16, &[0x8000_0018, 0xdddd_dddd]));
        assert!(slots.has(0, 18, &[0x6490_8001, 0x34, 0xff_ffff, 0x1111, 1]));
        assert!(slots.has(0, 24, &[255, KEY, 1, 0xf_f000, 0x8000_0004, 0]));

        assert_eq!(sq.post(&[], &[segment(4097)], |_| {}), Err(EINVAL));
        // This service level is mapped to the management lane.
        sq.to.sl = ServiceLevel::from_low_bits(4);
        assert_eq!(sq.post(&[], &[segment(256)], |_| {}), Err(EINVAL));
        assert_eq!(slots.word(1, 0), 0x8000_0000);
        Ok(())
    }

    #[test]
    fn receives_end_short_lists_and_count_in_16_bits() -> Result {
        let geometry = geometry(QpKind::Datagram, [(1, 1), (4, 2)], false)?;
        let memory = QueueMemory::without_card(geometry.memory_len())?;
        let units = Ring::new(&memory, geometry.recv, 0..geometry.recv.stride)?;
        let mut ring = ReceiveRing::new(units, Record::new(&memory, geometry.record)?, KEY);
        let slots = Slots::new(&memory, geometry.recv)?;
        let record = Record::<Be32>::new(&memory, geometry.record)?;
        let post = |ring: &mut ReceiveRing| {
            post_receives(ring, &[&[segment(1), segment(2)], &[segment(3)], &[]]);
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
