// SPDX-License-Identifier: GPL-2.0

//! The rings that the driver fills, word for word.

use super::{Kind, Qp, BOTH};
use ib_core::verbs::{AhAttr, QpType, SendFlag, SendWr, WrOpcode};
use ib_mellanox::testing::{post_receives, sge, Slots, KEY, THERE};
use ib_wire::{Lid, PortNum, Qkey, Qpn, ServiceLevel};
use kernel::prelude::*;

const PORT: PortNum = PortNum::FIRST;
const SILENT: [u32; 2] = [0, 0];

fn with_every_option(wr: &mut SendWr<'_>) {
    wr.flags = SendFlag::Solicited | SendFlag::Fence;
    wr.opcode = WrOpcode::Send {
        imm_data: Some([1, 2, 3, 4]),
    };
}

#[kunit_tests(ironband_mthca_requests)]
mod suite {
    use super::*;

    #[test]
    fn tavor_datagrams() -> Result {
        let mut qp = Qp::small(Kind::Tavor)?;
        qp.sq.post(&[], &[sge(4), sge(9)], |_| {})?;
        assert!(qp.sends.has(0, 0, &[0, 0, 0x09, 0]));
        assert!(qp.sends.has(0, 4, &[0, KEY, 2, 0xe600_0020, 0, 0, 0, 0]));
        assert!(qp.sends.has(0, 12, &[0x34, 0xb1b, 0, 0]));
        assert!(qp.sends.has(0, 16, &[4, KEY, 1, 0x4000, 9, KEY, 1, 0x9000]));
        // Only the first of a chain waits for a doorbell.
        assert!(qp.sends.has(3, 0, &[0x10a, 0x86]));
        qp.sq.post(&[], &[sge(4)], with_every_option)?;
        assert!(qp.sends.has(0, 0, &[0x18b, 0x45]));
        assert!(qp.sends.has(1, 0, &[0, 0, 0x03, 0x0102_0304]));

        assert_eq!(qp.send_doorbell(), SILENT);
        qp.sq.ring.ring_doorbell();
        assert_eq!(qp.send_doorbell(), [0x10a, 0x4_0806]);
        qp.sq.post(&[], &[], with_every_option)?;
        qp.sq.ring.ring_doorbell();
        assert!(qp.sends.has(1, 0, &[0x20b, 0xc4]));
        assert_eq!(qp.send_doorbell(), [0x22b, 0x4_0804]);

        // A slot that is used again ends the chain.
        qp.send(2)?;
        assert!(qp.sends.has(3, 0, &[0x10a, 0x04]) && qp.sends.has(0, 0, &[0, 0]));
        Ok(())
    }

    #[test]
    fn connected_requests() -> Result {
        for (mode, later) in [(Kind::Tavor, 0), (Kind::MemFree, 0x80)] {
            let mut qp = Qp::new(mode, QpType::Rc, [(4, 2), (4, 2)])?;
            let remote = THERE;
            let write = SendWr::new(WrOpcode::RdmaWrite {
                remote,
                imm_data: Some([1, 2, 3, 4]),
            });
            let swap = SendWr {
                flags: SendFlag::Fence.into(),
                ..SendWr::new(WrOpcode::CompareAndSwap {
                    remote,
                    compare: 6,
                    swap: 7,
                })
            };
            qp.sq.post_wr(write, &[sge(4)])?;
            qp.sq.post_wr(swap, &[sge(8)])?;

            assert!(qp.sends.has(3, 0, &[0x109, 0x83]));
            assert!(qp
                .sends
                .has(0, 0, &[0x191, later | 0x44, 0x09, 0x0102_0304]));
            assert!(qp
                .sends
                .has(0, 4, &[0x0102_0304, 0x0506_0708, 0x0a0b_0c0d, 0, 4, KEY]));
            assert!(qp.sends.has(1, 2, &[0x01]) && qp.sends.has(1, 8, &[0, 7, 0, 6, 8, KEY]));
        }
        Ok(())
    }

    #[test]
    fn inline_bytes_are_one_segment() -> Result {
        for mode in BOTH {
            let mut qp = Qp::small(mode)?;
            qp.sq.post(&[0x77; 13], &[], |_| {})?;
            assert!(qp.sends.has(3, 0, &[0x10a, 0x86]));
            assert!(qp.sends.has(0, 16, &[0x8000_000d, 0x7777_7777]));
            assert_eq!(qp.sends.word(0, 20), 0x7700_0000);
            assert_eq!(qp.sq.post(&[0x77; 29], &[], |_| {}), Err(EINVAL));
        }
        Ok(())
    }

    #[test]
    fn memfree_datagrams() -> Result {
        let mut qp = Qp::small(Kind::MemFree)?;
        let checksummed = |wr: &mut SendWr<'_>| wr.flags |= SendFlag::IpCsum;
        qp.sq.post(&[], &[sge(4), sge(9)], checksummed)?;
        assert!(qp.sends.has(0, 0, &[0x180, 0, 0x39, 0]));
        assert!(qp.sends.has(0, 4, &[0x0001_0203, 0x0405_0607]));
        assert!(qp.sends.has(0, 11, &[0x1c1d_1e1f, 0x34, 0xb1b, 0, 0]));
        assert!(qp.sends.has(0, 16, &[4, KEY, 1, 0x4000, 9, KEY, 1, 0x9000]));
        assert!(qp.sends.has(3, 0, &[0x10a, 0x86]));
        qp.sq.post(&[], &[sge(4)], with_every_option)?;
        assert!(qp.sends.has(0, 0, &[0x18b, 0xc5]));
        assert!(qp.sends.has(1, 2, &[0x03, 0x0102_0304]));

        assert_eq!((qp.send_doorbell(), qp.counters()), (SILENT, [0, 0]));
        qp.sq.ring.ring_doorbell();
        assert_eq!(qp.send_doorbell(), [0x0200_000a, 0x4_0806]);
        qp.sq.post(&[], &[], with_every_option)?;
        qp.sq.ring.ring_doorbell();
        assert_eq!(qp.send_doorbell(), [0x0100_022b, 0x4_0804]);
        assert_eq!(qp.counters(), [3, 0]);
        Ok(())
    }

    #[test]
    fn a_refused_send_leaves_the_chain_as_it_was() -> Result {
        for (mode, doorbell) in [(Kind::Tavor, 0x10a), (Kind::MemFree, 0x0100_000a)] {
            let mut qp = Qp::small(mode)?;
            qp.send(1)?;
            assert_eq!(qp.sq.post(&[], &[sge(1); 3], |_| {}), Err(EINVAL));
            assert_eq!(qp.sends.word(0, 1), 0);
            qp.sq.ring.ring_doorbell();
            assert_eq!(qp.send_doorbell(), [doorbell, 0x4_0804]);
        }
        Ok(())
    }

    #[test]
    fn a_memfree_doorbell_announces_255_sends_at_most() -> Result {
        let mut qp = Qp::new(Kind::MemFree, QpType::Ud, [(1024, 1), (1, 1)])?;
        qp.send(255)?;
        assert_eq!(qp.send_doorbell(), SILENT);
        qp.send(1)?;
        assert_eq!(
            (qp.send_doorbell()[0], qp.counters()[0]),
            (0xff00_000a, 255)
        );
        qp.send(344)?;
        assert_eq!(
            (qp.send_doorbell()[0], qp.counters()[0]),
            (0xff00_ff0a, 510)
        );
        qp.sq.ring.ring_doorbell();
        assert_eq!(
            (qp.send_doorbell()[0], qp.counters()[0]),
            (0x5a01_fe0a, 600)
        );

        // The counters have 16 bits.
        qp.send(0x1_0001 - 600)?;
        qp.sq.ring.ring_doorbell();
        qp.send(2)?;
        qp.sq.ring.ring_doorbell();
        assert_eq!((qp.send_doorbell()[0], qp.counters()[0]), (0x0200_010a, 3));
        Ok(())
    }

    #[test]
    fn a_tavor_doorbell_announces_any_number_of_sends() -> Result {
        let mut qp = Qp::new(Kind::Tavor, QpType::Ud, [(1024, 1), (1, 1)])?;
        qp.send(600)?;
        assert_eq!(qp.send_doorbell(), SILENT);
        assert!((0..599).all(|slot| qp.sends.has(slot, 0, &[0x10a + slot * 0x80, 4])));
        qp.sq.ring.ring_doorbell();
        assert_eq!(qp.send_doorbell(), [0x8a, 0x4_0804]);
        Ok(())
    }

    #[test]
    fn tavor_receives() -> Result {
        let mut qp = Qp::small(Kind::Tavor)?;
        post_receives(&mut *qp.rq, &[&[sge(1), sge(2)], &[sge(3)], &[]]);
        assert!(qp.recvs.has(3, 0, &[0x01, 0x83]));
        assert!(qp.recvs.has(0, 0, &[0x41, 0x82, 0, 0]));
        assert!(qp.recvs.has(0, 4, &[1, KEY, 1, 0x1000, 2, KEY, 1, 0x2000]));
        assert!(qp.recvs.has(1, 0, &[0x81, 0x81, 0, 0, 3, KEY, 1, 0x3000]));
        assert!(qp.recvs.has(2, 0, &[0xc1, 0x80]));
        assert_eq!(qp.recv_doorbell(), SILENT);
        qp.rq.ring_doorbell();
        assert_eq!(qp.recv_doorbell(), [0x03, 0x4_0803]);
        Ok(())
    }

    #[test]
    fn a_tavor_doorbell_announces_256_receives_at_most() -> Result {
        let mut qp = Qp::new(Kind::Tavor, QpType::Ud, [(1, 1), (1024, 1)])?;
        qp.receive(255);
        assert_eq!(qp.recv_doorbell(), SILENT);
        qp.receive(1);
        assert_eq!(qp.recv_doorbell(), [0x0002, 0x4_0800]);
        qp.rq.ring_doorbell();
        assert_eq!(qp.recv_doorbell(), SILENT);
        qp.receive(344);
        assert_eq!(qp.recv_doorbell(), [0x4002, 0x4_0800]);
        qp.rq.ring_doorbell();
        assert_eq!(qp.recv_doorbell(), [0x8002, 0x4_0858]);
        Ok(())
    }

    #[test]
    fn memfree_receives() -> Result {
        const END: [u32; 4] = [0, 0x100, 0, 0];
        let mut qp = Qp::small(Kind::MemFree)?;
        post_receives(&mut *qp.rq, &[&[sge(1), sge(2)], &[sge(3)], &[]]);
        qp.rq.ring_doorbell();
        assert!(qp.recvs.has(0, 0, &[0x40, 4, 0, 0]) && qp.recvs.has(3, 0, &[0, 4, 0, 0]));
        assert!(qp.recvs.has(0, 4, &[1, KEY, 1, 0x1000, 2, KEY, 1, 0x2000]));
        assert!(qp.recvs.has(1, 4, &[3, KEY, 1, 0x3000]));
        let ends = [(0, 12), (1, 8), (2, 4), (3, 4)];
        assert!(ends.iter().all(|&(slot, at)| qp.recvs.has(slot, at, &END)));
        assert_eq!((qp.recv_doorbell(), qp.counters()), (SILENT, [0, 3]));

        qp.receive(2);
        assert!(qp.recvs.has(0, 8, &END));
        Ok(())
    }

    #[test]
    fn a_reset_starts_at_the_first_slots() -> Result {
        for (mode, doorbell) in [(Kind::Tavor, 0x10a), (Kind::MemFree, 0x0100_000a)] {
            let mut qp = Qp::small(mode)?;
            qp.send(2)?;
            qp.sq.ring.ring_doorbell();
            qp.send(1)?;
            qp.receive(3);
            qp.sq.ring.reset();
            qp.rq.reset();
            assert_eq!(qp.counters(), [0, 0]);

            qp.send(1)?;
            qp.sq.ring.ring_doorbell();
            assert_eq!(qp.send_doorbell(), [doorbell, 0x4_0804]);
            post_receives(&mut *qp.rq, &[&[sge(7)]]);
            assert!(qp.recvs.has(0, 4, &[7, KEY]));
        }
        Ok(())
    }

    #[test]
    fn a_directed_route_packet() -> Result {
        for mode in BOTH {
            let mut qp = Qp::new(mode, QpType::Smi(PORT), [(4, 1), (4, 1)])?;
            let headers = Slots::new(&qp.parts.memory, qp.parts.layout.headers)?;
            qp.sq.to = AhAttr::local(PORT, Lid::PERMISSIVE, ServiceLevel::default());
            qp.sq.remote_qpn = Qpn::SMI;
            for (slot, psn) in [(0, 0xff_ffff), (1, 0)] {
                qp.sq.post(&[], &[sge(256)], |_| {})?;
                assert!(qp.sends.has(slot, 2, &[0x3_0008, 0xffff_0000]));
                assert!(qp.sends.has(slot, 4, &[28, KEY, 0, 0x200 + slot * 0x80]));
                assert!(qp
                    .sends
                    .has(slot, 8, &[256, KEY, 1, 0x10_0000, 0x8000_0004, 0]));
                assert!(headers.has(slot, 0, &[0xf002_ffff, 0x0048_ffff]));
                assert!(headers.has(slot, 2, &[0x6400_8001, 0, psn, 0xb1b, 0]));
            }
            assert!(qp.sends.has(3, 0, &[0x10a, 0x84]));
        }
        Ok(())
    }

    #[test]
    fn a_global_packet_with_immediate_data_and_the_qps_own_key() -> Result {
        for mode in BOTH {
            let mut qp = Qp::new(mode, QpType::Gsi(PORT), [(4, 1), (4, 1)])?;
            let headers = Slots::new(&qp.parts.memory, qp.parts.layout.headers)?;
            qp.sq.remote_qkey = Qkey::GSI;
            qp.sq.post(&[], &[sge(255)], with_every_option)?;
            assert!(qp.sends.has(3, 0, &[0x10b, 0xc4]));
            assert!(qp.sends.has(0, 2, &[0x300, 0x0007_0000, 72, KEY, 0, 0x200]));
            assert!(headers.has(0, 0, &[0x0033_0007, 0x0053_0001, 0x6ab1_2345, 0x011c_1b09]));
            assert!(headers.has(0, 4, &[0x5555_5555; 4]) && headers.has(0, 8, &[0xdddd_dddd; 4]));
            assert!(headers.has(
                0,
                12,
                &[0x6590_8001, 0x34, 0xff_ffff, 0x1111, 1, 0x0102_0304]
            ));
        }
        Ok(())
    }
}
