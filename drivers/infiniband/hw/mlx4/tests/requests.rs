// SPDX-License-Identifier: GPL-2.0

//! The rings that the driver fills, word for word.

use super::sizes::geometry;
use crate::{
    ah,
    port::Sl2Vl,
    qp::send::{MlxTransport, SendQueue},
};
use ib_core::{
    driver::RecvRing,
    verbs::{AhAttr, QpType, SendDest, SendFlag, SendWr, WrOpcode},
};
use ib_mellanox::{
    qp::recv::RecvQueue,
    ring::{Be32, QueueMemory, Record, Ring},
    testing::{post_receives, sge, special, uar, Poster, Slots, FAR, KEY, THERE},
    Uar,
};
use ib_wire::{Lid, PortNum, Qkey, Qpn, Rate, ServiceLevel};
use kernel::{prelude::*, sync::Arc};

const PORT: PortNum = PortNum::FIRST;
const STAMP: u32 = u32::MAX;

/// A send queue of four requests of two segments.
fn sender(qp_type: QpType, can_segment: bool) -> Result<(Poster, Slots, Arc<Uar>)> {
    let layout = geometry(qp_type, [(4, 2), (1, 1)], can_segment)?;
    let memory = QueueMemory::without_card(layout.memory_len())?;
    let uar = uar()?;
    let sl2vl = Arc::new(Sl2Vl::default(), GFP_KERNEL)?;
    sl2vl.set(PORT, 0x0005_f000_0000_0000);
    let mlx = special(qp_type)?.map(|qp| MlxTransport { qp, sl2vl });
    let queue = SendQueue::new(
        &memory,
        &layout,
        Qpn::from_low_bits(0x208),
        false,
        mlx,
        &uar,
    )?;
    let av = ah::create(0x1234, &FAR, 0, GFP_KERNEL)?.av;
    let poster = Poster::new(KBox::new(queue, GFP_KERNEL)?, &av)?;
    Ok((poster, Slots::new(&memory, layout.send)?, uar))
}

fn segmented(wr: &mut SendWr<'_>) {
    wr.opcode = WrOpcode::Lso { mss: 2000 };
}

#[kunit_tests(ironband_mlx4_requests)]
mod suite {
    use super::*;

    #[test]
    fn a_datagram() -> Result {
        let (mut sq, slots, uar) = sender(QpType::Ud, false)?;
        sq.post(&[], &[sge(4), sge(9)], |_| {})?;
        assert!(slots.has(0, 0, &[0x0a, 6, 0x0c, 0]));
        let vector = [0x0100_1234, 0x0081_0007, 0x0002_0009, 0x3ab1_2345];
        assert!(slots.has(0, 4, &vector) && slots.has(0, 8, &[0xdddd_dddd; 4]));
        assert!(slots.has(0, 12, &[0x34, 0xb1b, 0, 0]));
        assert!(slots.has(0, 16, &[4, KEY, 1, 0x4000, 9, KEY, 1, 0x9000]));

        sq.post(&[], &[sge(4)], |send| {
            send.flags = SendFlag::Solicited | SendFlag::IpCsum;
        })?;
        assert!(slots.has(1, 0, &[0x0a, 5, 0x32, 0]));
        assert_eq!(uar.read32::<0x14>(), 0);
        sq.ring.ring_doorbell();
        assert_eq!(uar.read32::<0x14>(), 0x2_0800);
        Ok(())
    }

    #[test]
    fn connected_requests() -> Result {
        let (mut sq, slots, _) = sender(QpType::XrcIni, false)?;
        let mut post = |opcode, sg_list: &[_]| {
            let dest = SendDest::XrcSrq(0x21);
            sq.post_wr(
                SendWr {
                    dest,
                    ..SendWr::new(opcode)
                },
                sg_list,
            )
        };
        let remote = THERE;
        post(WrOpcode::SEND, &[sge(4)])?;
        post(
            WrOpcode::RdmaWrite {
                remote,
                imm_data: Some([1, 2, 3, 4]),
            },
            &[sge(4)],
        )?;
        post(WrOpcode::RdmaRead { remote }, &[sge(4), sge(9)])?;
        post(
            WrOpcode::CompareAndSwap {
                remote,
                compare: 6,
                swap: 7,
            },
            &[sge(8)],
        )?;
        post(
            WrOpcode::FetchAndAdd {
                remote,
                add: 1 << 32,
            },
            &[sge(8)],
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
        let both = |wr: &mut SendWr<'_>| {
            wr.flags |= SendFlag::Fence;
            wr.opcode = WrOpcode::Send {
                imm_data: Some([1, 2, 3, 4]),
            };
        };
        let (mut sq, slots, _) = sender(QpType::Ud, false)?;
        sq.post(&[], &[], both)?;
        assert!(slots.has(0, 0, &[0x0b, 0x44, 0x0c, 0x0102_0304]));

        // On QP1 the data is part of the headers, and counts in their lengths.
        let (mut sq, slots, _) = sender(QpType::Gsi(PORT), false)?;
        sq.post(&[], &[sge(256)], both)?;
        assert!(slots.has(0, 0, &[0x0b, 0x48, 0x30c, 0x0007_0000]));
        assert!(slots.has(0, 6, &[0x0053_0001, 0x6ab1_2345, 0x011c_1b09]));
        assert!(slots.has(0, 16, &[0x8000_001c, 0xdddd_dddd, 0x6500_8001]));
        assert!(slots.has(0, 22, &[1, 0x0102_0304, 256, KEY]));
        Ok(())
    }

    #[test]
    fn segmented_sends() -> Result {
        let (mut sq, slots, _) = sender(QpType::Ud, true)?;
        sq.post(&[0x77; 60], &[sge(9)], segmented)?;
        assert!(slots.has(0, 0, &[0x0e, 9, 0x3c, 0]));
        assert!(slots.has(0, 16, &[0x07d0_003c]) && slots.has(0, 17, &[0x7777_7777; 15]));
        assert!(slots.has(0, 32, &[9, KEY, 1, 0x9000]));

        sq.post(&[0x77; 61], &[sge(9)], segmented)?;
        assert!(slots.has(1, 0, &[0x4e, 10, 0x3c, 0]));
        assert!(slots.has(1, 32, &[0x77ff_ffff]) && slots.has(1, 36, &[9, KEY]));

        // One byte more than the slot has room for leaves it as it was.
        let two = [sge(1), sge(2)];
        assert_eq!(sq.post(&[0x77; 157], &two, segmented), Err(EINVAL));
        assert_eq!(slots.word(2, 0), 0x8000_0000);
        assert!([16, 32, 48].iter().all(|&at| slots.word(2, at) == STAMP));
        sq.post(&[0x77; 156], &two, segmented)?;
        assert!(slots.has(2, 0, &[0x4e, 16]));
        Ok(())
    }

    #[test]
    fn inline_bytes_are_split_at_the_chunk() -> Result {
        let (mut sq, slots, _) = sender(QpType::Ud, true)?;
        for len in [1, 60, 61, 120] {
            sq.post(&[0x77; 120][..len], &[], |_| {})?;
        }
        assert!(slots.has(0, 0, &[0x0a, 5, 0x0c, 0]) && slots.has(0, 12, &[0x34, 0xb1b]));
        assert!(slots.has(0, 16, &[0x8000_0001, 0x7700_0000]));
        assert!(slots.has(1, 0, &[0x0a, 8]) && slots.word(1, 32) == STAMP);
        assert!(slots.has(2, 0, &[0x0a, 9]) && slots.has(2, 32, &[0x8000_0001, 0x7700_0000]));
        assert!(slots.has(3, 0, &[0x0a, 12]) && slots.has(3, 32, &[0x8000_003c]));
        assert!((1..4).all(|slot| slots.word(slot, 16) == 0x8000_003c));
        assert!(slots.has(3, 17, &[0x7777_7777; 15]) && slots.has(3, 33, &[0x7777_7777; 15]));

        assert_eq!(sq.post(&[0x77; 181], &[], |_| {}), Err(EINVAL));
        assert_eq!(slots.word(4, 0), 0x8000_0000);
        assert!([16, 32, 48].iter().all(|&at| slots.word(4, at) == STAMP));
        Ok(())
    }

    #[test]
    fn inline_bytes_of_a_write_start_in_the_first_chunk() -> Result {
        let (mut sq, slots, _) = sender(QpType::Rc, false)?;
        let write = SendWr {
            inline_data: &[0x77; 29],
            ..SendWr::new(WrOpcode::RdmaWrite {
                remote: THERE,
                imm_data: None,
            })
        };
        sq.post_wr(write, &[])?;
        assert!(slots.has(0, 0, &[0x08, 5, 0x0c, 0, 0x0102_0304]));
        assert!(slots.has(0, 8, &[0x8000_001c]) && slots.has(0, 9, &[0x7777_7777; 7]));
        assert!(slots.has(0, 16, &[0x8000_0001, 0x7700_0000]));
        Ok(())
    }

    #[test]
    fn the_slots_ahead_are_stamped_and_of_the_last_pass() -> Result {
        // Sixteen slots of 256 bytes, of which the card may read eight beyond the next.
        let (mut sq, slots, _) = sender(QpType::Ud, true)?;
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
                sq.post(header, &[sge(1)], segmented)?;
                assert_eq!(slots.word(posted, 0) >> 31, lap(posted));
            }
            sq.ring.reset();
        }
        Ok(())
    }

    #[test]
    fn a_directed_route_packet() -> Result {
        let (mut sq, slots, _) = sender(QpType::Smi(PORT), false)?;
        sq.to = AhAttr::local(PORT, Lid::PERMISSIVE, ServiceLevel::default());
        sq.remote_qpn = Qpn::SMI;
        for (slot, psn) in [(0, 0xff_ffff), (1, 0)] {
            sq.post(&[], &[sge(256)], |_| {})?;
            assert!(slots.has(slot, 0, &[0x0a, 5, 0x3_000c, 0xffff_0000]));
            assert!(slots.has(slot, 4, &[0x8000_001c, 0xf002_ffff, 0x0048_ffff]));
            assert!(slots.has(slot, 7, &[0x6400_8001, 0, psn, 0xb1b, 0]));
            assert!(slots.has(slot, 12, &[256, KEY, 1, 0x10_0000, 0x8000_0004, 0]));
        }
        Ok(())
    }

    #[test]
    fn global_headers_are_split_at_the_chunk() -> Result {
        let (mut sq, slots, _) = sender(QpType::Gsi(PORT), false)?;
        sq.remote_qkey = Qkey::GSI;
        sq.post(&[], &[sge(255)], |wr| wr.flags |= SendFlag::Solicited)?;
        assert!(slots.has(0, 0, &[0x0a, 8, 0x30c, 0x0007_0000]));
        assert!(slots.has(0, 4, &[0x8000_002c, 0x5033_0007, 0x0052_0001]));
        assert!(slots.has(0, 7, &[0x6ab1_2345, 0x0118_1b09]));
        assert!(slots.has(0, 9, &[0x5555_5555; 4]) && slots.has(0, 13, &[0xdddd_dddd; 3]));
        assert!(slots.has(0, 16, &[0x8000_0018, 0xdddd_dddd]));
        assert!(slots.has(0, 18, &[0x6490_8001, 0x34, 0xff_ffff, 0x1111, 1]));
        assert!(slots.has(0, 24, &[255, KEY, 1, 0xf_f000, 0x8000_0004, 0]));

        assert_eq!(sq.post(&[], &[sge(4097)], |_| {}), Err(EINVAL));
        // This service level is mapped to the management lane.
        sq.to.sl = ServiceLevel::from_low_bits(4);
        assert_eq!(sq.post(&[], &[sge(256)], |_| {}), Err(EINVAL));
        assert_eq!(slots.word(1, 0), 0x8000_0000);
        Ok(())
    }

    #[test]
    fn receives_end_short_lists_and_count_in_16_bits() -> Result {
        let geometry = geometry(QpType::Ud, [(1, 1), (4, 2)], false)?;
        let memory = QueueMemory::without_card(geometry.memory_len())?;
        let units = Ring::new(&memory, geometry.recv, 0..geometry.recv.stride)?;
        let mut ring = RecvQueue::new(units, Record::new(&memory, geometry.record)?);
        let slots = Slots::new(&memory, geometry.recv)?;
        let record = Record::<Be32>::new(&memory, geometry.record)?;
        let post = |ring: &mut RecvQueue| {
            post_receives(ring, &[&[sge(1), sge(2)], &[sge(3)], &[]]);
            ring.ring_doorbell();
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
