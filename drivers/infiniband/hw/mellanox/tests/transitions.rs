// SPDX-License-Identifier: GPL-2.0

//! The part of a QP's transitions that both families share.

use crate::{
    layout::{bytes_of, Layout},
    qp::{Context, Path, SavedAttr, Transition},
    testing::{spec, FAR},
};
use ib_core::verbs::{QpAttr, QpState, QpType, RemoteAccess};
use ib_wire::{AckTimeout, Mtu, PortNum, Psn, Qpn, Retries, RnrTimer};
use kernel::prelude::*;

/// Makes the changes in turn. Returns the options of the last, and its context as words.
fn last_move(changes: &[QpAttr]) -> (u32, [u32; 0x3e]) {
    let mut spec = spec(QpType::Rc, [(1, 1), (0, 0)]);
    spec.srq = Some(0x21);
    let fixed = Context::new(&spec, Qpn::from_low_bits(0x408));
    let (mut saved, mut mailbox) = (SavedAttr::new(PortNum::FIRST), [0; 0x100]);
    for change in changes {
        saved = saved.after(change);
        mailbox = bytes_of(&Transition::new(&fixed, &saved, change));
    }
    (u32::decode(&mailbox), Layout::decode_at(&mailbox, 8))
}

const GRANT_ALL: QpAttr = QpAttr {
    access: Some(RemoteAccess::ALL),
    ..QpAttr::to(QpState::Init)
};

#[kunit_tests(ironband_mellanox_moves)]
mod suite {
    use super::*;

    #[test]
    fn reads_and_atomics_are_allowed_only_with_room_to_answer_them() {
        let (options, words) = last_move(&[GRANT_ALL]);
        assert_eq!((options, words[0x90 / 4]), (0x0e, 0x4010));

        let connect = QpAttr {
            path_mtu: Some(Mtu::Bytes1024),
            dest_qpn: Qpn::new(0x12_3456),
            rq_psn: Psn::new(0xab_cdef),
            max_dest_rd_atomic: Some(3),
            min_rnr_timer: RnrTimer::new(12),
            ..QpAttr::to(QpState::Rtr)
        };
        let (options, words) = last_move(&[GRANT_ALL, connect]);
        assert_eq!(options, 0x24e);
        assert_eq!(
            words[..6],
            [0x2000_1800, 0, 0x6000_0000, 0, 0x408, 0x12_3456]
        );
        assert_eq!(words[0x90 / 4..][..2], [0x0040_e010, 0x0cab_cdef]);
        assert_eq!(words[0xac / 4], 0x0100_0021);
    }

    #[test]
    fn the_limits_of_a_requester() {
        let start = QpAttr {
            sq_psn: Psn::new(5),
            ack_timeout: AckTimeout::new(14),
            retry_cnt: Retries::new(6),
            max_rd_atomic: Some(16),
            ..QpAttr::to(QpState::Rts)
        };
        let (options, words) = last_move(&[GRANT_ALL, start]);
        assert_eq!(
            (options, words[0x70 / 4], words[0x78 / 4]),
            (0x5100, 0x0086_0000, 5)
        );
    }

    #[test]
    fn a_path() {
        let path = Path::new(Some(&FAR), AckTimeout::new(14), |_| 3);
        let words = <[u32; 5]>::decode(&bytes_of::<0x20>(&path));
        assert_eq!(
            words,
            [0, 0x0081_0007, 0x7002_0309, 0x3ab1_2345, 0xdddd_dddd]
        );
    }
}
