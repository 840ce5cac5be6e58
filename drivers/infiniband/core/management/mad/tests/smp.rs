// SPDX-License-Identifier: GPL-2.0

//! Directed routes, the device's own agents, and what the core learns from them.

use super::*;
use crate::{
    device::{Event, EventListener, PortEvent},
    mad::recv_snoop::Snooper,
};
use ib_wire::{
    mad::STATUS_RETURNING,
    smp::{attribute::*, Smp},
};
use kernel::sync::atomic::{Atomic, Relaxed};

/// Makes the firmware fail, as for a wrong M_Key.
const FORBIDDEN: u16 = 0x99;

/// Answers every SMP but SMInfo with what was asked, and marks the M_Key field.
fn firmware(request: &MadRequest<'_>, reply: &mut Mad) -> Result<MadOutcome> {
    let header = Header::of(request.mad);
    match header.attribute.get() {
        FORBIDDEN => return Err(EBADMSG),
        SM_INFO => return Ok(MadOutcome::NotHandled),
        _ if !header.class.is_subnet_management() => return Ok(MadOutcome::NotHandled),
        _ => *reply = answer(request.mad),
    }
    let mark = 1 + u64::from(request.received.is_none());
    Smp::of_mut(reply).m_key.set(mark);
    Ok(MadOutcome::Replied)
}

fn with_firmware(management_events: bool) -> Result<Subnet> {
    let mut options = Options {
        firmware,
        ..Options::default()
    };
    options.features.management_events = management_events;
    Subnet::with(options)
}

fn answer(request: &Mad) -> Mad {
    let mut response = response_to(request);
    let header = Header::of_mut(&mut response);
    if header.class == Class::SM_DIRECTED {
        header.status.set(STATUS_RETURNING);
    }
    response
}

fn directed(attribute: u16, pointer: u8, path: &[u8]) -> Mad {
    let mut mad = Header::new(Class::SM_DIRECTED, 1, Method::GET, attribute).to_mad();
    let smp = Smp::of_mut(&mut mad);
    smp.set_hops(pointer, path.len() as u8);
    smp.dr_slid.set(Lid::PERMISSIVE.0);
    smp.dr_dlid.set(Lid::PERMISSIVE.0);
    smp.initial_path[1..][..path.len()].copy_from_slice(path);
    mad
}

/// A Set that leaves the test device's port as it is, but for `changes` to bytes of the attribute.
fn set(attribute: u16, changes: &[(usize, u8)]) -> Mad {
    let mut mad = Header::new(Class::SM_LID_ROUTED, 1, Method::SET, attribute).to_mad();
    let unchanged = [(8, 0xfe), (9, 0x80), (17, 1), (19, 100)];
    for &(offset, byte) in Iterator::chain(unchanged.iter(), changes) {
        Smp::of_mut(&mut mad).data[offset] = byte;
    }
    mad
}

/// A bit for each kind of event of [`PORT`].
struct Events(Atomic<u32>);

impl EventListener for Events {
    fn on_event(&self, event: Event) {
        if let Event::Port(PORT, event) = event {
            self.0.store(self.0.load(Relaxed) | bit(event), Relaxed);
        }
    }
}

fn bit(event: PortEvent) -> u32 {
    1 << event as u32
}

#[kunit_tests(ironband_mad_smp)]
mod suite {
    use super::*;

    #[test]
    fn an_empty_route_reaches_the_own_firmware() -> Result {
        let subnet = with_firmware(false)?;
        let (agent, inbox) = subnet.agent(client(SpecialQp::Smi))?;
        for timeout_ms in [PATIENT, 0] {
            agent.send(outgoing(
                Lid::PERMISSIVE,
                &directed(PORT_INFO, 0, &[]),
                timeout_ms,
            )?)?;
            let answer = inbox.next_answer()?;
            assert_eq!(Smp::of(&padded(&answer.bytes)).m_key.get(), 1);
            assert_eq!(
                (answer.from.lid(), answer.from.qpn),
                (Lid::PERMISSIVE, Qpn::SMI)
            );
        }
        assert!(subnet.card.take_sent().is_none());
        Ok(())
    }

    #[test]
    fn an_empty_route_reaches_the_own_manager_and_comes_back() -> Result {
        let subnet = with_firmware(false)?;
        let (manager, requests) = subnet.agent(server(Class::SM_DIRECTED, Method::GET))?;
        let (agent, answers) = subnet.agent(client(SpecialQp::Smi))?;
        agent.send(outgoing(
            Lid::PERMISSIVE,
            &directed(SM_INFO, 0, &[]),
            PATIENT,
        )?)?;
        let request = padded(&requests.next_received()?.bytes);
        manager.send(outgoing(Lid::PERMISSIVE, &answer(&request), 0)?)?;
        assert_eq!(
            Smp::of(&padded(&answers.next_answer()?.bytes)).hops(),
            (0, 0)
        );
        assert!(matches!(requests.next_outcome()?, Outcome::Sent));
        assert!(subnet.card.take_sent().is_none());
        Ok(())
    }

    #[test]
    fn each_try_leaves_at_the_first_hop() -> Result {
        let subnet = Subnet::new()?;
        let (agent, inbox) = subnet.agent(client(SpecialQp::Smi))?;
        let by_other_port = directed(PORT_INFO, 0, &[2, 7]);
        assert_eq!(agent.send(outgoing(PEER, &by_other_port, 0)?), Err(EINVAL));
        agent.send(Outgoing {
            retries: u32::MAX,
            ..outgoing(PEER, &directed(PORT_INFO, 0, &[1, 7]), 20)?
        })?;
        let tries = [subnet.next_mad()?, subnet.next_mad()?];
        assert!(tries[0] == tries[1] && Smp::of(&tries[0]).hops() == (1, 2));
        subnet.deliver(Lid::PERMISSIVE, &answer(&tries[0]))?;
        assert_eq!(Smp::of(&padded(&inbox.next_answer()?.bytes)).hops(), (0, 2));
        Ok(())
    }

    #[test]
    fn the_firmwares_answer_starts_back_along_the_route() -> Result {
        let subnet = with_firmware(false)?;
        for request in [
            directed(PORT_INFO, 1, &[4, 7]),
            directed(FORBIDDEN, 2, &[4, 7]),
            directed(GUID_INFO, 2, &[4, 7]),
        ] {
            subnet.deliver(PEER, &request)?;
        }
        let response = subnet.next_mad()?;
        let smp = Smp::of(&response);
        assert_eq!(smp.header.attribute.get(), GUID_INFO);
        assert!(smp.is_returning() && smp.m_key.get() == 1);
        assert_eq!((smp.hops(), smp.return_path[2]), ((2, 2), PORT.get()));
        Ok(())
    }

    #[test]
    fn the_kernel_asks_without_keys() -> Result {
        let subnet = with_firmware(false)?;
        let ask = |attribute| query_local_agent(subnet.card.device(), PORT, &set(attribute, &[]));
        assert_eq!(Smp::of(&ask(PORT_INFO)?).m_key.get(), 2);
        assert_eq!(ask(SM_INFO).err(), Some(EINVAL));
        Ok(())
    }

    #[test]
    fn the_cards_own_trap_goes_to_the_manager() -> Result {
        let subnet = Subnet::new()?;
        let (_manager, inbox) = subnet.agent(server(Class::SM_LID_ROUTED, Method::TRAP))?;
        let trap = |tid| datagram(Class::SM_LID_ROUTED, Method::TRAP, tid);
        subnet.deliver(Lid(0), &trap(1))?;
        subnet.deliver(PEER, &trap(2))?;
        let sent = subnet.next_sent()?;
        assert!(*sent.bytes == trap(1) && sent.remote_qpn == Qpn::SMI);
        assert_eq!(
            sent.attr,
            AhAttr::local(PORT, Lid(100), ServiceLevel::default())
        );
        assert_eq!(tid_of(&inbox.next_received()?.bytes), 2);
        Ok(())
    }

    #[test]
    fn each_change_of_a_set_is_one_event() -> Result {
        use PortEvent::*;
        let subnet = Subnet::new()?;
        let port = subnet.card.device().port(PORT)?;
        let events = |snooper: &mut Snooper, request: &Mad, status| {
            let (mut reply, mut seen) = (answer(request), 0);
            Header::of_mut(&mut reply).status.set(status);
            snooper.watch(request, &reply, |event| seen |= bit(event));
            seen
        };
        for (attribute, change, first_time, second_time) in [
            (PORT_INFO, (0, 1), 0, 0),
            (PORT_INFO, (17, 5), bit(LidChange), 0),
            (PORT_INFO, (34, 2), bit(LidChange), 0),
            (PORT_INFO, (15, 1), bit(GidChange), 0),
            (PORT_INFO, (19, 5), bit(SmChange), 0),
            (PORT_INFO, (36, 3), bit(SmChange), 0),
            (
                PORT_INFO,
                (51, 0x80),
                bit(ClientReregister),
                bit(ClientReregister),
            ),
            (PKEY_TABLE, (0, 1), bit(PkeyChange), bit(PkeyChange)),
            (GUID_INFO, (0, 1), bit(GidChange), bit(GidChange)),
        ] {
            let (snooper, request) = (&mut Snooper::new(port), set(attribute, &[change]));
            assert_eq!(events(snooper, &request, 0x1c), 0);
            assert_eq!(events(snooper, &request, 0), first_time);
            assert_eq!(events(snooper, &request, 0), second_time);
        }
        Ok(())
    }

    #[test]
    fn sets_are_watched_only_if_the_driver_reports_nothing() -> Result {
        for (management_events, expected) in [(false, bit(PortEvent::LidChange)), (true, 0)] {
            let subnet = with_firmware(management_events)?;
            let events = Arc::new(Events(Atomic::new(0)), GFP_KERNEL)?;
            let _subscription = subnet.card.device().subscribe(events.clone())?;
            subnet.deliver(PEER, &set(PORT_INFO, &[(17, 5)]))?;
            subnet.next_mad()?;
            // This one is delivered last.
            subnet.card.report(Event::Port(PORT, PortEvent::Active));
            let last = bit(PortEvent::Active);
            assert!(eventually(|| events.0.load(Relaxed) & last != 0));
            assert_eq!(events.0.load(Relaxed), expected | last);
        }
        Ok(())
    }
}
