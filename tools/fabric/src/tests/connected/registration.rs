// SPDX-License-Identifier: MIT OR Apache-2.0

//! Fast registration, and local invalidation.

use super::*;
use crate::tests::rig::*;

#[test]
fn a_registered_region_joins_its_pages_for_peers_and_for_its_owner() {
    for card in ["cx2", "cx3"] {
        let mut link = Connected::registering(card, RELIABLE, |_| ());
        let (register, pages) = link.rig.fast_register(7);
        assert_eq!(link.run_at_b(&register.wqe()), Ok(FAST_REGISTER));
        // The card has its own copy of the list by now.
        link.rig.poke(register.list, &[0; 8 * FAST_PAGES]);

        let data = pattern(register.length as usize);
        assert_eq!(link.write_to(register.window(), &data), Ok(WRITE));
        let found = pages.map(|page| link.rig.peek_bytes(page, PAGE as usize));
        assert_eq!(found.concat()[(IOVA % PAGE) as usize..], data);

        let buffer = link.receive(data.len());
        link.post(SEND, &[&segment(data.len(), register.key, IOVA)]);
        assert_eq!(link.rig.peek_bytes(buffer, data.len()), data);
        link.rig.assert_no_rule_broken();
    }
}

#[test]
fn a_region_may_have_pages_of_another_size() {
    let mut link = Connected::with_fast_region();
    let (register, pages) = link.rig.fast_register(0);
    let (page_shift, start, length) = (9, 510, 4);
    let register = FastRegister {
        page_shift,
        start,
        length,
        ..register
    };
    assert_eq!(link.run_at_b(&register.wqe()), Ok(FAST_REGISTER));
    assert_eq!(link.write_to(register.window(), b"abcd"), Ok(WRITE));
    let found = [pages[0] + 510, pages[1]].map(|at| link.rig.peek(at));
    assert_eq!(found, [*b"ab", *b"cd"]);
}

#[test]
fn a_peer_needs_the_new_key_the_right_and_the_bounds() {
    let mistakes: [fn(&mut FastRegister, &mut Window); 4] = [
        |_, window| window.key = FAST_KEY,
        |register, _| register.rights = MAY_READ,
        |_, window| window.address -= 1,
        |register, window| window.address += register.length - 3,
    ];
    for mistake in mistakes {
        let mut link = Connected::with_fast_region();
        let (mut register, _) = link.rig.fast_register(1);
        let mut window = register.window();
        mistake(&mut register, &mut window);
        assert_eq!(link.run_at_b(&register.wqe()), Ok(FAST_REGISTER));
        assert_eq!(link.write_to(window, b"four"), Err(ACCESS_DENIED));
        link.rig.assert_no_rule_broken();
    }
}

#[test]
fn an_invalidated_region_gives_no_access() {
    let mut link = Connected::with_fast_region();
    let (register, _) = link.rig.fast_register(1);
    assert_eq!(link.run_at_b(&register.wqe()), Ok(FAST_REGISTER));
    for _ in 0..2 {
        let invalidate = local_invalidate(register.key);
        assert_eq!(link.run_at_b(&invalidate), Ok(LOCAL_INVALIDATE));
    }
    assert_eq!(link.write_to(register.window(), b"x"), Err(ACCESS_DENIED));
    link.rig.assert_no_rule_broken();
}

#[test]
fn a_chain_uses_one_region_for_one_buffer_after_another() {
    for settings in [RELIABLE, UNRELIABLE] {
        let mut link = Connected::registering("cx3", settings, |_| ());
        let (mut chain, mut buffers) = (Vec::new(), Vec::new());
        for round in 1..=10 {
            let (register, pages) = link.rig.fast_register(round);
            link.rig.poke(pages[0] + IOVA % PAGE, &[round; 8]);
            let send = request(SEND, &[&segment(8, register.key, IOVA)]);
            chain.extend([register.wqe(), send, local_invalidate(register.key)]);
            buffers.push(link.receive(8));
        }
        link.post_all(&chain);
        let expected = [FAST_REGISTER, SEND, LOCAL_INVALIDATE].map(Ok).repeat(10);
        assert_eq!(link.at_a(), Vec::from_iter((0..).zip(expected)));
        for (round, buffer) in (1..).zip(buffers) {
            assert_eq!(link.rig.peek(buffer), [round; 8]);
        }
        let stats = link.rig.stats();
        assert_eq!(
            [stats.fast_registrations, stats.local_invalidations],
            [10; 2]
        );
        link.rig.assert_no_rule_broken();
    }
}

#[test]
fn an_invalidation_waits_for_a_send_that_needs_the_key_again() {
    let mut link = Connected::with_fast_region();
    let (register, _) = link.rig.fast_register(1);
    let send = request(SEND, &[&segment(8, register.key, IOVA)]);
    link.receive(8);
    link.lose(100);
    link.post_all(&[register.wqe(), send, local_invalidate(register.key)]);
    assert_eq!(link.at_a(), [(0, Ok(FAST_REGISTER))]);
    link.lose(0);
    link.rig.pass(ACK_TIMEOUT);
    assert_eq!(link.at_a(), [(1, Ok(SEND)), (2, Ok(LOCAL_INVALIDATE))]);
    link.rig.assert_no_rule_broken();
}

#[test]
fn a_flushed_request_changes_no_key() {
    let mut link = Connected::with_fast_region();
    let (register, _) = link.rig.fast_register(1);
    // The send finds no receive request.
    link.post_all(&[request(SEND, &[]), register.wqe()]);
    link.rig.command(TO_ERROR, link.a.qpn, 0);
    assert_eq!(link.at_a(), [(0, Err(FLUSHED)), (1, Err(FLUSHED))]);
    assert_eq!(link.run_at_a(&register.wqe()), Err(FLUSHED));
    assert_eq!(link.run_at_b(&register.wqe()), Ok(FAST_REGISTER));
}

#[test]
fn sync_tpt_leaves_a_registration_as_it_is() {
    let mut link = Connected::with_fast_region();
    let (register, _) = link.rig.fast_register(1);
    assert_eq!(link.run_at_b(&register.wqe()), Ok(FAST_REGISTER));
    link.rig.command(SYNC_TPT, 0, 0);
    assert_eq!(link.write_to(register.window(), b"x"), Ok(WRITE));
}

#[test]
fn a_program_that_invalidates_in_vain_breaks_no_rule() {
    // The second does not allow it.
    for key in [FIRST_REGION << 8, KEY] {
        let mut link = Connected::new(RELIABLE);
        assert_eq!(link.run_at_a(&local_invalidate(key)), Err(KEY_REFUSED));
        assert_eq!(link.states(), [ERROR, READY]);
        assert_eq!(link.rig.query::<48>(DIAG_RPRT, 0).be32(0x2c), 1);
        link.rig.assert_no_rule_broken();
    }
}
