// SPDX-License-Identifier: GPL-2.0

//! The table of destinations, with numbers for routes.

use super::peer;
use crate::transmit::destinations::*;
use kernel::{prelude::*, time::Delta};
use kernel_ext::net::SkBuff;

type Table = Destinations<ib_wire::Gid, u32, LIMIT, BYTES>;

const LIMIT: usize = 32;
const BYTES: usize = 1 << 18;
const START: Delta = Delta::ZERO;
const INSTANT: Delta = Delta::from_nanos(1);

#[derive(Debug, PartialEq, Eq)]
enum Outcome {
    Sent(u32),
    Held,
    Dropped,
}

/// Sends a packet of one byte, as the transmitter does.
fn send_byte(table: &mut Table, to: u64, byte: u8, now: Delta) -> Result<Outcome> {
    if let Some(&route) = table.route(peer(to)) {
        return Ok(Outcome::Sent(route));
    }
    Ok(
        match table.look_up(peer(to), SkBuff::from_bytes(&[byte])?, now) {
            Verdict::Send(&route, _) => Outcome::Sent(route),
            Verdict::Held => Outcome::Held,
            Verdict::Dropped => Outcome::Dropped,
        },
    )
}

fn send(table: &mut Table, to: u64, now: Delta) -> Result<Outcome> {
    send_byte(table, to, 0, now)
}

fn requests(table: &mut Table) -> Result<KVec<ib_wire::Gid>> {
    let mut all = KVec::new();
    while let Some(request) = table.take_request() {
        all.push(request, GFP_KERNEL)?;
    }
    Ok(all)
}

/// How many packets of one byte a table has room for.
fn capacity() -> Result<usize> {
    Ok(BYTES / SkBuff::from_bytes(&[0])?.true_size())
}

/// A table in which the route to each of `peers` is its number.
fn resolved(peers: impl IntoIterator<Item = u32>) -> Result<Table> {
    let mut table = Table::default();
    for number in peers {
        send(&mut table, number.into(), START)?;
        table.take_request();
        table.resolve(peer(number.into()), number);
        table.take_released();
    }
    Ok(table)
}

#[kunit_tests(ironband_ipoib_destinations)]
mod suite {
    use super::*;

    #[test]
    fn a_recent_route_goes_with_any_change() -> Result {
        let changes: [fn(&mut Table); 6] = [
            |table| table.resolve(peer(1), 9),
            |table| table.withdraw(peer(1)),
            |table| table.fail(peer(1), Failure::Unreachable, START),
            |table| table.note_probe(peer(1), START),
            Table::mark_all_stale,
            Table::sweep,
        ];
        for change in changes {
            let mut table = resolved([1, 2])?;
            send(&mut table, 1, START)?;
            assert_eq!(table.recent(peer(1)), None);
            send(&mut table, 1, START)?;
            assert_eq!(table.recent(peer(1)), Some(&1));
            assert_eq!(table.recent(peer(2)), None);
            change(&mut table);
            assert_eq!(table.recent(peer(1)), None);
        }
        Ok(())
    }

    #[test]
    fn packets_wait_in_order_for_one_request() -> Result {
        let mut table = Table::default();
        for byte in 0..3 {
            assert_eq!(send_byte(&mut table, 1, byte, START)?, Outcome::Held);
        }
        assert_eq!(*requests(&mut table)?, [peer(1)]);
        assert!(table.take_released().is_none());

        table.resolve(peer(1), 7);
        for byte in 0..3 {
            assert!(table
                .take_released()
                .is_some_and(|skb| skb.head() == [byte]));
        }
        assert_eq!(table.held(), 0);
        assert_eq!(table.route(peer(1)), Some(&7));
        assert!(!table.has_requests());
        Ok(())
    }

    #[test]
    fn a_destination_holds_a_bounded_number() -> Result {
        let mut table = Table::default();
        for _ in 0..MAX_HELD_EACH {
            assert_eq!(send(&mut table, 1, START)?, Outcome::Held);
        }
        assert_eq!(send(&mut table, 1, START)?, Outcome::Dropped);
        assert_eq!(send(&mut table, 2, START)?, Outcome::Held);
        Ok(())
    }

    #[test]
    fn the_oldest_packets_give_way_unless_their_answer_is_due() -> Result {
        let mut table = Table::default();
        send(&mut table, u64::MAX, START)?;
        table.take_request();
        for count in 0..capacity()? {
            let to = (count / MAX_HELD_EACH) as u64;
            assert_eq!(send(&mut table, to, START)?, Outcome::Held);
        }
        assert_eq!(table.take_dropped(), MAX_HELD_EACH);
        let held = [0, 1, u64::MAX].map(|to| table.held_for(peer(to)));
        assert_eq!(held, [0, MAX_HELD_EACH, 1]);
        Ok(())
    }

    #[test]
    fn the_latest_packet_is_served_first() -> Result {
        let mut table = Table::default();
        for to in [1, 2, 3, 4, 1] {
            send(&mut table, to, START)?;
        }
        assert!(table.take_request_for(peer(3)));
        assert!(!table.take_request_for(peer(3)));
        assert_eq!(*requests(&mut table)?, [peer(1), peer(4), peer(2)]);
        Ok(())
    }

    #[test]
    fn a_full_table_takes_every_newcomer_and_keeps_its_routes() -> Result {
        let mut table = resolved(0..4)?;
        for to in 4..1000 {
            assert_eq!(send(&mut table, to, START)?, Outcome::Held);
        }
        assert_eq!(requests(&mut table)?.len(), LIMIT - 4);
        assert_eq!(
            (table.held(), table.take_dropped()),
            (LIMIT - 4, 1000 - LIMIT)
        );
        for to in 0..4 {
            assert_eq!(send(&mut table, to.into(), START)?, Outcome::Sent(to));
        }

        let mut table = resolved(0..LIMIT as u32)?;
        assert_eq!(send(&mut table, u64::MAX, START)?, Outcome::Held);
        Ok(())
    }

    /// Whatever happens, the limits hold, and each packet that was held is accounted for.
    #[test]
    fn no_sequence_of_events_loses_count() -> Result {
        const PEERS: u64 = 2 * LIMIT as u64;
        let (mut table, mut held, mut seed) = (Table::default(), 0, 1_u64);
        for step in 0..20_000 {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
            // Few destinations fill the room for packets, and many the table.
            let range = if step / 4000 % 2 == 0 {
                PEERS / 4
            } else {
                PEERS
            };
            let (to, now) = ((seed >> 50) % range, Delta::from_millis(10 * step));
            match (seed >> 32) % 1000 {
                0 => table.sweep(),
                1 => table.mark_all_stale(),
                2..10 => table.resolve(peer(to), 0),
                10..20 => table.fail(peer(to), Failure::Unreachable, now),
                20..100 => table.withdraw(peer(to)),
                100..110 => _ = table.take_request(),
                110..200 => held -= usize::from(table.take_released().is_some()),
                _ => held += usize::from(send(&mut table, to, now)? == Outcome::Held),
            }
            held -= table.take_dropped();
            assert_eq!(table.held(), held);
            assert!(held <= capacity()?);
            assert!((0..PEERS).filter(|&to| table.contains(peer(to))).count() <= LIMIT);
        }
        table.sweep();
        table.sweep();
        while table.take_released().is_some() {}
        assert_eq!((table.held(), table.has_requests()), (0, false));
        Ok(())
    }

    #[test]
    fn a_failure_holds_the_next_request_off() -> Result {
        let mut table = Table::default();
        send(&mut table, 1, START)?;
        table.take_request();
        table.fail(peer(1), Failure::Unanswered, START);
        assert_eq!(table.take_dropped(), 1);

        assert_eq!(send(&mut table, 1, HOLD_OFF - INSTANT)?, Outcome::Dropped);
        assert!(!table.has_requests());
        assert_eq!(send(&mut table, 1, HOLD_OFF)?, Outcome::Held);
        assert_eq!(*requests(&mut table)?, [peer(1)]);
        Ok(())
    }

    #[test]
    fn a_doubted_route_serves_until_it_is_replaced() -> Result {
        let mut table = resolved([1, 2])?;
        table.mark_all_stale();
        assert!(!table.has_requests());
        assert_eq!(send(&mut table, 1, START)?, Outcome::Sent(1));
        assert_eq!(send(&mut table, 1, START)?, Outcome::Sent(1));
        assert_eq!(*requests(&mut table)?, [peer(1)]);

        table.resolve(peer(1), 9);
        assert_eq!(send(&mut table, 1, START)?, Outcome::Sent(9));
        Ok(())
    }

    #[test]
    fn only_a_refusal_ends_a_route() -> Result {
        let mut table = resolved([1, 2])?;
        table.fail(peer(1), Failure::Unanswered, START);
        table.fail(peer(2), Failure::Unreachable, START);
        assert_eq!(send(&mut table, 1, START)?, Outcome::Sent(1));
        assert_eq!(send(&mut table, 2, START)?, Outcome::Dropped);
        Ok(())
    }

    #[test]
    fn only_a_repeated_probe_asks_again() -> Result {
        let mut table = resolved([1])?;
        for now in [START, PROBE_REPEAT] {
            table.note_probe(peer(1), now);
            assert_eq!(table.route(peer(1)), Some(&1));
        }
        let now = PROBE_REPEAT + PROBE_REPEAT - INSTANT;
        table.note_probe(peer(1), now);
        assert_eq!(send(&mut table, 1, now)?, Outcome::Sent(1));
        assert_eq!(*requests(&mut table)?, [peer(1)]);
        Ok(())
    }

    #[test]
    fn a_withdrawn_route_is_asked_for_at_once() -> Result {
        let mut table = resolved([1])?;
        table.withdraw(peer(1));
        assert_eq!(send(&mut table, 1, START)?, Outcome::Held);
        assert_eq!(*requests(&mut table)?, [peer(1)]);
        Ok(())
    }

    #[test]
    fn a_sweep_keeps_what_is_used() -> Result {
        for kept in 1..=3 {
            let mut table = resolved(1..=3)?;
            send(&mut table, 0, START)?;
            table.sweep();
            assert!((0..=3).all(|number| table.contains(peer(number))));

            send(&mut table, kept, START)?;
            table.sweep();
            for number in 0..=3 {
                assert_eq!(table.contains(peer(number)), number == kept);
            }
            assert_eq!((table.take_dropped(), table.has_requests()), (1, false));
        }
        Ok(())
    }

    #[test]
    fn an_answer_that_nobody_asked_for_adds_nothing() {
        let mut table = Table::default();
        table.resolve(peer(1), 1);
        table.fail(peer(1), Failure::Unreachable, START);
        assert!(!table.contains(peer(1)));
    }
}
