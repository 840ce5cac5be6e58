// SPDX-License-Identifier: MIT OR Apache-2.0

//! The common header, and the global route header.

use crate::mad_with;
use ib_wire::{
    mad::{unsupported_response, Class, Header, Method},
    Gid, Grh,
};

#[test]
fn header_fields_lie_at_their_offsets() {
    let mut header = Header::new(Class::PERFORMANCE, 3, Method::SET, 0x1234);
    header.status.set(0x0506);
    header.tid.set(0x1112_1314_1516_1718);
    header.modifier.set(0x2122_2324);
    let expected = mad_with(&[
        (0, &[1, 4, 3, 2, 5, 6]),
        (8, &[0x11, 0x12, 0x13, 0x14, 0x15, 0x16, 0x17, 0x18]),
        (16, &[0x12, 0x34, 0, 0, 0x21, 0x22, 0x23, 0x24]),
    ]);
    assert_eq!(header.to_mad(), expected);
}

#[test]
fn classes_with_rmpp_have_longer_headers() {
    for class in 0..=u8::MAX {
        let offset = match class {
            0x03 => 56,
            0x06 | 0x10 | 0x12 => 64,
            0x30..=0x4f => 40,
            _ => 24,
        };
        assert_eq!(Class(class).data_offset(), offset);
        assert_eq!(Class(class).has_rmpp(), offset > 24);
    }
}

#[test]
fn some_responses_lack_the_response_bit() {
    let is_response = |class: u8, method: u8, modifier: u8| {
        Header::of(&mad_with(&[(0, &[1, class, 1, method]), (23, &[modifier])])).is_response()
    };
    assert!(is_response(3, 0x92, 0));
    assert!(is_response(1, 0x07, 0));
    assert!(is_response(5, 0x03, 1));
    assert!(!is_response(5, 0x03, 0));
    assert!(!is_response(4, 0x03, 1));
    assert!(!is_response(1, 0x05, 0));
}

#[test]
fn unknown_versions_and_stray_cm_methods_are_malformed() {
    let is_well_formed = |start: [u8; 4], attribute: u8| {
        Header::of(&mad_with(&[(0, &start), (17, &[attribute])])).is_well_formed()
    };
    assert!(is_well_formed([1, 4, 1, 1], 0x12));
    assert!(!is_well_formed([0x80, 4, 1, 1], 0x12));
    assert!(is_well_formed([1, 7, 2, 3], 0x10));
    assert!(is_well_formed([1, 7, 2, 1], 0x01));
    assert!(!is_well_formed([1, 7, 2, 1], 0x10));
}

#[test]
fn only_gets_and_sets_are_refused() {
    let mad = |start: &[u8]| mad_with(&[(0, start), (100, b"echo")]);
    assert_eq!(
        unsupported_response(&mad(&[1, 4, 1, 2])),
        Some(mad(&[1, 4, 1, 0x81, 0, 0x0c]))
    );
    assert_eq!(
        unsupported_response(&mad(&[1, 0x81, 1, 1])),
        Some(mad(&[1, 0x81, 1, 0x81, 0x80, 0x0c]))
    );
    for method in [0x03, 0x05, 0x07, 0x12, 0x81] {
        assert_eq!(unsupported_response(&mad(&[1, 3, 2, method])), None);
    }
}

#[test]
fn route_header_fields_lie_at_their_offsets() {
    let bytes = mad_with(&[
        (0, &[0x6a, 0xb1, 0x23, 0x45]),
        (8, &[1; 16]),
        (24, &[2; 16]),
    ]);
    let grh = Grh::of(bytes.first_chunk().unwrap());
    assert_eq!(grh.traffic_class(), 0xab);
    assert_eq!(grh.flow_label().get(), 0x12345);
    assert_eq!((grh.sgid(), grh.dgid()), (Gid([1; 16]), Gid([2; 16])));
}
