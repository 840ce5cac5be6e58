// SPDX-License-Identifier: GPL-2.0

//! Registering agents, and which of them a datagram reaches.

use super::*;
use crate::{
    device::LinkLayer,
    testing::{Census, MAX_DEPTH},
    verbs::WcStatus,
};

fn changed(mut config: AgentConfig, change: impl FnOnce(&mut Filter)) -> AgentConfig {
    config.filter.as_mut().map(change);
    config
}

fn vendor(oui: u8) -> AgentConfig {
    changed(server(Class(0x30), Method::GET), |f| f.oui = [0, 0, oui])
}

#[kunit_tests(ironband_mad_agents)]
mod suite {
    use super::*;

    #[test]
    fn a_bad_configuration_is_refused() -> Result {
        let subnet = Subnet::new()?;
        let plain = server(PLAIN, Method::GET);
        let (mut wrong_qp, mut needless_rmpp, mut deaf) = (plain, plain, plain);
        wrong_qp.qp_type = SpecialQp::Smi;
        needless_rmpp.rmpp = Rmpp::Kernel;
        (deaf.filter, deaf.rmpp) = (None, Rmpp::User);
        let port = PortNum::new(3).ok_or(EINVAL)?;
        for config in [
            changed(plain, |filter| filter.class = Class(0)),
            changed(plain, |filter| filter.class = Class(0x50)),
            changed(plain, |filter| filter.class = Class::SM_DIRECTED),
            changed(plain, |filter| filter.class_version = 0x83),
            vendor(0),
            wrong_qp,
            needless_rmpp,
            deaf,
            AgentConfig { port, ..plain },
        ] {
            assert_eq!(subnet.agent(config).err(), Some(EINVAL));
        }
        subnet.agent(plain).map(drop)
    }

    #[test]
    fn an_ethernet_port_has_no_special_qps_and_takes_no_agent() -> Result {
        let subnet = Subnet::with(Options {
            link_layers: [LinkLayer::InfiniBand, LinkLayer::Ethernet],
            ..Options::default()
        })?;
        assert_eq!(subnet.card.census().qps, 2);
        let (port, config) = (PortNum::new(2).ok_or(EINVAL)?, client(SpecialQp::Gsi));
        let on_ethernet = subnet.agent(AgentConfig { port, ..config });
        assert_eq!(on_ethernet.err(), Some(ENODEV));
        subnet.agent(config).map(drop)
    }

    #[test]
    fn a_method_has_one_agent_at_a_time() -> Result {
        let subnet = Subnet::new()?;
        let config = server(PLAIN, Method::GET);
        let first = subnet.agent(config)?;
        let every_method = changed(config, |filter| filter.methods = u128::MAX);
        assert_eq!(subnet.agent(every_method).err(), Some(EINVAL));
        drop(first);
        subnet.agent(every_method).map(drop)
    }

    #[test]
    fn a_request_goes_by_class_version_method_and_vendor() -> Result {
        let subnet = Subnet::new()?;
        let getter = server(PLAIN, Method::GET);
        let mut agents = KVec::new();
        for config in [
            getter,
            changed(getter, |filter| filter.class_version = 2),
            server(PLAIN, Method::SET),
            vendor(1),
            vendor(2),
        ] {
            agents.push((config, subnet.agent(config)?), GFP_KERNEL)?;
        }
        for (config, (_, inbox)) in &agents {
            let filter = config.filter.ok_or(EINVAL)?;
            let method = Method(filter.methods.trailing_zeros() as u8);
            let mut request = Header::new(filter.class, filter.class_version, method, 0).to_mad();
            request[37..40].copy_from_slice(&filter.oui);
            subnet.deliver(PEER, &request)?;
            let received = inbox.next_received()?;
            assert!(*received.bytes == request);
            assert_eq!(received.from, get(0, 0)?.to);
        }
        assert!(subnet.is_quiet()?);
        Ok(())
    }

    #[test]
    fn a_response_goes_by_transaction_id_and_only_once() -> Result {
        let subnet = Subnet::new()?;
        let (first, first_inbox) = subnet.agent(client(SpecialQp::Gsi))?;
        let (second, second_inbox) = subnet.agent(client(SpecialQp::Gsi))?;
        first.send(get(7, PATIENT)?)?;
        second.send(get((0xdead << 32) | 7, PATIENT)?)?;
        subnet.next_mad()?;
        let request = subnet.next_mad()?;
        assert_eq!(tid_of(&request), (u64::from(second.id()) << 32) | 7);

        let mut other_class = response_to(&request);
        Header::of_mut(&mut other_class).class = Class::PERFORMANCE;
        for response in [other_class, response_to(&request), response_to(&request)] {
            subnet.deliver(PEER, &response)?;
        }
        assert!(*second_inbox.next_answer()?.bytes == response_to(&request));
        assert!(subnet.is_quiet()?);
        assert!(first_inbox.is_empty() && second_inbox.is_empty());
        assert_eq!(subnet.drops(DropReason::Unexpected)?, 2);
        Ok(())
    }

    #[test]
    fn only_an_unclaimed_get_or_set_is_answered() -> Result {
        let subnet = Subnet::new()?;
        for method in [Method::SEND, Method::GET_RESPONSE, Method::SET] {
            subnet.deliver(PEER, &datagram(PLAIN, method, method.0.into()))?;
        }
        let sent = subnet.next_sent()?;
        let header = *Header::of(&padded(&sent.bytes));
        assert_eq!((header.tid.get(), header.method), (2, Method::GET_RESPONSE));
        assert_eq!(header.status.get(), STATUS_UNSUPPORTED);
        assert_eq!(sent.attr, get(0, 0)?.to.address);
        assert_eq!((sent.remote_qpn, sent.qkey), (Qpn::GSI, Qkey::GSI));
        assert_eq!(subnet.drops(DropReason::Unclaimed)?, 2);
        assert_eq!(subnet.drops(DropReason::Unexpected)?, 1);
        Ok(())
    }

    #[test]
    fn a_malformed_datagram_is_dropped() -> Result {
        let subnet = Subnet::new()?;
        let request = datagram(PLAIN, Method::GET, 1);
        let mut from_the_future = request;
        Header::of_mut(&mut from_the_future).base_version = 2;
        let for_qp0 = datagram(Class::SM_LID_ROUTED, Method::GET, 1);
        for bytes in [&request[..255], &[0; 260], &from_the_future, &for_qp0] {
            subnet.deliver_on(SpecialQp::Gsi, PEER, bytes)?;
        }
        assert!(subnet.is_quiet()?);
        assert!(subnet.probe(Class::SM_LID_ROUTED)? == subnet.next_mad()?);
        assert_eq!(subnet.drops(DropReason::Malformed)?, 4);
        Ok(())
    }

    #[test]
    fn receiving_goes_on_after_a_receive_has_failed() -> Result {
        let subnet = Subnet::new()?;
        let failed = WorkCompletion {
            status: WcStatus::LocalProtection,
            ..WorkCompletion::default()
        };
        assert!(subnet.card.deliver(PORT, Qpn::GSI, failed, &[]));
        // What arrives while the QP restarts is lost.
        let request = datagram(PLAIN, Method::GET, 1);
        wait_for(|| {
            subnet
                .deliver(PEER, &request)
                .ok()
                .and(subnet.card.take_sent())
        })
        .map(drop)
    }

    #[test]
    fn receive_buffers_are_used_again() -> Result {
        let subnet = Subnet::new()?;
        for _ in 0..3 * MAX_DEPTH {
            subnet.deliver(PEER, &datagram(PLAIN, Method::SEND, 1))?;
        }
        assert!(subnet.is_quiet()?);
        Ok(())
    }

    #[test]
    fn an_agent_outlives_its_device() -> Result {
        let mut subnet = Subnet::new()?;
        let (agent, inbox) = subnet.agent(client(SpecialQp::Gsi))?;
        agent.send(get(1, PATIENT)?)?;
        subnet.card.unregister();
        assert!(matches!(inbox.next_outcome()?, Outcome::Failed(e) if e == ENODEV));
        assert_eq!(agent.send(get(2, PATIENT)?), Err(ENODEV));
        assert_eq!(subnet.agent(client(SpecialQp::Smi)).err(), Some(ENODEV));
        assert_eq!(subnet.card.census(), Census::default());
        Ok(())
    }
}
