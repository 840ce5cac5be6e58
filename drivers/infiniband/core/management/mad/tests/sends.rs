// SPDX-License-Identifier: GPL-2.0

//! Timeouts, retries, cancelling, pacing, and errors of the card.

use super::*;
use crate::{
    mad::{
        params,
        send_backlog::{Backlog, Egress},
    },
    testing::MAX_DEPTH,
};
use kernel::time::{Delta, Instant, Monotonic};

/// Sends a message of the CM that `mark` tells from the others. All have one transaction id.
fn send_paced(agent: &Agent, tenant: u64, mark: u8, timeout_ms: u32) -> Result<SendId> {
    let mut mad = datagram(Class::CM, Method::SEND, u64::MAX);
    mad[MAD_LEN - 1] = mark;
    agent.send_paced(Tenant(tenant), outgoing(PEER, &mad, timeout_ms)?)
}

fn next_mark(subnet: &Subnet) -> Result<u8> {
    let mad = subnet.next_mad()?;
    (tid_of(&mad) == u64::MAX)
        .then_some(mad[MAD_LEN - 1])
        .ok_or(EINVAL)
}

/// Fills an agent's window of outstanding requests for tenant 1.
fn fill_window(subnet: &Subnet, agent: &Agent) -> Result<KVec<SendId>> {
    let mut out = KVec::new();
    for _ in 0..params::max_outstanding(SpecialQp::Gsi) {
        out.push(send_paced(agent, 1, 0, PATIENT)?, GFP_KERNEL)?;
        next_mark(subnet)?;
    }
    Ok(out)
}

#[kunit_tests(ironband_mad_sends)]
mod suite {
    use super::*;

    #[test]
    fn a_send_without_a_timeout_ends_when_it_has_left() -> Result {
        let subnet = Subnet::new()?;
        let (agent, inbox) = subnet.agent(client(SpecialQp::Gsi))?;
        let response = datagram(PLAIN, Method::GET_RESPONSE, u64::MAX);
        agent.send(outgoing(PEER, &response[..24], 0)?)?;
        assert!(matches!(inbox.next_outcome()?, Outcome::Sent));
        assert!(*subnet.next_sent()?.bytes == response);
        Ok(())
    }

    #[test]
    fn a_request_is_tried_again_and_then_times_out() -> Result {
        let subnet = Subnet::new()?;
        let (agent, inbox) = subnet.agent(client(SpecialQp::Gsi))?;
        let start = Instant::<Monotonic>::now();
        agent.send(Outgoing {
            retries: 2,
            context: 42,
            ..get(1, 20)?
        })?;
        let (send, outcome) = inbox.next_finished()?;
        assert!(matches!(outcome, Outcome::TimedOut) && send.context == 42);
        assert!(start.elapsed() >= Delta::from_millis(3 * 20));
        for _ in 0..3 {
            assert!(*send.bytes == subnet.next_mad()?);
        }
        subnet.deliver(PEER, &response_to(&padded(&send.bytes)))?;
        assert!(subnet.is_quiet()? && inbox.is_empty());
        Ok(())
    }

    #[test]
    fn a_retry_can_be_answered() -> Result {
        let subnet = Subnet::new()?;
        let (agent, inbox) = subnet.agent(client(SpecialQp::Gsi))?;
        let retries = u32::MAX;
        agent.send(Outgoing {
            retries,
            ..get(1, 20)?
        })?;
        subnet.next_mad()?;
        subnet.deliver(PEER, &response_to(&subnet.next_mad()?))?;
        inbox.next_answer().map(drop)
    }

    #[test]
    fn a_short_timeout_overtakes_a_long_one() -> Result {
        let subnet = Subnet::new()?;
        let (agent, inbox) = subnet.agent(client(SpecialQp::Gsi))?;
        agent.send(get(1, u32::MAX)?)?;
        subnet.next_mad()?;
        agent.send(get(2, 1)?)?;
        assert_eq!(tid_of(&inbox.next_finished()?.0.bytes) as u32, 2);
        Ok(())
    }

    #[test]
    fn cancelled_sends_and_dropped_agents_hear_nothing() -> Result {
        let subnet = Subnet::new()?;
        let (agent, inbox) = subnet.agent(client(SpecialQp::Gsi))?;
        let (other, _) = subnet.agent(client(SpecialQp::Gsi))?;
        let id = agent.send(get(1, PATIENT)?)?;
        agent.send(get(2, PATIENT)?)?;
        let requests = [subnet.next_mad()?, subnet.next_mad()?];
        assert!(!other.cancel(id) && agent.cancel(id) && !agent.cancel(id));
        subnet.deliver(PEER, &response_to(&requests[0]))?;
        assert!(subnet.is_quiet()?);
        drop(agent);
        subnet.deliver(PEER, &response_to(&requests[1]))?;
        assert!(subnet.is_quiet()? && inbox.is_empty());
        Ok(())
    }

    #[test]
    fn a_bad_send_is_refused() -> Result {
        let subnet = Subnet::new()?;
        let (agent, _) = subnet.agent(client(SpecialQp::Gsi))?;
        let changes: [fn(&mut Outgoing); 4] = [
            |send| send.bytes.truncate(23),
            |send| send.bytes.push(0, GFP_KERNEL).unwrap_or(()),
            |send| send.to.pkey_index = u16::MAX,
            |send| send.to.address.port = PortNum::new(2).unwrap_or(PORT),
        ];
        for change in changes {
            let mut send = get(1, PATIENT)?;
            change(&mut send);
            assert_eq!(agent.send(send), Err(EINVAL));
        }
        assert!(subnet.is_quiet()?);
        Ok(())
    }

    #[test]
    fn a_transaction_is_open_once_for_each_requester() -> Result {
        let subnet = Subnet::new()?;
        let (agent, _) = subnet.agent(client(SpecialQp::Gsi))?;
        let id = agent.send(get(1, PATIENT)?)?;
        assert_eq!(agent.send(get(1, PATIENT)?), Err(EINVAL));
        agent.cancel(id);
        agent.send(get(1, PATIENT)?)?;

        let response = datagram(PLAIN, Method::GET_RESPONSE, 1);
        agent.send(outgoing(PEER, &response, PATIENT)?)?;
        agent.send(outgoing(Lid(10), &response, PATIENT)?)?;
        assert_eq!(agent.send(outgoing(PEER, &response, 0)?), Err(EINVAL));
        Ok(())
    }

    #[test]
    fn sa_requests_are_paced() -> Result {
        let subnet = Subnet::new()?;
        let (agent, _) = subnet.agent(client(SpecialQp::Gsi))?;
        let ask = |tid| {
            let request = datagram(Class::SA, Method::GET, tid as u64);
            agent.send(outgoing(PEER, &request, PATIENT)?)
        };
        let (first, max_outstanding) = (ask(0)?, params::max_outstanding(SpecialQp::Gsi));
        for tid in 1..max_outstanding + 3 {
            ask(tid)?;
        }
        let mut last = [0; MAD_LEN];
        for _ in 0..max_outstanding {
            last = subnet.next_mad()?;
        }
        assert!(subnet.is_quiet()?);
        subnet.deliver(PEER, &response_to(&last))?;
        assert_eq!(tid_of(&subnet.next_mad()?), tid_of(&last) + 1);
        agent.cancel(first);
        assert_eq!(tid_of(&subnet.next_mad()?), tid_of(&last) + 2);
        assert!(subnet.is_quiet()?);
        Ok(())
    }

    #[test]
    fn tenants_take_turns() -> Result {
        let subnet = Subnet::new()?;
        let (agent, _) = subnet.agent(client(SpecialQp::Gsi))?;
        let out = fill_window(&subnet, &agent)?;
        for (tenant, mark) in [(2, 20), (3, 30)] {
            send_paced(&agent, tenant, mark, PATIENT)?;
            assert_eq!(next_mark(&subnet)?, mark);
        }
        for (tenant, mark) in [(1, 11), (1, 12), (1, 13), (2, 21), (2, 22), (3, 31)] {
            send_paced(&agent, tenant, mark, PATIENT)?;
        }
        assert!(agent.cancel(send_paced(&agent, 3, 32, PATIENT)?));
        // Two more are out than the window holds.
        assert!(agent.cancel(out[0]) && agent.cancel(out[1]));
        assert!(subnet.is_quiet()?);
        for (&id, mark) in out[2..].iter().zip([11, 21, 31, 12, 22, 13]) {
            assert!(agent.cancel(id));
            assert_eq!(next_mark(&subnet)?, mark);
        }
        assert!(subnet.is_quiet()?);
        Ok(())
    }

    #[test]
    fn a_tenant_does_not_wait_for_the_answers_of_another() -> Result {
        let subnet = Subnet::new()?;
        let (agent, inbox) = subnet.agent(client(SpecialQp::Gsi))?;
        fill_window(&subnet, &agent)?;
        send_paced(&agent, 1, 11, PATIENT)?;
        let first = send_paced(&agent, 2, 21, PATIENT)?;
        send_paced(&agent, 2, 22, 1)?;
        send_paced(&agent, 2, 23, 1)?;
        assert!(next_mark(&subnet)? == 21 && subnet.is_quiet()?);
        agent.cancel(first);
        for mark in [22, 23] {
            assert_eq!(next_mark(&subnet)?, mark);
            assert!(matches!(inbox.next_outcome()?, Outcome::TimedOut));
        }
        assert!(subnet.is_quiet()?);
        Ok(())
    }

    #[test]
    fn a_held_send_has_no_timer_and_a_timeout_frees_a_place() -> Result {
        let subnet = Subnet::new()?;
        let (agent, inbox) = subnet.agent(client(SpecialQp::Gsi))?;
        assert_eq!(send_paced(&agent, 1, 0, 0), Err(EINVAL));
        let out = fill_window(&subnet, &agent)?;
        send_paced(&agent, 1, 1, 1)?;
        send_paced(&agent, 1, 2, PATIENT)?;
        // This one is not paced, and waits for longer.
        agent.send(get(1, 20)?)?;
        assert_eq!(tid_of(&inbox.next_finished()?.0.bytes) as u32, 1);
        subnet.next_mad()?;

        agent.cancel(out[0]);
        assert_eq!([next_mark(&subnet)?, next_mark(&subnet)?], [1, 2]);
        assert!(matches!(inbox.next_outcome()?, Outcome::TimedOut));
        Ok(())
    }

    #[test]
    fn answers_to_one_peer_leave_room_for_the_rest() -> Result {
        let (mut backlog, mad) = (Backlog::new(8), datagram(PLAIN, Method::GET_RESPONSE, 1));
        let (flooder, other) = (get(0, 0)?.to, outgoing(Lid(10), &mad, 0)?.to);
        for _ in 0..8 {
            backlog.push(SpecialQp::Gsi, &mad, &flooder, None)?;
        }
        let mut push = |to, owner| backlog.push(SpecialQp::Gsi, &mad, to, owner);
        assert_eq!(push(&flooder, None), Err(ENOMEM));
        push(&other, None)?;
        push(&flooder, Some(SendId::default()))?;
        for _ in 0..2 {
            backlog.pop(Egress::Wire(SpecialQp::Gsi), |_, _| ());
        }
        backlog.push(SpecialQp::Gsi, &mad, &flooder, None)
    }

    #[test]
    fn one_failed_send_costs_the_others_nothing() -> Result {
        const SENDS: u64 = 3 * MAX_DEPTH as u64;
        let subnet = Subnet::new()?;
        let (agent, inbox) = subnet.agent(client(SpecialQp::Gsi))?;
        let mut faults = Faults {
            stall_sends: true,
            ..Faults::default()
        };
        subnet.card.set_faults(faults);
        for tid in 0..SENDS {
            agent.send(get(tid, 0)?)?;
        }
        (faults.stall_sends, faults.fail_next_send) = (false, true);
        subnet.card.set_faults(faults);

        assert!(matches!(inbox.next_outcome()?, Outcome::Failed(e) if e == EIO));
        for tid in 1..SENDS {
            assert_eq!(tid_of(&subnet.next_mad()?) as u32, tid as u32);
            assert!(matches!(inbox.next_outcome()?, Outcome::Sent));
        }
        Ok(())
    }

    #[test]
    fn a_few_address_handles_are_kept_for_the_next_sends() -> Result {
        let subnet = Subnet::new()?;
        let (agent, inbox) = subnet.agent(client(SpecialQp::Gsi))?;
        let idle = subnet.card.census().ahs;
        let send_to = |lid| -> Result {
            let mut send = get(1, 0)?;
            send.to.address = AhAttr::local(PORT, Lid(lid), ServiceLevel::default());
            let expected = send.to.address;
            agent.send(send)?;
            let is_sent = matches!(inbox.next_outcome()?, Outcome::Sent);
            (is_sent && subnet.next_sent()?.attr == expected)
                .then_some(())
                .ok_or(EIO)
        };
        [20, 21, 22, 23, 20, 24, 25]
            .into_iter()
            .try_for_each(send_to)?;
        assert_eq!(subnet.card.census().ahs, idle + 4);
        subnet.card.set_faults(Faults {
            refuse_ah: true,
            ..Faults::default()
        });
        [23, 20, 24, 25].into_iter().try_for_each(send_to)
    }

    #[test]
    fn a_transaction_id_is_free_again_once_its_send_has_left() -> Result {
        let subnet = Subnet::new()?;
        let (agent, _inbox) = subnet.agent(client(SpecialQp::Gsi))?;
        for _ in 0..2 * MAX_DEPTH {
            agent.send(get(1, 0)?)?;
            subnet.next_mad()?;
        }
        Ok(())
    }

    #[test]
    fn a_send_fails_if_the_card_has_no_address_handle() -> Result {
        let subnet = Subnet::new()?;
        let (agent, inbox) = subnet.agent(client(SpecialQp::Gsi))?;
        subnet.card.set_faults(Faults {
            refuse_ah: true,
            ..Faults::default()
        });
        agent.send(get(1, PATIENT)?)?;
        assert!(matches!(inbox.next_outcome()?, Outcome::Failed(_)));
        Ok(())
    }
}
