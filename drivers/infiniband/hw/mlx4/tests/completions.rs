// SPDX-License-Identifier: GPL-2.0

//! The rings that the card fills: CQs and EQs.

use crate::{
    cq::ring::{CompletionRing, CqShared},
    eq::ring::{EntrySize, EventRing},
};
use ib_core::{
    driver::CqRing,
    verbs::{Notify, WcOpcode, WcStatus, WorkCompletion},
};
use ib_mellanox::{
    cq::CqEvents,
    eq::EventRing as _,
    ring::{Be32, QueueMemory, Record},
    testing::{uar, unheard_events, Slots},
    Uar,
};
use ib_wire::{Lid, PathBits, Qpn, ServiceLevel};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::pci::Mmio;

const ENTRIES: u32 = 8;
const WIDTHS: [EntrySize; 2] = [EntrySize::Bytes32, EntrySize::Bytes64];

/// The card's side of either ring.
struct Producer {
    slots: Slots,
    written: u32,
}

impl Producer {
    fn new(memory: &Arc<QueueMemory>, entries: u32, width: EntrySize) -> Result<Self> {
        let slots = Slots::new(memory, width.shape(entries))?;
        Ok(Self { slots, written: 0 })
    }

    fn write(&mut self, mut words: [u32; 8]) {
        words[7] |= u32::from(self.written & self.slots.0.entries() != 0) << 7;
        self.slots.write(self.written, words);
        self.written += 1;
    }
}

struct Cq {
    ring: CompletionRing,
    card: Producer,
    record: Record<[Be32; 2]>,
    events: Arc<CqEvents>,
    uar: Arc<Uar>,
}

impl Cq {
    fn new(width: EntrySize) -> Result<Self> {
        let memory = QueueMemory::without_card(width.shape(ENTRIES).end())?;
        let (events, uar) = (unheard_events()?, uar()?);
        let shared = CqShared {
            number: 0x85,
            cqe_size: width,
            record: QueueMemory::without_card(CqShared::RECORD_LEN)?,
            events: events.clone(),
            uar: uar.clone(),
        };
        Ok(Self {
            ring: CompletionRing::new(&shared, &memory, ENTRIES)?,
            card: Producer::new(&memory, ENTRIES, width)?,
            record: Record::new(&shared.record, 0)?,
            events,
            uar,
        })
    }

    fn receive(&mut self, qpn: u32, len: u32) {
        self.card.write([qpn, 0, 0, 0, 0, len, 0, 0x01]);
    }

    fn next(&mut self) -> Option<WorkCompletion> {
        let mut wc = [WorkCompletion::default()];
        (self.ring.poll(&mut wc) == 1).then_some(wc[0])
    }

    fn next_len(&mut self) -> Option<u32> {
        self.next().map(|wc| wc.byte_len)
    }
}

#[kunit_tests(ironband_mlx4_completions)]
mod suite {
    use super::*;

    #[test]
    fn a_receive_is_decoded() -> Result {
        for width in WIDTHS {
            let mut cq = Cq::new(width)?;
            cq.card.write([
                0xee00_0208,
                0xeeee_ee83,
                0x8512_3456,
                0x9eee_0042,
                0,
                296,
                0xeeee_eeee,
                0xeeee_ee01,
            ]);
            let expected = WorkCompletion {
                qpn: Qpn::from_low_bits(0x208),
                wr_id: 0xeeee,
                byte_len: 296,
                src_qp: Qpn::from_low_bits(0x12_3456),
                slid: Lid(0x42),
                sl: ServiceLevel::from_low_bits(9),
                dlid_path_bits: PathBits::from_low_bits(5),
                pkey_index: 3,
                has_grh: true,
                ..WorkCompletion::default()
            };
            assert_eq!(cq.next(), Some(expected));
        }
        Ok(())
    }

    #[test]
    fn immediate_data_keeps_its_order() -> Result {
        let mut cq = Cq::new(EntrySize::Bytes32)?;
        cq.card.write([1, 0x0102_0304, 0, 0, 0, 44, 0, 0x02]);
        let wc = cq.next().ok_or(ENOENT)?;
        assert_eq!((wc.imm_data, wc.pkey_index), (Some([1, 2, 3, 4]), 0));
        Ok(())
    }

    #[test]
    fn checksums_are_good_only_if_the_card_says_so() -> Result {
        let mut cq = Cq::new(EntrySize::Bytes32)?;
        for (flags, sum, is_good) in [
            (0x0000_0004, 0x1234, true),
            (0x1400_0000, 0xffff, true),
            (0x1800_0000, 0xffff, true),
            (0x1400_0000, 0xfffe, false),
            (0x0400_0000, 0xffff, false),
            (0x1000_0000, 0xffff, false),
        ] {
            cq.card.write([1, 0, 0, 0, flags, 0, sum, 0x01]);
            assert_eq!(cq.next().map(|wc| wc.checksum_ok), Some(is_good));
        }
        Ok(())
    }

    #[test]
    fn sends_and_failures_are_decoded() -> Result {
        let mut cq = Cq::new(EntrySize::Bytes64)?;
        let send = WcOpcode::Send;
        for (word, opcode, expected) in [
            (0x1234_7701, 0x4a, (send, WcStatus::Success, 0)),
            (0x1234_7701, 0x5e, (send, WcStatus::LocalLength, 0x77)),
            (0x1234_7702, 0x5e, (send, WcStatus::LocalQpOperation, 0x77)),
            (0x1234_7704, 0x5e, (send, WcStatus::LocalProtection, 0x77)),
            (0x1234_f905, 0x1e, (WcOpcode::Recv, WcStatus::Flushed, 0xf9)),
            (0x1234_0000, 0x1e, (WcOpcode::Recv, WcStatus::General, 0)),
        ] {
            cq.card.write([1, 0, 0, 0, 0, 99, word, opcode]);
            let wc = cq.next().ok_or(ENOENT)?;
            assert_eq!((wc.opcode, wc.status, wc.vendor_err), expected);
            assert_eq!((wc.wr_id, wc.byte_len), (0x1234, 0));
        }
        Ok(())
    }

    #[test]
    fn an_entry_is_taken_once_on_every_pass() -> Result {
        for width in WIDTHS {
            let mut cq = Cq::new(width)?;
            let mut batch = [WorkCompletion::default(); 16];
            for first in (0..40).step_by(5) {
                assert_eq!(cq.ring.poll(&mut batch), 0);
                (first..first + 5).for_each(|len| cq.receive(1, len));
                assert_eq!(cq.ring.poll(&mut batch[..2]), 2);
                assert_eq!(cq.record[0].get(), first + 2);
                assert_eq!(cq.ring.poll(&mut batch[2..]), 3);
                assert!(batch[..5].iter().map(|wc| wc.byte_len).eq(first..first + 5));
            }
        }
        Ok(())
    }

    #[test]
    fn arming_names_the_position_and_the_next_event() -> Result {
        let mut cq = Cq::new(EntrySize::Bytes32)?;
        cq.receive(1, 0);
        cq.next();
        for (events, notify, request) in [
            (0, Notify::Next, 0x1200_0000),
            (2, Notify::Solicited, 0x3100_0000),
            (1, Notify::Next, 0x0200_0000),
        ] {
            (0..events).for_each(|_| cq.events.raise());
            cq.ring.arm(notify);
            assert_eq!(cq.record[1].get(), request | 1);
            assert_eq!(cq.uar.read32::<0x20>(), request | 0x85);
            assert_eq!(cq.uar.read32::<0x24>(), 1);
        }
        Ok(())
    }

    #[test]
    fn cleaning_keeps_the_others_in_order_across_the_wrap() -> Result {
        for (width, skipped) in WIDTHS
            .into_iter()
            .flat_map(|w| (0..16).map(move |n| (w, n)))
        {
            let mut cq = Cq::new(width)?;
            for _ in 0..skipped {
                cq.receive(1, 0);
                cq.next();
            }
            for (qpn, len) in [1, 2, 1, 3, 2, 2, 1].into_iter().zip(10..) {
                cq.receive(qpn, len);
            }
            cq.ring.clean(&mut |wc| wc.qpn.get() == 2);
            assert_eq!(cq.record[0].get(), skipped + 3);
            cq.receive(3, 17);
            for len in [10, 12, 13, 16, 17] {
                assert_eq!(cq.next_len(), Some(len));
            }
            assert_eq!(cq.next_len(), None);
        }
        Ok(())
    }

    #[test]
    fn events_are_drained_once_and_the_eq_is_armed() -> Result {
        for width in WIDTHS {
            let memory = QueueMemory::without_card(width.shape(256).end())?;
            let mut ring = EventRing::new(&memory, 256, width, Mmio::without_device()?)?;
            let mut card = Producer::new(&memory, 256, width)?;
            let (mut seen, mut in_order) = (0, true);
            for end in [200, 400, 600] {
                assert!(!ring.drain(|_| in_order = false));
                (seen..end).for_each(|n| card.write([0, 0xee00_0000 | n, 0, 0, 0, 0, 0, 0]));
                let found = ring.drain(|eqe| {
                    in_order &= eqe.object() == seen;
                    seen += 1;
                });
                assert!(found && in_order && seen == end);
                assert_eq!(ring.last_doorbell(), 0x8000_0000 | end);
            }
        }
        Ok(())
    }
}
