// SPDX-License-Identifier: MIT OR Apache-2.0

//! Path and multicast records.

use crate::{any_mad, mad_with};
use ib_wire::{mad::Mad, sa::*, *};
use proptest::prelude::*;

const ATTRIBUTE: usize = 17;
const COMPONENTS: usize = 48;
const RECORD: usize = 56;

const MGID: Gid = Gid([0xff; 16]);
const OWN: Gid = Gid([1; 16]);
const PEER: Gid = Gid([2; 16]);

fn params() -> GroupParams {
    GroupParams {
        qkey: Qkey(0xb1b),
        mtu: Mtu::Bytes2048,
        rate: Rate::from_code(3).unwrap(),
        sl: ServiceLevel::from_low_bits(5),
        traffic_class: 0x77,
        flow_label: FlowLabel::from_low_bits(0xabcde),
        hop_limit: 9,
    }
}

fn join(params: Option<GroupParams>) -> JoinRequest {
    JoinRequest {
        any_mtu_rate_hops: false,
        mgid: MGID,
        pkey: Pkey(0x8001),
        kind: JoinKind::SendOnlyFull,
        params,
    }
}

fn path_answer() -> Mad {
    mad_with(&[
        (0, &[1, 3, 2, 0x81]),
        (ATTRIBUTE, &[0x35]),
        (RECORD + 8, &PEER.0),
        (RECORD + 24, &OWN.0),
        (RECORD + 40, &[0, 7, 0, 3, 0x8a, 0xbc, 0xde, 2, 0x77, 0x80]),
        (RECORD + 50, &[0x80, 1, 0xff, 0xf5, 0x84, 0x83, 0x92]),
    ])
}

#[test]
fn a_path_request_names_its_components() {
    let request = PathRequest {
        sgid: OWN,
        dgid: PEER,
        pkey: Pkey(0x8001),
        qos: ib_wire::sa::Qos::TrafficClass(0x77),
        service_id: None,
    };
    let expected = mad_with(&[
        (0, &[1, 3, 2, 1]),
        (ATTRIBUTE, &[0x35]),
        (COMPONENTS, &0x340cu64.to_be_bytes()),
        (RECORD + 8, &PEER.0),
        (RECORD + 24, &OWN.0),
        (RECORD + 48, &[0x77, 1, 0x80, 1]),
    ]);
    assert_eq!(request.to_mad(), expected);
}

#[test]
fn path_fields_lie_at_their_offsets() {
    let expected = IbPathRecord {
        dgid: PEER,
        sgid: OWN,
        dlid: Lid(7),
        slid: Lid(3),
        flow_label: FlowLabel::from_low_bits(0xabcde),
        hop_limit: 2,
        traffic_class: 0x77,
        reversible: true,
        pkey: Pkey(0x8001),
        sl: ServiceLevel::from_low_bits(5),
        mtu: Mtu::Bytes2048,
        rate: Rate::from_code(3).unwrap(),
        packet_lifetime: 0x12,
    };
    assert_eq!(IbPathRecord::from_response(&path_answer()), Ok(expected));
}

#[test]
fn an_answer_without_a_usable_path_says_why() {
    for (offset, byte, why) in [
        (4, 0x03, SaError::NoRecord),
        (4, 0x01, SaError::Busy),
        (5, 0x01, SaError::Busy),
        (5, 0x0c, SaError::Busy),
        (4, 0x02, SaError::Rejected),
        (ATTRIBUTE, 0x38, SaError::Malformed),
        (RECORD + 41, 0, SaError::Malformed),
        (RECORD + 54, 0x86, SaError::Malformed),
    ] {
        let mut answer = path_answer();
        answer[offset] = byte;
        assert_eq!(IbPathRecord::from_response(&answer), Err(why));
    }
}

#[test]
fn joins_and_leaves_name_their_components() {
    let expected = |method: u8, components: u64, middle: &[u8]| {
        mad_with(&[
            (0, &[1, 3, 2, method]),
            (ATTRIBUTE, &[0x38]),
            (COMPONENTS, &components.to_be_bytes()),
            (RECORD, &MGID.0),
            (RECORD + 16, &OWN.0),
            (RECORD + 32, middle),
            (RECORD + 48, &[8]),
        ])
    };
    let pkey_alone = [0, 0, 0, 0, 0, 0, 0, 0, 0x80, 1];
    assert_eq!(join(None).to_mad(OWN), expected(2, 0x10083, &pkey_alone));
    let everything = [
        0, 0, 0x0b, 0x1b, 0, 0, 0x84, 0x77, 0x80, 1, 0x83, 0, 0x5a, 0xbc, 0xde, 9,
    ];
    assert_eq!(
        join(Some(params())).to_mad(OWN),
        expected(2, 0x173f7, &everything)
    );
    assert_eq!(
        JoinKind::SendOnlyFull.leave(MGID, OWN),
        expected(0x15, 0x10003, &[])
    );
}

#[test]
fn a_join_accepts_only_the_group_that_it_describes() {
    let mut answer = join(Some(params())).to_mad(OWN);
    let read = |answer: &Mad, mgid| McMemberRecord::from_response(answer, mgid);
    assert_eq!(read(&answer, MGID), Err(SaError::Malformed), "no LID");
    answer[RECORD + 36] = 0xc0;
    answer[RECORD + 48] |= 0x20;
    assert_eq!(read(&answer, PEER), Err(SaError::Malformed));

    let record = read(&answer, MGID).unwrap();
    assert_eq!((record.mlid, record.scope), (Lid(0xc000), 2));
    assert_eq!((record.port_gid, record.params), (OWN, params()));
    assert_eq!(record.join_state, JoinKind::SendOnlyFull.into());
    assert!(join(None).accepts(&record) && join(Some(params())).accepts(&record));
    let mtu = Mtu::Bytes4096;
    assert!(!join(Some(GroupParams { mtu, ..params() })).accepts(&record));
    let pkey = Pkey(0x8002);
    assert!(!JoinRequest { pkey, ..join(None) }.accepts(&record));
}

proptest! {
    #[test]
    fn whatever_is_read_can_be_sent_to(mut mad in any_mad(), mtu in 0..8u8) {
        mad[4..6].fill(0);
        mad[16..18].copy_from_slice(&[0, 0x35]);
        mad[RECORD + 54] = mtu;
        if let Ok(path) = IbPathRecord::from_response(&mad) {
            prop_assert!(path.dlid != Lid(0) && path.dlid != Lid::PERMISSIVE);
        }
        mad[ATTRIBUTE] = 0x38;
        mad[RECORD + 38] = mtu;
        if let Ok(group) = McMemberRecord::from_response(&mad, McMemberRecord::mgid_in(&mad)) {
            prop_assert!(group.mlid.is_multicast());
        }
    }
}
