// SPDX-License-Identifier: MIT OR Apache-2.0

//! Automatic path migration.

use std::time::Duration;

use super::RECEIVED;
use crate::tests::rig::*;

const PATH_MIGRATED: u8 = 0x01;
const MIGRATION_FAILED: u8 = 0x07;
// In the mask of optional parameters.
const NEW_ALTERNATE_PATH: u32 = 1;
const NEW_STATE: u32 = 1 << 10;
/// In a mailbox.
const ALTERNATE_PATH: usize = 8 + 68;

fn set_state(rig: &mut Rig, qp: &mut Qp, state: u8, more: u32) {
    qp.mailbox.put32(0, NEW_STATE | more);
    qp.mailbox[8 + 2] = state;
    rig.command_with(RTS2RTS, qp.qpn, &qp.mailbox);
}

/// Gives each QP the alternate path from a port to a port, and tells it to rearm.
fn rearmed(card: &str, paths: [(u8, u8); 2]) -> Connected {
    let mut link = Connected::prepare(Subnet::new(card, 0).rig, RELIABLE).start();
    for (qp, (from, to)) in [&mut link.a, &mut link.b].into_iter().zip(paths) {
        qp.mailbox.put16(ALTERNATE_PATH + 6, lid(to));
        qp.mailbox[ALTERNATE_PATH + 8] = RELIABLE.timeout << 3;
        qp.mailbox[ALTERNATE_PATH + 32] = (from - 1) << 6;
        set_state(&mut link.rig, qp, REARM, NEW_ALTERNATE_PATH);
    }
    link
}

/// Each QP's state of migration, and its port.
fn states(link: &mut Connected) -> [(u8, u8); 2] {
    [link.a.qpn, link.b.qpn].map(|qpn| {
        let context = link.rig.context_of(qpn);
        (context[2] & MIGRATED, (context[56] >> 6) + 1)
    })
}

#[track_caller]
fn exchange(link: &mut Connected) {
    link.receive(5);
    link.send(b"hello");
    link.rig.pass(Duration::from_secs(1));
    assert!(matches!(link.at_b()[..], [(_, Ok(RECEIVED))]));
    assert!(matches!(link.at_a()[..], [(_, Ok(SEND))]));
}

#[test]
fn traffic_arms_both_ends_and_a_command_moves_them() {
    let mut link = rearmed("cx3", [(2, 1), (1, 2)]);
    assert_eq!(states(&mut link), [(REARM, 1), (REARM, 2)]);
    exchange(&mut link);
    assert_eq!(states(&mut link), [(ARMED, 1), (ARMED, 2)]);

    set_state(&mut link.rig, &mut link.a, MIGRATED, 0);
    assert_eq!(link.events(), [(PATH_MIGRATED, link.a.qpn)]);
    exchange(&mut link);
    assert_eq!(link.events(), [(PATH_MIGRATED, link.b.qpn)]);
    assert_eq!(states(&mut link), [(MIGRATED, 2), (MIGRATED, 1)]);
    link.rig.assert_no_rule_broken();
}

#[test]
fn an_armed_qp_that_runs_out_of_retries_migrates_and_loses_nothing() {
    let mut link = rearmed("cx3", [(1, 1), (1, 1)]);
    exchange(&mut link);
    link.rig.fabric.plug("a", 2, false).unwrap();
    link.rig.settle();
    link.rig.events();
    exchange(&mut link);
    let qpns = [link.a.qpn, link.b.qpn];
    assert_eq!(link.events(), qpns.map(|qpn| (PATH_MIGRATED, qpn)));
    assert_eq!(states(&mut link), [(MIGRATED, 1); 2]);
}

#[test]
fn a_request_by_another_path_than_the_alternate_one_is_refused() {
    let mut link = rearmed("cx3", [(2, 1), (2, 2)]);
    exchange(&mut link);
    set_state(&mut link.rig, &mut link.a, MIGRATED, 0);
    link.events();
    link.receive(5);
    link.send(b"hello");
    assert_eq!(link.events(), [(MIGRATION_FAILED, link.b.qpn)]);
    assert_eq!(link.at_b(), []);
    assert_eq!(states(&mut link)[1], (ARMED, 2));
}

#[test]
fn connectx_2_is_never_armed() {
    let mut link = rearmed("cx2", [(2, 1), (1, 2)]);
    exchange(&mut link);
    assert_eq!(states(&mut link), [(REARM, 1), (REARM, 2)]);
}
