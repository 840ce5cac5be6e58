// SPDX-License-Identifier: MIT OR Apache-2.0

//! Sends that invalidate a key of their receiver.

use super::*;
use crate::tests::rig::*;

fn registered(change: fn(&mut [u8; 64])) -> (Connected, FastRegister) {
    let mut link = Connected::registering("cx3", RELIABLE, change);
    let (register, _) = link.rig.fast_register(0x5a);
    assert_eq!(link.run_at_b(&register.wqe()), Ok(FAST_REGISTER));
    (link, register)
}

#[test]
fn the_receiver_gets_the_data_and_the_key_which_is_then_free() {
    for length in [1, MTU, 3 * MTU + 1] {
        let (mut link, register) = registered(|_| ());
        let (buffer, gather) = (link.receive(length), link.rig.gathered(&pattern(length)));
        let send = send_with_invalidate(register.key, &[&gather]);
        assert_eq!(link.run_at_a(&send), Ok(SEND_WITH_INVALIDATE));

        let entries = link.rig.poll(&mut link.b.cq);
        assert_eq!(outcomes(&entries), [(0, Ok(RECEIVED_WITH_INVALIDATE))]);
        let entry = entries[0];
        assert_eq!(
            [entry.be32(4), entry.be32(20)],
            [register.key, length as u32]
        );
        assert_eq!(link.rig.peek_bytes(buffer, length), pattern(length));
        assert_eq!(link.write_to(register.window(), b"x"), Err(ACCESS_DENIED));
        link.rig.assert_no_rule_broken();
    }
}

#[test]
fn the_key_stays_valid_until_there_is_a_receive_request() {
    let (mut link, register) = registered(|_| ());
    link.post_all(&[send_with_invalidate(register.key, &[])]);
    link.rig.pass(3 * RNR_DELAY);
    assert_eq!(link.rig.stats().remote_invalidations, 0);
    link.receive(8);
    link.rig.pass(RNR_DELAY);
    assert_eq!(link.at_b(), [(0, Ok(RECEIVED_WITH_INVALIDATE))]);
}

#[test]
fn under_loss_each_key_is_invalidated_once_and_after_the_write_before_it() {
    const ROUNDS: u8 = 40;
    let mut link = Connected::with_fast_region();
    link.lose(15);
    let mut next = link.rig.fast_register(0);
    assert_eq!(link.run_at_b(&next.0.wqe()), Ok(FAST_REGISTER));
    for round in 0..ROUNDS {
        let ((register, pages), data) = (next, pattern(600 + usize::from(round)));
        let (buffer, gather) = (link.receive(data.len()), link.rig.gathered(&data));
        link.post_all(&[
            request(WRITE, &[&register.window().segment(), &gather]),
            send_with_invalidate(register.key, &[&gather]),
        ]);
        let wait_for = |link: &mut Connected, count, poll: fn(&mut Connected) -> Vec<_>| {
            let mut ended = poll(link);
            for _ in 0..100 {
                if ended.len() < count {
                    link.rig.pass(ACK_TIMEOUT);
                    ended.extend(poll(link));
                }
            }
            Vec::from_iter(ended.into_iter().map(|(_, outcome)| outcome))
        };
        let received = wait_for(&mut link, 1, Connected::at_b);
        assert_eq!(received, [Ok(RECEIVED_WITH_INVALIDATE)]);
        // If the ACK was lost, the old key comes again after this.
        next = link.rig.fast_register(round + 1);
        assert_eq!(link.run_at_b(&next.0.wqe()), Ok(FAST_REGISTER));
        let sent = wait_for(&mut link, 2, Connected::at_a);
        assert_eq!(sent, [Ok(WRITE), Ok(SEND_WITH_INVALIDATE)]);
        for address in [buffer, pages[0] + IOVA % PAGE] {
            assert_eq!(link.rig.peek_bytes(address, data.len()), data);
        }
    }
    let stats = link.rig.stats();
    assert_eq!(stats.remote_invalidations, u64::from(ROUNDS));
    assert!(stats.resent_packets > u64::from(ROUNDS));
    link.rig.assert_no_rule_broken();
}

#[test]
fn a_key_that_cannot_be_invalidated_fails_both_ends() {
    let local_only = |entry: &mut [u8; 64]| entry[12] &= !1;
    for case in 0..4 {
        let (mut link, register) = registered(if case == 0 { local_only } else { |_| () });
        let mut foreign = region(FIRST_REGION);
        foreign.put32(12, 0x0300_0000 | (PD + 1));
        link.rig.command_with(SW2HW_MPT, FIRST_REGION, &foreign);
        let key = [
            register.key,
            FAST_KEY,
            FIRST_REGION << 8,
            SECOND_REGION << 8,
        ][case];
        link.receive(8);
        link.receive(8);
        let send = send_with_invalidate(key, &[]);
        assert_eq!(link.run_at_a(&send), Err(ACCESS_DENIED));
        assert_eq!(link.at_b(), [(0, Err(KEY_REFUSED)), (1, Err(FLUSHED))]);
        assert_eq!(link.states(), [ERROR; 2]);
        assert_eq!(link.rig.stats().remote_invalidations, 0);
        link.rig.assert_no_rule_broken();
    }
}
