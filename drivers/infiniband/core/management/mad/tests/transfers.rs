// SPDX-License-Identifier: GPL-2.0

//! RMPP, between two ports of the test device and against a peer that a test plays.

use super::*;
use crate::mad::{
    params::rmpp_window,
    recv_rmpp::{Reassembly, RmppKey, RmppRecvTable},
    send_backlog::{Backlog, Egress},
};
use ib_wire::rmpp::{Ack, Packet, RmppStatus, Sender};
use kernel::time::Delta;

const DATA_OFFSET: usize = Class::SA.data_offset();
const ROOM: usize = DATA_OFFSET + 100 * 200;
const TABLE: Method = Method::GET_TABLE.reversed();

fn with_rmpp(config: AgentConfig) -> AgentConfig {
    AgentConfig {
        rmpp: Rmpp::Kernel,
        ..config
    }
}

fn sa_server() -> AgentConfig {
    with_rmpp(server(Class::SA, Method::GET_TABLE))
}

/// A message that asks for RMPP, whose data does not repeat with its segments.
fn message(method: Method, tid: u64, data_len: usize) -> Result<KVVec<u8>> {
    let mut bytes = message_of(&datagram(Class::SA, method, tid))?;
    bytes[26] = 1;
    bytes.resize(DATA_OFFSET + data_len, 0, GFP_KERNEL)?;
    for (index, byte) in bytes.iter_mut().enumerate().skip(DATA_OFFSET) {
        *byte = (index % 251) as u8;
    }
    Ok(bytes)
}

fn segments_of(message: &[u8]) -> Result<KVVec<Mad>> {
    let mut sender = Sender::new(Class::SA, message.len(), u32::MAX).ok_or(EINVAL)?;
    let mut segments = KVVec::new();
    while let Some(segment) = sender.next_segment(message) {
        segments.push(segment, GFP_KERNEL)?;
        sender.mark_sent();
    }
    Ok(segments)
}

/// Keeps a slow machine from using up a send's tries.
fn persistent(send: Outgoing) -> Outgoing {
    Outgoing {
        retries: u32::MAX,
        ..send
    }
}

fn ack(segment: u32, window: u32, of: &Mad) -> Mad {
    Ack { segment, window }.in_reply_to(of)
}

/// Sends a query, and returns the segments of a table that answers it.
fn query(subnet: &Subnet, agent: &Agent, data_len: usize) -> Result<KVVec<Mad>> {
    let request = datagram(Class::SA, Method::GET_TABLE, 1);
    agent.send(outgoing(PEER, &request, PATIENT)?)?;
    segments_of(&message(TABLE, tid_of(&subnet.next_mad()?), data_len)?)
}

/// Gives `transfers` a segment `seconds` after the epoch.
fn feed(
    transfers: &mut RmppRecvTable,
    mad: &Mad,
    seconds: i64,
    out: &mut Backlog,
) -> Result<Reassembly> {
    feed_from(PEER, transfers, mad, seconds, out)
}

fn feed_from(
    sender: Lid,
    transfers: &mut RmppRecvTable,
    mad: &Mad,
    seconds: i64,
    out: &mut Backlog,
) -> Result<Reassembly> {
    let (Ok(Packet::Data(segment)), from) = (Packet::parse(mad), outgoing(sender, mad, 0)?.to)
    else {
        return Err(EINVAL);
    };
    let key = RmppKey::new(1, Header::of(mad), &from);
    Ok(transfers.on_segment(key, (mad, &segment), &from, Delta::from_secs(seconds), out))
}

fn last_queued(backlog: &mut Backlog) -> Option<Mad> {
    let queued = core::iter::from_fn(|| {
        backlog.pop(Egress::Wire(SpecialQp::Gsi), |mad, context| (*mad, context))
    });
    queued.last().map(|(mad, _)| mad)
}

#[kunit_tests(ironband_mad_rmpp)]
mod suite {
    use super::*;

    #[test]
    fn long_messages_cross_in_both_directions() -> Result {
        let subnet = Subnet::with(Options {
            max_depth: 2 * rmpp_window(),
            ..Options::default()
        })?;
        let port = PortNum::new(2).ok_or(EINVAL)?;
        let (server, requests) = subnet.agent(AgentConfig {
            port,
            ..sa_server()
        })?;
        let (agent, answers) = subnet.agent(with_rmpp(client(SpecialQp::Gsi)))?;
        for (tid, data_len) in [(1, 0), (2, 200), (3, 201), (4, 30_000)] {
            let question = message(Method::GET_TABLE, tid, data_len)?;
            agent.send(outgoing(Lid(2), &question, PATIENT).map(persistent)?)?;
            let request = requests.next_received()?;
            assert!(request.bytes[36..] == question[36..]);

            let table = message(TABLE, tid_of(&request.bytes), 2 * data_len)?;
            server.send(Outgoing {
                to: request.from,
                ..outgoing(Lid(1), &table, 0).map(persistent)?
            })?;
            assert!(answers.next_answer()?.bytes[36..] == table[36..]);
            assert!(matches!(requests.next_outcome()?, Outcome::Sent));
        }
        Ok(())
    }

    #[test]
    fn the_sender_goes_back_to_the_last_acknowledgement() -> Result {
        let subnet = Subnet::new()?;
        let (server, inbox) = subnet.agent(sa_server())?;
        let table = message(TABLE, 1, 500)?;
        let segments = segments_of(&table)?;
        server.send(outgoing(PEER, &table, 0).map(persistent)?)?;
        assert!(subnet.next_mad()? == segments[0]);
        subnet.deliver(PEER, &ack(1, 9, &segments[0]))?;
        wait_for(|| subnet.next_mad().ok().filter(|mad| *mad != segments[0]))?;
        for number in [3, 2, 3] {
            assert!(subnet.next_mad()? == segments[number - 1]);
        }
        subnet.deliver(Lid(10), &ack(3, 9, &segments[0]))?;
        subnet.deliver(PEER, &RmppStatus::NoResources.in_reply_to(&segments[0]))?;
        assert!(matches!(inbox.next_outcome()?, Outcome::Failed(e) if e == ECONNABORTED));
        Ok(())
    }

    #[test]
    fn a_silent_receiver_times_out_and_a_lying_one_is_told() -> Result {
        let subnet = Subnet::new()?;
        let (server, inbox) = subnet.agent(sa_server())?;
        let table = message(TABLE, 1, 500)?;
        server.send(outgoing(PEER, &table, 10)?)?;
        assert!(matches!(inbox.next_outcome()?, Outcome::TimedOut));
        let first = subnet.next_mad()?;

        server.send(outgoing(PEER, &table, 0).map(persistent)?)?;
        let lie = ack(3, 9, &first);
        subnet.deliver(PEER, &lie)?;
        assert!(matches!(inbox.next_outcome()?, Outcome::Failed(e) if e == EPROTO));
        let abort = wait_for(|| subnet.next_mad().ok().filter(|mad| *mad != first))?;
        assert!(abort == RmppStatus::SegmentTooBig.in_reply_to(&lie));
        Ok(())
    }

    #[test]
    fn the_receiver_survives_a_gap_and_a_lost_last_acknowledgement() -> Result {
        let subnet = Subnet::new()?;
        let (agent, inbox) = subnet.agent(with_rmpp(client(SpecialQp::Gsi)))?;
        let segments = query(&subnet, &agent, 700)?;
        for number in [1, 2, 4, 3, 4, 4] {
            subnet.deliver(PEER, &segments[number - 1])?;
        }
        for number in [1, 2, 4, 4] {
            assert!(subnet.next_mad()? == ack(number, 1 + rmpp_window(), &segments[0]));
        }
        assert!(inbox.next_answer()?.bytes[36..] == message(TABLE, 0, 700)?[36..]);
        assert!(subnet.is_quiet()? && inbox.is_empty());
        assert_eq!(subnet.drops(DropReason::Unexpected)?, 2);
        Ok(())
    }

    #[test]
    fn a_transaction_id_can_be_used_again_at_once() -> Result {
        let subnet = Subnet::new()?;
        let (agent, inbox) = subnet.agent(with_rmpp(client(SpecialQp::Gsi)))?;
        for data_len in [10, 20] {
            let segments = query(&subnet, &agent, data_len)?;
            subnet.deliver(PEER, &segments[0])?;
            assert_eq!(inbox.next_answer()?.bytes.len(), DATA_OFFSET + data_len);
            subnet.next_mad()?;
        }
        Ok(())
    }

    #[test]
    fn nothing_is_kept_of_a_response_that_was_not_asked_for() -> Result {
        let subnet = Subnet::new()?;
        let (agent, inbox) = subnet.agent(with_rmpp(client(SpecialQp::Gsi)))?;
        let table = message(TABLE, u64::from(agent.id()) << 32, 500)?;
        subnet.deliver(PEER, &segments_of(&table)?[0])?;
        assert!(subnet.is_quiet()? && inbox.is_empty());
        Ok(())
    }

    #[test]
    fn an_agent_can_run_the_protocol_itself() -> Result {
        let subnet = Subnet::new()?;
        let (agent, inbox) = subnet.agent(AgentConfig {
            rmpp: Rmpp::User,
            ..sa_server()
        })?;
        let segments = query(&subnet, &agent, 300)?;
        for segment in &segments {
            subnet.deliver(PEER, segment)?;
        }
        assert!(*inbox.next_answer()?.bytes == segments[0]);
        assert!(*inbox.next_received()?.bytes == segments[1]);
        assert!(subnet.is_quiet()?);

        for segment in &segments {
            agent.send(outgoing(PEER, segment, PATIENT)?)?;
            assert!(subnet.next_mad()? == *segment);
        }
        let whole = outgoing(PEER, &message(TABLE, 2, 300)?, 0)?;
        assert_eq!(agent.send(whole), Err(EINVAL));
        Ok(())
    }

    #[test]
    fn a_stalled_transfer_is_aborted() -> Result {
        let (transfers, backlog) = (&mut RmppRecvTable::new(1, ROOM), &mut Backlog::new(8));
        let segments = segments_of(&message(Method::GET_TABLE, 1, 700)?)?;
        feed(transfers, &segments[0], 0, backlog)?;
        feed(transfers, &segments[1], 30, backlog)?;
        assert!(transfers.expire(Delta::from_secs(69), backlog).is_some());
        assert!(transfers.expire(Delta::from_secs(70), backlog).is_none());
        assert!(last_queued(backlog) == Some(RmppStatus::TookTooLong.in_reply_to(&segments[0])));
        let late = feed(transfers, &segments[2], 71, backlog)?;
        assert!(matches!(late, Reassembly::Dropped(DropReason::Unexpected)));
        Ok(())
    }

    #[test]
    fn requests_cannot_crowd_out_a_response() -> Result {
        let (transfers, backlog) = (&mut RmppRecvTable::new(1, ROOM), &mut Backlog::new(8));
        let only_segment =
            |method, tid| -> Result<Mad> { Ok(segments_of(&message(method, tid, 10)?)?[0]) };
        for method in [Method::GET_TABLE, TABLE] {
            let (first, second) = (only_segment(method, 1)?, only_segment(method, 2)?);
            let taken = feed(transfers, &first, 0, backlog)?;
            assert!(matches!(taken, Reassembly::Complete(_)));
            let refused = feed(transfers, &second, 0, backlog)?;
            assert!(matches!(refused, Reassembly::Dropped(DropReason::NoRoom)));
            assert!(last_queued(backlog) == Some(RmppStatus::NoResources.in_reply_to(&second)));
        }
        assert!(transfers.expire(Delta::from_secs(10), backlog).is_none());
        for method in [Method::GET_TABLE, TABLE] {
            let taken = feed(transfers, &only_segment(method, 2)?, 10, backlog)?;
            assert!(matches!(taken, Reassembly::Complete(_)));
        }
        Ok(())
    }

    #[test]
    fn one_peer_cannot_crowd_out_another() -> Result {
        let (transfers, backlog) = (&mut RmppRecvTable::new(8, ROOM), &mut Backlog::new(8));
        for (sender, share) in [(Lid(9), 8), (Lid(10), 4), (Lid(11), 2)] {
            for tid in 0..=share {
                let first = segments_of(&message(Method::GET_TABLE, tid, 700)?)?[0];
                let result = feed_from(sender, transfers, &first, 0, backlog)?;
                assert_eq!(matches!(result, Reassembly::Partial), tid < share);
            }
        }
        Ok(())
    }

    #[test]
    fn an_endless_request_is_stopped() -> Result {
        let (transfers, backlog) = (&mut RmppRecvTable::new(1, ROOM), &mut Backlog::new(8));
        let segments = segments_of(&message(Method::GET_TABLE, 1, 700)?)?;
        let (mut next, mut taken) = (segments[0], 0u32);
        while matches!(feed(transfers, &next, 0, backlog)?, Reassembly::Partial) {
            taken += 1;
            next = segments[1];
            next[28..32].copy_from_slice(&(taken + 1).to_be_bytes());
            last_queued(backlog);
        }
        assert_eq!(taken, 100);
        assert!(last_queued(backlog) == Some(RmppStatus::NoResources.in_reply_to(&next)));
        let again = feed(transfers, &segments[0], 0, backlog)?;
        assert!(matches!(again, Reassembly::Partial));
        Ok(())
    }
}
