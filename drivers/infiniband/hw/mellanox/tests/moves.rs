// SPDX-License-Identifier: GPL-2.0

//! The part of a QP's transitions that both families share.

use crate::{
    layout::{bytes_of, Layout},
    qp::{Context, Move, Path, Standing},
    testing::{spec, FAR},
};
use ib_core::verbs::{QpChange, QpKind, QpState, RemoteAccess};
use ib_wire::{AckTimeout, Mtu, PortNum, Psn, Qpn, Retries, RnrTimer};
use kernel::prelude::*;

/// Makes the changes in turn. Returns the options of the last, and its context as words.
fn last_move(changes: &[QpChange]) -> (u32, [u32; 0x3e]) {
    let mut spec = spec(QpKind::Reliable, [(1, 1), (0, 0)]);
    spec.srq = Some(0x21);
    let fixed = Context::new(&spec, Qpn::from_low_bits(0x408));
    let (mut standing, mut mailbox) = (Standing::new(PortNum::FIRST), [0; 0x100]);
    for change in changes {
        standing = standing.after(change);
        mailbox = bytes_of(&Move::new(&fixed, &standing, change));
    }
    (u32::decode(&mailbox), Layout::decode_at(&mailbox, 8))
}

const GRANT_ALL: QpChange = QpChange {
    access: Some(RemoteAccess::ALL),
    ..QpChange::to(QpState::Init)
};

#[kunit_tests(ironband_mellanox_moves)]
mod suite {
    use super::*;

    #[test]
    fn reads_and_atomics_are_allowed_only_with_room_to_answer_them() {
        let (options, words) = last_move(&[GRANT_ALL]);
        assert_eq!((options, words[0x90 / 4]), (0x0e, 0x4010));

        let connect = QpChange {
            mtu: Some(Mtu::Bytes1024),
            remote_qpn: Qpn::new(0x12_3456),
            recv_psn: Psn::new(0xab_cdef),
            max_peer_reads: Some(3),
            rnr_timer: RnrTimer::new(12),
            ..QpChange::to(QpState::ReadyToReceive)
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
        let start = QpChange {
            send_psn: Psn::new(5),
            ack_timeout: AckTimeout::new(14),
            retries: Retries::new(6),
            max_reads: Some(16),
            ..QpChange::to(QpState::ReadyToSend)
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
