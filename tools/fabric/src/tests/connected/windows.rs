// SPDX-License-Identifier: MIT OR Apache-2.0

//! Memory windows of both types.

use super::*;
use crate::tests::rig::*;

const WINDOW: u32 = 0x188;
const REGION_BOUND: u8 = 0x21;

/// A region of 64 bytes that allows windows and no remote access, a window, and a request that
/// binds it to the middle 32.
fn prepare(is_type_2: bool, change: fn(&mut [u8; 64])) -> (Connected, Bind) {
    let mut link = Connected::new(RELIABLE);
    let (address, mut entry) = (link.rig.allocate(64), region(FIRST_REGION));
    entry[2] |= 0x80;
    entry[12] = 0x03;
    entry.put64(16, address);
    entry.put64(24, 64);
    change(&mut entry);
    link.rig.command_with(SW2HW_MPT, FIRST_REGION, &entry);
    link.rig
        .command_with(SW2HW_MPT, WINDOW, &window_entry(WINDOW, is_type_2));
    let bind = Bind {
        is_type_2,
        is_zero_based: false,
        rkey: (WINDOW << 8) + 1,
        lkey: FIRST_REGION << 8,
        rights: MAY_ALL,
        address: address + 16,
        length: 32,
    };
    (link, bind)
}

fn bound(is_type_2: bool) -> (Connected, Bind) {
    let (mut link, bind) = prepare(is_type_2, |_| ());
    assert_eq!(link.run_at_b(&bind.wqe()), Ok(BIND));
    (link, bind)
}

#[test]
fn a_window_opens_its_part_of_a_region_to_writes_reads_and_atomic_operations() {
    for (is_type_2, is_zero_based) in [(false, false), (true, false), (true, true)] {
        let (mut link, bind) = prepare(is_type_2, |_| ());
        let bind = Bind {
            is_zero_based,
            ..bind
        };
        assert_eq!(link.run_at_b(&bind.wqe()), Ok(BIND));
        link.rig.command(SYNC_TPT, 0, 0);
        assert_eq!(link.write_to(bind.window(), &[1; 32]), Ok(WRITE));

        let (copy, entry) = link.rig.room(32);
        let last = bind.window().at(24).segment();
        let add = request(FETCH_AND_ADD, &[&last, &operands(1, 0), &entry]);
        assert_eq!(link.run_at_a(&add), Ok(FETCH_AND_ADD));
        let read = request(READ, &[&bind.window().segment(), &entry]);
        assert_eq!(link.run_at_a(&read), Ok(READ));
        let mut expected = [1; 32];
        expected[24] = 2;
        assert_eq!(
            [copy, bind.address].map(|at| link.rig.peek(at)),
            [expected; 2]
        );
        link.rig.assert_no_rule_broken();
    }
}

#[test]
fn a_peer_needs_the_key_the_right_and_the_bounds_of_the_window() {
    let mistakes: [fn(&mut Bind, &mut Window); 6] = [
        |_, window| window.key -= 1,
        |bind, window| window.key = bind.lkey,
        |bind, _| bind.rights = MAY_READ | MAY_UPDATE,
        |_, window| window.address -= 1,
        |_, window| window.address += 29,
        |_, window| window.address = u64::MAX - 1,
    ];
    for is_type_2 in [false, true] {
        for mistake in mistakes {
            let (mut link, mut bind) = prepare(is_type_2, |_| ());
            let mut window = bind.window();
            mistake(&mut bind, &mut window);
            assert_eq!(link.run_at_b(&bind.wqe()), Ok(BIND));
            assert_eq!(link.write_to(window, b"four"), Err(ACCESS_DENIED));
            assert_eq!(link.rig.peek(bind.address - 16), [0; 64]);
            link.rig.assert_no_rule_broken();
        }
    }
}

#[test]
fn only_type_2_is_tied_to_the_qp_that_bound_it() {
    for (is_type_2, outcome) in [(false, Ok(WRITE)), (true, Err(ACCESS_DENIED))] {
        let (mut link, bind) = prepare(is_type_2, |_| ());
        assert_eq!(link.run_at_a(&bind.wqe()), Ok(BIND));
        assert_eq!(link.write_to(bind.window(), b"x"), outcome);
    }
}

#[test]
fn a_bind_that_the_specification_forbids_fails_and_breaks_no_rule() {
    type Mistake = (bool, fn(&mut [u8; 64]), fn(&mut Bind));
    let mistakes: [Mistake; 13] = [
        (false, |region| region[2] &= !0x80, |_| ()),
        (false, |region| region[2] &= !0x08, |_| ()),
        (false, |region| region[15] += 1, |_| ()),
        (false, |_| (), |bind| bind.lkey += 1),
        (false, |_| (), |bind| bind.rkey = bind.lkey),
        (false, |_| (), |bind| bind.rkey |= 1 << 31),
        (false, |_| (), |bind| bind.address -= 17),
        (false, |_| (), |bind| bind.length = 49),
        (false, |_| (), |bind| bind.length = u64::MAX),
        (false, |_| (), |bind| bind.is_zero_based = true),
        (false, |_| (), |bind| bind.is_type_2 = true),
        (true, |_| (), |bind| bind.is_type_2 = false),
        (true, |_| (), |bind| bind.length = 0),
    ];
    for (case, (is_type_2, of_region, of_bind)) in mistakes.into_iter().enumerate() {
        let (mut link, mut bind) = prepare(is_type_2, of_region);
        of_bind(&mut bind);
        assert_eq!(link.run_at_b(&bind.wqe()), Err(KEY_REFUSED), "case {case}");
        assert_eq!(link.states(), [READY, ERROR]);
        link.rig.command(HW2SW_MPT, FIRST_REGION, 0);
        link.rig.assert_no_rule_broken();
    }
}

#[test]
fn a_window_of_another_pd_cannot_be_bound() {
    let (mut link, bind) = prepare(false, |_| ());
    let mut entry = window_entry(WINDOW + 1, false);
    entry.put32(12, PD + 1);
    link.rig.command_with(SW2HW_MPT, WINDOW + 1, &entry);
    let rkey = (WINDOW + 1) << 8;
    assert_eq!(
        link.run_at_b(&Bind { rkey, ..bind }.wqe()),
        Err(KEY_REFUSED)
    );
}

#[test]
fn type_1_is_moved_by_a_bind_and_closed_by_one_of_no_length() {
    let (mut link, first) = bound(false);
    let (rkey, address) = (first.rkey + 1, first.address - 16);
    let second = Bind {
        rkey,
        address,
        ..first
    };
    assert_eq!(link.run_at_b(&second.wqe()), Ok(BIND));
    assert_eq!(link.write_to(second.window(), b"x"), Ok(WRITE));
    assert_eq!(
        link.run_at_b(
            &Bind {
                length: 0,
                ..second
            }
            .wqe()
        ),
        Ok(BIND)
    );
    assert_eq!(link.write_to(second.window(), b"x"), Err(ACCESS_DENIED));
    link.rig.command(HW2SW_MPT, FIRST_REGION, 0);
}

#[test]
fn type_1_cannot_be_invalidated() {
    let (mut link, bind) = bound(false);
    assert_eq!(
        link.run_at_b(&local_invalidate(bind.rkey)),
        Err(KEY_REFUSED)
    );
    let (mut link, bind) = bound(false);
    link.receive(8);
    let send = send_with_invalidate(bind.rkey, &[]);
    assert_eq!(link.run_at_a(&send), Err(ACCESS_DENIED));
}

#[test]
fn type_2_has_to_be_invalidated_before_it_is_bound_again() {
    let (mut link, mut bind) = bound(true);
    // Any QP of the PD may do that.
    assert_eq!(
        link.run_at_a(&local_invalidate(bind.rkey)),
        Ok(LOCAL_INVALIDATE)
    );
    bind.rkey += 1;
    assert_eq!(link.run_at_b(&bind.wqe()), Ok(BIND));

    link.receive(8);
    let send = send_with_invalidate(bind.rkey, &[]);
    assert_eq!(link.run_at_a(&send), Ok(SEND_WITH_INVALIDATE));
    assert_eq!(link.at_b(), [(0, Ok(RECEIVED_WITH_INVALIDATE))]);
    assert_eq!(link.run_at_b(&bind.wqe()), Ok(BIND));
    assert_eq!(link.run_at_b(&bind.wqe()), Err(KEY_REFUSED));
    assert_eq!(link.rig.stats().window_binds, 3);
}

#[test]
fn an_invalidated_or_destroyed_window_gives_no_access() {
    let (mut link, bind) = bound(true);
    assert_eq!(
        link.run_at_b(&local_invalidate(bind.rkey)),
        Ok(LOCAL_INVALIDATE)
    );
    assert_eq!(link.write_to(bind.window(), b"x"), Err(ACCESS_DENIED));
    let (mut link, bind) = bound(true);
    link.rig.command(HW2SW_MPT, WINDOW, 0);
    assert_eq!(link.write_to(bind.window(), b"x"), Err(ACCESS_DENIED));
}

#[test]
fn the_peer_of_another_qp_cannot_invalidate_type_2() {
    let (mut link, bind) = prepare(true, |_| ());
    assert_eq!(link.run_at_a(&bind.wqe()), Ok(BIND));
    link.receive(8);
    let send = send_with_invalidate(bind.rkey, &[]);
    assert_eq!(link.run_at_a(&send), Err(ACCESS_DENIED));
}

#[test]
fn a_region_stays_for_as_long_as_a_window_is_bound_to_it() {
    for is_type_2 in [false, true] {
        let (mut link, bind) = bound(is_type_2);
        assert_eq!(
            link.rig.attempt(HW2SW_MPT, 1, FIRST_REGION, 0),
            REGION_BOUND
        );
        assert_eq!(link.write_to(bind.window(), b"x"), Ok(WRITE));
        assert_eq!(
            link.run_at_a(&local_invalidate(bind.lkey)),
            Err(KEY_REFUSED)
        );
        link.rig.command(TO_RESET, link.b.qpn, 0);
        assert_eq!(
            link.rig.attempt(HW2SW_MPT, 1, FIRST_REGION, 0),
            REGION_BOUND
        );
        link.rig.command(HW2SW_MPT, WINDOW, 0);
        link.rig.command(HW2SW_MPT, FIRST_REGION, 0);
        link.rig.assert_no_rule_broken();
    }
}

#[test]
fn the_key_of_a_window_is_no_local_key() {
    let (mut link, bind) = bound(false);
    let send = request(SEND, &[&segment(8, bind.rkey, bind.address)]);
    assert_eq!(link.run_at_b(&send), Err(BAD_LOCAL_KEY));
}
