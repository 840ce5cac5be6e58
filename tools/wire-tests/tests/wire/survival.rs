// SPDX-License-Identifier: MIT OR Apache-2.0

//! What must hold whatever a peer sends. The property tests and the fuzzer both call [`survive`].

use ib_wire::{
    cm::{self, Body, IpHeader, Message, PrivateData, RejReason, State, StateMachine},
    ip::{Aggregate, Offload, Segmenter, IPV4, IPV6},
    mad::{padded, unsupported_response, Class, Header, Mad, MAD_LEN},
    rmpp::{Packet, Receiver, Sender},
    sa::{IbPathRecord, McMemberRecord},
    smp::Smp,
    Guid, PortNum,
};

/// An input is a row of steps: a byte that says what this end does, and a datagram from the other.
const STEP_LEN: usize = 1 + MAD_LEN;

type Step = (u8, Mad);

pub fn survive(input: &[u8]) {
    let steps = input.chunks(STEP_LEN);
    let steps = Vec::from_iter(steps.map(|step| (step[0], padded(&step[1..]))));
    for (_, mad) in &steps {
        headers(mad);
        records(mad);
        cm_message(mad);
    }
    transfer(&steps);
    cm_protocol(&steps);
    ip_packets(input);
}

/// Takes each half of `input` for a packet.
pub fn ip_packets(input: &[u8]) {
    let (first, second) = input.split_at(input.len() / 2);
    let imm = second.first_chunk().copied().unwrap_or_default();
    for ethertype in [IPV4, IPV6] {
        let lone = Offload::new(ethertype, first, first.len(), 0);
        let cut = Offload::from_imm_data(imm, ethertype, first, first.len());
        for Offload { headers, .. } in lone.into_iter().chain(cut) {
            assert!(headers.transport_start >= 20);
            assert!(headers.transport_start + 8 <= headers.payload_start);
            assert!(usize::from(headers.payload_start) <= first.len());
        }
        if let Some(mut segmenter) =
            Segmenter::new(ethertype, first, first.len(), 8 + u16::from(imm[3]))
        {
            let headers = &first[..segmenter.offload().headers.payload_start.into()];
            let mut is_done = false;
            while !is_done {
                is_done = segmenter.piece().is_last;
                assert_eq!(
                    segmenter.cut(&mut headers.to_vec(), Some(u32::MAX)),
                    Some(())
                );
            }
        }
        let Some(mut aggregate) = Aggregate::start(ethertype, first, 16, u16::MAX) else {
            continue;
        };
        let _ = aggregate.has_good_checksum(second, |_| u32::MAX);
        if let Some(segment) = aggregate.next_segment(ethertype, second) {
            let mut joined = [first, &second[aggregate.payload_start()..]].concat();
            aggregate.push(segment);
            let headers = aggregate.finish(&mut joined).map(|it| it.headers);
            let parsed = Offload::new(ethertype, &joined, joined.len(), 0);
            assert!(headers.is_some() && headers == parsed.map(|it| it.headers));
        }
    }
}

fn headers(mad: &Mad) {
    if let Some(answer) = unsupported_response(mad) {
        assert_eq!(
            unsupported_response(&answer),
            None,
            "two ends refuse each other for ever"
        );
    }
    if Header::of(mad).is_well_formed() {
        let (port, mut moved) = (PortNum::new(1).unwrap(), *mad);
        if Smp::of_mut(&mut moved).handle_dr_recv(port).is_err() {
            assert_eq!(moved, *mad);
        }
        let _ = Smp::of_mut(&mut moved).handle_dr_send(port);
    }
}

fn records(mad: &Mad) {
    if let Ok(path) = IbPathRecord::from_response(mad) {
        assert_eq!(IbPathRecord::from_bytes(&path.to_bytes(0)), Ok(path));
    }
    if let Ok(group) = McMemberRecord::from_response(mad, McMemberRecord::mgid_in(mad)) {
        assert!(group.mlid.is_multicast());
    }
}

fn cm_message(mad: &Mad) {
    let reply = match Message::parse(mad) {
        Ok(message) => {
            // The LIDs of a routed path are not sent on, so the message itself may change once.
            let sent = message.to_mad();
            assert_eq!(Message::parse(&sent).map(|again| again.to_mad()), Ok(sent));
            if let Body::Req(request) = message.body {
                if let Some(header) = IpHeader::parse(&request.private_data.0) {
                    assert_eq!(IpHeader::parse(&header.to_bytes()), Some(header));
                }
            }
            message.stateless_reply(RejReason::STALE_CONN)
        }
        Err(fault) => fault.stateless_reply(mad),
    };
    let counter = reply.and_then(|reply| reply.stateless_reply(RejReason::STALE_CONN));
    assert_eq!(counter, None, "two ends answer each other for ever");
}

fn transfer(steps: &[Step]) {
    const SEGMENTS: u8 = 4;
    let message = [0; Class::SA.data_offset() + 200 * SEGMENTS as usize];
    let mut sender = Sender::new(Class::SA, message.len(), 1).unwrap();
    let (mut receiver, mut taken) = (Receiver::new(2), 0);
    for (action, mad) in steps {
        match Packet::parse(mad) {
            Ok(Packet::Data(segment)) => {
                let was_complete = receiver.is_complete();
                let verdict = receiver.on_segment(&segment);
                taken += u32::from(verdict.append);
                assert!(!verdict.append || (segment.number == taken && !was_complete));
                assert!(verdict
                    .ack
                    .is_none_or(|ack| ack.segment == taken && ack.window >= taken));
            }
            Ok(Packet::Ack(ack)) => drop(sender.on_ack(ack)),
            Ok(Packet::End) => {}
            Err(fault) => assert_eq!(Packet::parse(&fault.in_reply_to(mad)), Ok(Packet::End)),
        }
        if action % 2 == 1 {
            sender.rewind();
        }
        while let Some(segment) = sender.next_segment(&message) {
            assert!(matches!(segment[28..32], [0, 0, 0, 1..=SEGMENTS]));
            sender.mark_sent();
        }
    }
}

/// The first step says which end this is. It tells no more than three things, and can be closed.
fn cm_protocol(steps: &[Step]) {
    let messages = steps
        .iter()
        .map(|(action, mad)| Some((action, Message::parse(mad).ok()?)));
    let mut messages = messages.flatten();
    let Some(mut end) = messages
        .next()
        .and_then(|(role, first)| match (role % 2, first.body) {
            (1, Body::Req(request)) => Some(StateMachine::send_req(1, &request).0),
            (1, Body::SidrReq(sidr_req)) => Some(StateMachine::send_sidr_req(1, &sidr_req).0),
            _ => StateMachine::receive(1, Guid(1), &first),
        })
    else {
        return;
    };
    let mut events = 0;
    for (action, message) in messages {
        let effects = match (action % 8, message.body) {
            (1, Body::Rep(reply)) => end.send_rep(&reply),
            (2, _) => end.send_rtu().or_else(|_| end.establish()),
            (3, _) => end.disconnect(),
            (4, _) => end.send_rej(RejReason::CONSUMER_DEFINED, PrivateData::NONE),
            (5, _) => end.send_sidr_rep(Err(cm::SidrStatus::REJECT), PrivateData::NONE),
            (6, _) => Ok(end.on_timeout()),
            _ => Ok(end.on_message(&message)),
        };
        let effects = effects.unwrap_or_default();
        assert!(effects.send.is_none_or(|mad| Message::parse(&mad).is_ok()));
        events += usize::from(effects.event.is_some());
    }
    assert!(events <= 3);
    let _ = end.close();
    for _ in 0..18 {
        let _ = end.on_timeout();
    }
    assert_eq!(end.state(), State::Closed);
}
