// SPDX-License-Identifier: GPL-2.0

//! How queues and context tables are laid out.

use super::LIMITS;
use crate::{
    profile::{OwnLimits, Profile, Setup},
    qp::layout::{max_sge, QpLayout},
};
use core::ops::Range;
use ib_core::verbs::QpType;
use ib_mellanox::{
    layout::{bytes_of, Layout},
    limits::Limits,
    ring::Shape,
    testing::spec,
};
use ib_wire::PortNum;
use kernel::{page::PAGE_SIZE, prelude::*};

const OWN: OwnLimits = OwnLimits {
    log_srqs: 10,
    qp_extension_size: 32,
    scratch_size: 32,
};

/// 128 MiB, less the firmware's 6.
const DDR: Range<u64> = 0xe000_0000..0xe7a0_0000;

fn parts(shape: Shape) -> (usize, u32, usize) {
    (shape.start, shape.entries, shape.stride)
}

/// Whether the tables follow each other from `start`, each aligned to its size.
fn is_packed(profile: &mut Profile, start: u64) -> bool {
    let (bytes, mut tables) = (profile.bytes, profile.tables());
    tables.sort_unstable_by_key(|table| table.base);
    let mut end = start;
    tables
        .iter()
        .filter(|table| table.entries > 0)
        .all(|table| {
            let is_placed = table.base == end && table.base % table.bytes() == 0;
            end += table.bytes();
            is_placed
        })
        && end == start + bytes
}

fn word(setup: &Setup, offset: usize) -> u32 {
    u32::decode_at(&bytes_of::<0x200>(setup), offset)
}

#[kunit_tests(ironband_mthca_sizes)]
mod suite {
    use super::*;

    #[test]
    fn receives_come_first_and_sends_are_aligned() -> Result {
        let geometry = QpLayout::new(&LIMITS, &spec(QpType::Ud, [(100, 18), (1, 1)]))?;
        assert_eq!(parts(geometry.recv), (0, 2, 64));
        assert_eq!(parts(geometry.send), (512, 128, 512));
        assert_eq!(geometry.memory_len(), 129 * 512);
        Ok(())
    }

    #[test]
    fn requests_beyond_the_cards_size_are_refused() -> Result {
        let with = |kind, send, recv| QpLayout::new(&LIMITS, &spec(kind, [(1, send), (1, recv)]));
        let special = QpType::Gsi(PortNum::FIRST);
        assert_eq!(max_sge(&LIMITS), 59);
        assert_eq!(with(QpType::Ud, 59, 59)?.send_len, 1008);
        assert_eq!(with(QpType::Ud, 60, 1).err(), Some(EINVAL));
        assert_eq!(with(QpType::Ud, 1, 60).err(), Some(EINVAL));
        assert_eq!(with(special, 57, 1)?.send_len, 960);
        assert_eq!(with(special, 58, 1).err(), Some(EINVAL));
        Ok(())
    }

    #[test]
    fn tavors_tables_fit_below_its_firmware() -> Result {
        let mut profile = Profile::in_card(&LIMITS, &OWN, DDR)?;
        assert!(is_packed(&mut profile, DDR.start));
        // 64, 16, 8, 8, 4, 2 and 2 MiB come before the vectors.
        assert_eq!(profile.vectors.base, 0xe680_0000);
        let setup = Setup::new(&LIMITS, &profile);
        let words = [0x14, 0x34, 0x44, 0xd0, 0xd4, 0xd8, 0xf8, 0x104, 0x13c];
        let expected = [1, 0xe400_0010, 0, 8, 0x1000, 13, 17, 0xe000_0000, 0];
        assert_eq!(words.map(|offset| word(&setup, offset)), expected);
        Ok(())
    }

    #[test]
    fn memfree_tables_have_records_for_each_page_of_doorbells() -> Result {
        let limits = Limits {
            features: Limits::IPOIB_CHECKSUM,
            ..LIMITS
        };
        let mut profile = Profile::in_host(&limits, &OWN)?;
        assert!(is_packed(&mut profile, 0));
        assert_eq!((profile.vectors.entries, profile.srq.entries), (0, 1));
        let (setup, log_page) = (Setup::new(&limits, &profile), PAGE_SIZE.ilog2());
        assert_eq!(word(&setup, 0x14), 0x39);
        assert_eq!(
            word(&setup, 0x128),
            0x6_0000 | ((23 - log_page) << 8) | (log_page - 12)
        );
        Ok(())
    }

    #[test]
    fn impossible_tables_are_refused() {
        let in_card = |memory| Profile::in_card(&LIMITS, &OWN, memory).err();
        assert_eq!(in_card(DDR.start..0xe400_0000), Some(ENOMEM));
        assert_eq!(in_card(u64::MAX - 1..u64::MAX), Some(ENOMEM));
        let in_host = |change: fn(&mut Limits)| {
            let mut limits = LIMITS;
            change(&mut limits);
            Profile::in_host(&limits, &OWN).err()
        };
        assert_eq!(in_host(|limits| limits.icm_size = 1 << 26), Some(ENOMEM));
        assert_eq!(in_host(|limits| limits.cq_entry_size = 96), Some(EINVAL));
    }
}
