// SPDX-License-Identifier: MIT OR Apache-2.0

//! Directed routes, and PortInfo.

use crate::{any_mad, mad_with};
use ib_wire::{
    mad::Mad,
    smp::{BadRoute, NextHop, Smp},
    Lid, PortNum,
};
use proptest::prelude::*;

const STATUS: usize = 4;
const POINTER: usize = 6;
const COUNT: usize = 7;
const ROUTE_SLID: usize = 32;
const ROUTE_DLID: usize = 34;
const INITIAL_PATH: usize = 128;
const RETURN_PATH: usize = 192;

fn request(path: &[u8]) -> Mad {
    mad_with(&[
        (0, &[1, 0x81, 1, 1]),
        (COUNT, &[path.len() as u8]),
        (ROUTE_SLID, &[0xff; 4]),
        (INITIAL_PATH + 1, path),
    ])
}

fn handle_dr_send(mad: &mut Mad, port: u8) -> Result<NextHop, BadRoute> {
    Smp::of_mut(mad).handle_dr_send(PortNum::new(port).unwrap())
}

fn handle_dr_recv(mad: &mut Mad, port: u8) -> Result<(), BadRoute> {
    Smp::of_mut(mad).handle_dr_recv(PortNum::new(port).unwrap())
}

#[test]
fn an_empty_route_stays_local_both_ways() {
    let mut mad = request(&[]);
    assert_eq!(handle_dr_send(&mut mad, 1), Ok(NextHop::Local));
    assert_eq!(mad[POINTER], 1);
    mad[STATUS] = 0x80;
    assert_eq!(handle_dr_send(&mut mad, 1), Ok(NextHop::Local));
    assert_eq!(mad[POINTER], 0);
}

#[test]
fn a_route_must_start_at_the_sending_port() {
    assert_eq!(handle_dr_send(&mut request(&[2, 5]), 1), Err(BadRoute));
    let mut response = request(&[1]);
    (response[STATUS], response[POINTER]) = (0x80, 2);
    response[RETURN_PATH + 1] = 2;
    assert_eq!(handle_dr_send(&mut response, 1), Err(BadRoute));
    assert_eq!(handle_dr_send(&mut response, 2), Ok(NextHop::Wire));
}

#[test]
fn an_adapter_forwards_nothing() {
    for (status, pointer) in [
        (0, 0),
        (0, 1),
        (0, 2),
        (0, 5),
        (0x80, 2),
        (0x80, 3),
        (0x80, 4),
    ] {
        let mut mad = request(&[1, 1, 1]);
        (mad[STATUS], mad[POINTER]) = (status, pointer);
        assert_eq!(
            handle_dr_recv(&mut mad, 1),
            Err(BadRoute),
            "{status} {pointer}"
        );
    }
    for (status, far_end) in [(0, ROUTE_DLID), (0x80, ROUTE_SLID)] {
        let mut goes_on_by_lid = request(&[1]);
        (goes_on_by_lid[STATUS], goes_on_by_lid[POINTER]) = (status, 1);
        goes_on_by_lid[far_end] = 0;
        assert_eq!(handle_dr_recv(&mut goes_on_by_lid, 1), Err(BadRoute));
    }
}

#[test]
fn a_part_that_is_routed_by_lid_leaves_the_route_alone() {
    let mut mad = request(&[7, 3]);
    mad[ROUTE_SLID..][..2].copy_from_slice(&[0, 5]);
    let before = mad;
    assert_eq!(handle_dr_send(&mut mad, 1), Ok(NextHop::Wire));
    assert_eq!(mad, before);
    mad[STATUS] = 0x80;
    assert_eq!(handle_dr_recv(&mut mad, 1), Ok(()));
}

#[test]
fn sixty_four_hops_are_too_many() {
    let mut mad = request(&[1; 63]);
    mad[COUNT] = 64;
    assert_eq!(handle_dr_send(&mut mad, 1), Err(BadRoute));
    mad[POINTER] = 64;
    assert_eq!(handle_dr_recv(&mut mad, 1), Err(BadRoute));
}

#[test]
fn port_info_fields_lie_at_their_offsets() {
    let mad = mad_with(&[
        (
            64 + 8,
            &[0xfe, 0x80, 0, 0, 0, 0, 0, 9, 0x12, 0x34, 0x56, 0x78],
        ),
        (64 + 34, &[0xc3, 0xff, 0x45]),
        (64 + 51, &[0x92]),
    ]);
    let info = Smp::of(&mad).port_info();
    assert_eq!(info.gid_prefix(), 0xfe80_0000_0000_0009);
    assert_eq!(info.lids(), (Lid(0x1234), 3));
    assert_eq!(
        (info.master_sm().0, info.master_sm().1.get()),
        (Lid(0x5678), 5)
    );
    assert!(info.client_reregister());
    let quiet = mad_with(&[(64 + 51, &[0x7f])]);
    assert!(!Smp::of(&quiet).port_info().client_reregister());
}

proptest! {
    /// Each hop is the port that the request leaves by, and the one that it arrives at.
    #[test]
    fn a_response_retraces_any_route(
        hops in prop::collection::vec((1..=254u8, 1..=254u8), 1..=63),
    ) {
        let (exits, entries): (Vec<u8>, Vec<u8>) = hops.into_iter().unzip();
        let last = exits.len() - 1;
        let mut mad = request(&exits);
        prop_assert_eq!(handle_dr_send(&mut mad, exits[0]), Ok(NextHop::Wire));
        for &entry in &entries[..last] {
            mad[RETURN_PATH + usize::from(mad[POINTER])] = entry;
            mad[POINTER] += 1;
        }
        prop_assert_eq!(handle_dr_recv(&mut mad, entries[last]), Ok(()));
        prop_assert_eq!(&mad[RETURN_PATH + 1..][..=last], &entries[..]);

        mad[STATUS] = 0x80;
        prop_assert_eq!(handle_dr_send(&mut mad, entries[last]), Ok(NextHop::Wire));
        mad[POINTER] -= last as u8;
        prop_assert_eq!(handle_dr_recv(&mut mad, exits[0]), Ok(()));
        prop_assert_eq!(mad[POINTER], 0);
    }

    #[test]
    fn whatever_is_accepted_has_reached_its_end(
        mut mad in any_mad(),
        count in 0..70u8,
        pointer in prop_oneof![0..3u8, any::<u8>()],
        counts_from_end: bool,
        is_directed: bool,
    ) {
        mad[COUNT] = count;
        mad[POINTER] = if counts_from_end { pointer.wrapping_add(count) } else { pointer };
        if is_directed {
            mad[ROUTE_SLID..][..4].fill(0xff);
        }
        let end = if mad[STATUS] & 0x80 == 0 { count + 1 } else { 0 };
        let (mut arrived, mut departed) = (mad, mad);
        if handle_dr_recv(&mut arrived, 1).is_ok() {
            prop_assert!(count < 64 && arrived[POINTER] == end);
        } else {
            prop_assert_eq!(arrived, mad);
        }
        if handle_dr_send(&mut departed, 1) == Ok(NextHop::Local) {
            prop_assert!(count < 64 && departed[POINTER] == end);
        }
    }
}
