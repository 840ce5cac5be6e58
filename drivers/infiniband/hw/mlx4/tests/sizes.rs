// SPDX-License-Identifier: GPL-2.0

//! How queues and context tables are laid out.

use crate::{
    caps::{Caps, Own},
    context::Setup,
    profile::{Profile, Queue},
    qp::layout::{max_inline_data, QpLayout},
};
use ib_core::verbs::QpType;
use ib_mellanox::{layout::Layout, limits::Limits, ring::Shape, testing::spec};
use kernel::prelude::*;

const CAPS: Caps = Caps {
    limits: Limits {
        max_sq_sg: 62,
        max_sq_desc_size: 1008,
        max_rq_sg: 32,
        max_rq_desc_size: 512,
        qp_entry_size: 256,
        eq_entry_size: 64,
        cq_entry_size: 64,
        srq_entry_size: 128,
        mpt_entry_size: 64,
        icm_size: 1 << 33,
        ..Limits::ZERO
    },
    own: Own {
        rdmarc_entry_size: 32,
        auxc_entry_size: 128,
        altc_entry_size: 64,
        cmpt_entry_size: 64,
        mtt_entry_size: 8,
        ..Own::ZERO
    },
};

/// Each queue is given as its depth and its segments.
pub(super) fn geometry(
    qp_type: QpType,
    queues: [(u32, u32); 2],
    segmentation_offload: bool,
) -> Result<QpLayout> {
    let mut spec = spec(qp_type, queues);
    spec.init.ipoib_ud_lso = segmentation_offload;
    QpLayout::new(&CAPS, &spec)
}

fn parts(shape: Shape) -> (usize, u32, usize) {
    (shape.start, shape.entries, shape.stride)
}

#[kunit_tests(ironband_mlx4_sizes)]
mod suite {
    use super::*;

    #[test]
    fn a_send_queue_keeps_2_kib_and_a_slot_free() -> Result {
        let sends = |depth| geometry(QpType::Ud, [(depth, 18), (1, 1)], true);
        assert_eq!(parts(sends(123)?.send), (0, 128, 512));
        assert_eq!(parts(sends(124)?.send), (0, 256, 512));
        Ok(())
    }

    #[test]
    fn a_slot_has_room_for_its_inline_bytes() -> Result {
        for (inline_len, stride) in [(0, 128), (60, 128), (61, 256), (120, 256)] {
            let mut spec = spec(QpType::Ud, [(1, 1), (1, 1)]);
            spec.init.cap.max_inline_data = inline_len;
            assert_eq!(QpLayout::new(&CAPS, &spec)?.send.stride, stride);
        }
        Ok(())
    }

    #[test]
    fn the_most_inline_data_fits_on_every_transport() {
        assert_eq!(max_inline_data(&CAPS), 884);
        let fits = |qp_type, len| {
            let mut spec = spec(qp_type, [(1, 1), (1, 1)]);
            spec.init.cap.max_inline_data = len;
            QpLayout::new(&CAPS, &spec).is_ok()
        };
        assert!([QpType::Ud, QpType::Uc, QpType::Rc]
            .into_iter()
            .all(|it| fits(it, 884)));
        assert!(!fits(QpType::Ud, 885));
    }

    #[test]
    fn the_larger_stride_comes_first() -> Result {
        let equal = geometry(QpType::Ud, [(1, 1), (3, 8)], false)?;
        assert_eq!(parts(equal.send), (0, 32, 128));
        assert_eq!(parts(equal.recv), (4096, 4, 128));
        assert_eq!(equal.record, 4608);
        let larger = geometry(QpType::Ud, [(1, 1), (3, 9)], false)?;
        assert_eq!(parts(larger.recv), (0, 4, 256));
        assert_eq!(parts(larger.send), (1024, 32, 128));
        assert_eq!(larger.record, 5120);
        Ok(())
    }

    #[test]
    fn requests_beyond_the_cards_size_are_refused() -> Result {
        let with = |send, recv| geometry(QpType::Ud, [(1, send), (1, recv)], true);
        assert_eq!(with(51, 32)?.send_len, 1008);
        assert_eq!(with(52, 32).err(), Some(EINVAL));
        assert_eq!(with(51, 33).err(), Some(EINVAL));
        Ok(())
    }

    #[test]
    fn tables_are_aligned_and_apart() -> Result {
        let p = Profile::new(&CAPS, 0)?;
        let mut tables = [
            p.cmpt,
            p.qp,
            p.rdmarc,
            p.altc,
            p.auxc,
            p.srq,
            p.cq,
            p.eq,
            p.mpt,
            p.mtt,
            p.multicast,
        ];
        tables.sort_unstable_by_key(|table| table.base);
        let mut end = 0;
        for table in tables {
            assert_eq!(table.base, end);
            assert_eq!(table.base & (table.bytes() - 1), 0);
            end += table.bytes();
        }
        assert_eq!(p.bytes, end);
        assert_eq!(p.cmpt_of(Queue::Cq).base, 0x8000_0000);
        Ok(())
    }

    #[test]
    fn memory_windows_are_switched_on_where_the_firmware_has_them() -> Result {
        for (features, byte) in [(0, 0), (1 << 16, 0x80)] {
            let mut caps = CAPS;
            caps.limits.features = features;
            assert_eq!(Setup::new(&caps, &Profile::new(&caps, 0)?).windows, byte);
        }
        Ok(())
    }

    #[test]
    fn impossible_tables_are_refused() {
        let error = |change: fn(&mut Limits)| {
            let mut caps = CAPS;
            change(&mut caps.limits);
            Profile::new(&caps, 0).err()
        };
        assert_eq!(error(|limits| limits.icm_size = 1 << 32), Some(ENOMEM));
        assert_eq!(error(|limits| limits.qp_entry_size = 0), Some(EINVAL));
        assert_eq!(error(|limits| limits.cq_entry_size = 96), Some(EINVAL));
    }
}
