// SPDX-License-Identifier: GPL-2.0

//! The rings that the card fills: CQs and EQs.

use super::{take_doorbell, Kind, Qp, Records, BOTH, QPN};
use crate::{
    cq::ring::{CompletionRing, CqDoorbell, CqParts},
    eq::ring::EventRing,
    mode::{memfree, tavor},
    qp::table::QpTable,
};
use ib_core::{
    driver::CqRing,
    verbs::{Notify, QpType, WcOpcode, WcStatus, WorkCompletion},
};
use ib_mellanox::{
    cq::CqEvents,
    eq::EventRing as _,
    ring::{QueueMemory, Shape},
    testing::{uar, unheard_events, Slots},
    Uar,
};
use ib_wire::{Lid, PathBits, Qpn, ServiceLevel};
use kernel::{prelude::*, sync::Arc};

const ENTRIES: u32 = 8;

const RECV_FAILED: u32 = 0xfe00_0000;
const SEND_FAILED: u32 = 0xff00_0000;

struct Cq {
    ring: KBox<dyn CqRing>,
    slots: Slots,
    written: u32,
    records: Records,
    events: Arc<CqEvents>,
    qp_table: QpTable,
    uar: Arc<Uar>,
}

fn ring(parts: CqParts, doorbell: impl CqDoorbell) -> Result<KBox<dyn CqRing>> {
    Ok(KBox::new(
        CompletionRing::new(parts, doorbell)?,
        GFP_KERNEL,
    )?)
}

impl Cq {
    fn new(mode: Kind) -> Result<Self> {
        let (shape, records) = (Shape::new(ENTRIES, 32), Records::new()?);
        let memory = QueueMemory::without_card(shape.end())?;
        let (events, qp_table, uar) = (unheard_events()?, QpTable::new()?, uar()?);
        let parts = CqParts {
            memory: memory.clone(),
            shape,
            number: 0x85,
            has_checksums: mode == Kind::MemFree,
            events: events.clone(),
            qp_table: qp_table.clone(),
            uar: uar.clone(),
        };
        let [arm, position] = &records.claims;
        Ok(Self {
            ring: match mode {
                Kind::Tavor => ring(parts, tavor::queues::Cq)?,
                Kind::MemFree => ring(parts, memfree::queues::cq_doorbell(arm, position)?)?,
            },
            slots: Slots::new(&memory, shape)?,
            written: 0,
            records,
            events,
            qp_table,
            uar,
        })
    }

    /// Fails if the driver has not handed the entry back.
    fn write(&mut self, words: [u32; 8]) -> Result {
        if self.slots.word(self.written, 7) & 0x80 == 0 {
            return Err(EOVERFLOW);
        }
        self.slots.write(self.written, words);
        self.written += 1;
        Ok(())
    }

    fn receive(&mut self, qpn: u32, len: u32) -> Result {
        self.write([qpn, 0, 0, 0, 0, len, 0, 0x6400_0000])
    }

    fn fail(&mut self, opcode: u32, address: u32, detail: u32) -> Result {
        self.write([QPN, 0, 0, 0, detail, 0, address, opcode])
    }

    fn next(&mut self) -> Option<WorkCompletion> {
        let mut wc = [WorkCompletion::default()];
        (self.ring.poll(&mut wc) == 1).then_some(wc[0])
    }

    /// Whether polling gives `expected` and no more: the index of each send, and `None` for a
    /// receive.
    fn yields(&mut self, expected: &[(Option<u64>, WcStatus)]) -> bool {
        let found = core::iter::from_fn(|| self.next()).take(100);
        let send_index = |wc: &WorkCompletion| (wc.opcode == WcOpcode::Send).then_some(wc.wr_id);
        found
            .map(|wc| (send_index(&wc), wc.status))
            .eq(expected.iter().copied())
    }

    fn doorbell(&self) -> [u32; 2] {
        take_doorbell::<0x20, 0x24>(&self.uar)
    }
}

fn sent(index: u64, status: WcStatus) -> (Option<u64>, WcStatus) {
    (Some(index), status)
}

#[kunit_tests(ironband_mthca_completions)]
mod suite {
    use super::*;

    #[test]
    fn a_receive_is_decoded() -> Result {
        let expected = WorkCompletion {
            qpn: Qpn::from_low_bits(QPN),
            wr_id: 0x40,
            byte_len: 296,
            src_qp: Qpn::from_low_bits(0x12_3456),
            slid: Lid(0x42),
            sl: ServiceLevel::from_low_bits(9),
            dlid_path_bits: PathBits::from_low_bits(5),
            pkey_index: 3,
            has_grh: true,
            ..WorkCompletion::default()
        };
        let with_immediate = WorkCompletion {
            pkey_index: 0,
            imm_data: Some([0, 3, 0xab, 0xcd]),
            ..expected
        };
        for mode in BOTH {
            let mut cq = Cq::new(mode)?;
            for (last, expected) in [(0x6400_ee00, expected), (0x6500_ee00, with_immediate)] {
                cq.write([
                    QPN,
                    0,
                    0xee12_3456,
                    0x9e85_0042,
                    0x0003_abcd,
                    296,
                    0x40,
                    last,
                ])?;
                assert_eq!(cq.next(), Some(expected));
            }
        }
        Ok(())
    }

    #[test]
    fn checksums_are_good_only_if_the_card_says_so() -> Result {
        for (mode, [high, low, flags], is_good) in [
            (Kind::MemFree, [0xff, 0xff, 1], true),
            (Kind::MemFree, [0xfe, 0xff, 1], false),
            (Kind::MemFree, [0xff, 0x7f, 1], false),
            (Kind::MemFree, [0xff, 0xff, 0], false),
            (Kind::Tavor, [0xff, 0xff, 1], false),
        ] {
            let mut cq = Cq::new(mode)?;
            cq.write([1, high << 24, low << 24, flags << 24, 0, 0, 0, 0x6400_0000])?;
            assert_eq!(cq.next().map(|wc| wc.checksum_ok), Some(is_good));
        }
        Ok(())
    }

    #[test]
    fn a_sends_address_becomes_its_slot() -> Result {
        let mut cq = Cq::new(Kind::MemFree)?;
        // One number, first with sends of 128 bytes from 0x100, then of 512 from 0x400.
        for (queues, address) in [([(4, 2), (4, 2)], 0x285), ([(4, 18), (9, 1)], 0xa00)] {
            let qp = Qp::new(Kind::MemFree, QpType::Ud, queues)?;
            let _listing = cq.qp_table.list(&qp.parts)?;
            cq.write([QPN, 0, 0, 0, 0, 0, address, 0x0a80_0000])?;
            assert!(cq.yields(&[sent(3, WcStatus::Success)]));
            cq.ring.clean(&mut |wc| wc.qpn == qp.parts.number);
        }
        Ok(())
    }

    #[test]
    fn tavor_flushes_the_sends_of_as_many_doorbells_as_it_counts() -> Result {
        let (mut cq, mut qp) = (
            Cq::new(Kind::Tavor)?,
            Qp::new(Kind::Tavor, QpType::Ud, [(8, 2), (4, 2)])?,
        );
        let _listing = cq.qp_table.list(&qp.parts)?;
        // The first chain has long completed, and the others wrap.
        for chain in [5, 3, 2, 2] {
            qp.send(chain)?;
            qp.sq.ring.ring_doorbell();
        }
        cq.fail(SEND_FAILED, 0x400, 0x0477_0001)?;
        let first = cq.next().ok_or(ENOENT)?;
        assert_eq!(
            (Some(first.wr_id), first.status),
            sent(6, WcStatus::LocalProtection)
        );
        assert_eq!((first.vendor_err, cq.doorbell()), (0x77, [0, 0]));
        assert_eq!(first.opcode, WcOpcode::Send);
        assert!(cq.yields(&[7, 0, 1].map(|slot| sent(slot, WcStatus::Flushed))));
        assert_eq!(cq.doorbell(), [0x0100_0085, 0]);

        // A count that is too high stops at the last send.
        cq.fail(SEND_FAILED, 0x200, 0x0500_0009)?;
        assert!(cq.yields(&[2, 3].map(|slot| sent(slot, WcStatus::Flushed))));
        Ok(())
    }

    #[test]
    fn tavor_counts_each_flushed_receive_as_a_doorbell() -> Result {
        let (mut cq, mut qp) = (Cq::new(Kind::Tavor)?, Qp::small(Kind::Tavor)?);
        let _listing = cq.qp_table.list(&qp.parts)?;
        qp.receive(4);
        cq.fail(RECV_FAILED, 0x00, 0x0100_0002)?;
        cq.receive(1, 0)?;
        let statuses = [
            WcStatus::LocalLength,
            WcStatus::Flushed,
            WcStatus::Flushed,
            WcStatus::Success,
        ];
        let mut batch = [WorkCompletion::default(); 8];
        assert_eq!(cq.ring.poll(&mut batch), 4);
        assert!(batch[..4].iter().map(|wc| wc.status).eq(statuses));
        assert_eq!(cq.doorbell(), [0x0100_0085, 1]);
        Ok(())
    }

    #[test]
    fn a_memfree_failure_stands_for_one_request() -> Result {
        let (mut cq, mut qp) = (Cq::new(Kind::MemFree)?, Qp::small(Kind::MemFree)?);
        let _listing = cq.qp_table.list(&qp.parts)?;
        qp.send(3)?;
        qp.receive(3);
        cq.fail(SEND_FAILED, 0x180, 0x0200_0009)?;
        // Some firmware gives this address for the last slot.
        cq.fail(RECV_FAILED, u32::MAX, 0x0500_0009)?;
        let flushed = (None, WcStatus::Flushed);
        assert!(cq.yields(&[sent(1, WcStatus::LocalQpOperation), flushed]));
        Ok(())
    }

    #[test]
    fn entries_go_back_to_the_card_on_every_lap() -> Result {
        for mode in BOTH {
            let mut cq = Cq::new(mode)?;
            let mut batch = [WorkCompletion::default(); 16];
            for first in (0..40).step_by(5) {
                assert_eq!((cq.ring.poll(&mut batch), cq.doorbell()), (0, [0, 0]));
                (first..first + 5).try_for_each(|len| cq.receive(1, len))?;
                assert_eq!(cq.ring.poll(&mut batch[..2]), 2);
                assert_eq!(cq.ring.poll(&mut batch[2..]), 3);
                assert!(batch[..5].iter().map(|wc| wc.byte_len).eq(first..first + 5));
                match mode {
                    Kind::Tavor => assert_eq!(cq.doorbell(), [0x0100_0085, 2]),
                    Kind::MemFree => assert!(cq.records.words.has(1, 0, &[first + 5, 1])),
                }
            }
        }
        Ok(())
    }

    #[test]
    fn arming() -> Result {
        let mut cq = Cq::new(Kind::Tavor)?;
        for (notify, word) in [
            (Notify::Next, 0x0200_0085),
            (Notify::Solicited, 0x0300_0085),
        ] {
            cq.ring.arm(notify);
            assert_eq!(cq.doorbell(), [word, u32::MAX]);
        }

        let mut cq = Cq::new(Kind::MemFree)?;
        cq.receive(1, 0)?;
        cq.next();
        for (events, notify, word, record) in [
            (0, Notify::Next, 0x1200_0085, 0x854a),
            (2, Notify::Solicited, 0x3100_0085, 0x8559),
            (1, Notify::Next, 0x0200_0085, 0x8542),
        ] {
            (0..events).for_each(|_| cq.events.raise());
            cq.ring.arm(notify);
            assert_eq!(cq.doorbell(), [word, 1]);
            assert!(cq.records.words.has(0, 0, &[1, record]));
        }
        Ok(())
    }

    #[test]
    fn a_purge_keeps_the_others_in_order_across_the_wrap() -> Result {
        for skipped in 0..ENTRIES {
            let mut cq = Cq::new(Kind::Tavor)?;
            for _ in 0..skipped {
                cq.receive(1, 0)?;
                cq.next();
            }
            for (qpn, len) in [1, 2, 1, 3, 2, 2, 1].into_iter().zip(10..) {
                cq.receive(qpn, len)?;
            }
            cq.ring.clean(&mut |wc| wc.qpn.get() == 2);
            assert_eq!(cq.doorbell(), [0x0100_0085, 2]);
            (17..20).try_for_each(|len| cq.receive(3, len))?;
            let lens = core::iter::from_fn(|| cq.next()).map(|wc| wc.byte_len);
            assert!(lens.eq([10, 12, 13, 16, 17, 18, 19]));
        }
        Ok(())
    }

    #[test]
    fn tavor_disarms_a_cq_before_its_handler_runs() -> Result {
        let (shape, uar) = (Shape::new(256, 32), uar()?);
        let memory = QueueMemory::without_card(shape.end())?;
        let mut ring = EventRing::new(&memory, shape, tavor::queues::eq_doorbell(&uar, 3)?)?;
        let (slots, doorbell) = (Slots::new(&memory, shape)?, || {
            take_doorbell::<0x28, 0x2c>(&uar)
        });
        let (mut seen, mut in_order) = (0, true);
        for end in [200, 400, 600] {
            assert!(!ring.drain(|_| in_order = false));
            (seen..end).for_each(|n| slots.write(n, [0, 0xee00_0000 | n, 0, 0, 0, 0, 0, 0]));
            let found = ring.drain(|eqe| {
                in_order &= eqe.object() == seen && doorbell() == [0x0300_0003, seen];
                seen += 1;
            });
            assert!(found && in_order && seen == end);
            assert_eq!(doorbell(), [0x0200_0003, 0]);
        }
        Ok(())
    }
}
