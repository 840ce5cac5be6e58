// SPDX-License-Identifier: MIT OR Apache-2.0

//! RMPP's headers, and transfers over a link that loses, repeats and reorders.

use crate::{any_mad, mad_with};
use ib_wire::{
    mad::{Class, Mad},
    rmpp::{is_active, Ack, Packet, Progress, Receiver, RmppStatus, Segment, Sender},
};
use proptest::prelude::*;
use std::collections::VecDeque;

fn message(class: Class, data_len: usize) -> Vec<u8> {
    let len = class.data_offset() + data_len;
    let mut bytes: Vec<u8> = (0..len).map(|index| (index % 251) as u8).collect();
    bytes[..4].copy_from_slice(&[1, class.0, 2, 0x92]);
    bytes
}

fn drain(sender: &mut Sender, message: &[u8]) -> Vec<Mad> {
    let next = || sender.next_segment(message).inspect(|_| sender.mark_sent());
    std::iter::from_fn(next).collect()
}

/// An SA datagram with these first four bytes and two words in its RMPP header.
fn packet(start: [u8; 4], segment: u32, length: u32) -> Mad {
    mad_with(&[
        (0, &[1, 3, 2, 0x92]),
        (24, &start),
        (28, &segment.to_be_bytes()),
        (32, &length.to_be_bytes()),
    ])
}

fn ack(segment: u32, window: u32) -> Ack {
    Ack { segment, window }
}

#[test]
fn payload_lengths_count_the_class_header_of_each_segment() {
    let headers = |data_len| {
        let message = message(Class::SA, data_len);
        let mut sender = Sender::new(Class::SA, message.len(), 9).unwrap();
        let segments = drain(&mut sender, &message);
        Vec::from_iter(segments.iter().map(|mad| mad[24..36].to_vec()))
    };
    let data = |flags, number, length| packet([1, 1, flags, 0], number, length)[24..36].to_vec();
    assert_eq!(headers(0), [data(7, 1, 20)]);
    assert_eq!(headers(200), [data(7, 1, 220)]);
    assert_eq!(
        headers(450),
        [data(3, 1, 510), data(1, 2, 0), data(5, 3, 70)]
    );
}

#[test]
fn a_message_needs_rmpp_and_its_headers_and_must_fit_the_length_field() {
    assert!(Sender::new(Class::PERFORMANCE, 1000, 1).is_none());
    assert!(Sender::new(Class::SA, 55, 1).is_none());
    assert!(Sender::new(Class::SA, 1 << 32, 1).is_none());
    assert!(Sender::new(Class::SA, usize::MAX, 1).is_none());
}

#[test]
fn the_sender_keeps_to_the_window_and_ignores_old_acknowledgements() {
    let message = message(Class::SA, 2000);
    let mut sender = Sender::new(Class::SA, message.len(), 1).unwrap();
    assert_eq!(drain(&mut sender, &message).len(), 1);
    assert_eq!(sender.on_ack(ack(2, 5)), Err(RmppStatus::SegmentTooBig));
    assert_eq!(sender.on_ack(ack(1, 4)), Ok(Progress::Acknowledged));
    assert_eq!(drain(&mut sender, &message).len(), 3);
    assert_eq!(sender.on_ack(ack(0, 9)), Ok(Progress::None));
    assert_eq!(sender.on_ack(ack(1, 4)), Ok(Progress::None));
    assert_eq!(sender.on_ack(ack(1, 99)), Ok(Progress::WindowOpened));
    assert_eq!(drain(&mut sender, &message).len(), 6);
    sender.rewind();
    assert_eq!(drain(&mut sender, &message).len(), 9);
    assert_eq!(sender.on_ack(ack(11, 99)), Err(RmppStatus::SegmentTooBig));
    assert!(!sender.is_done());
    assert_eq!(sender.on_ack(ack(10, 99)), Ok(Progress::Acknowledged));
    assert!(sender.is_done());
}

#[test]
fn the_receiver_acknowledges_windows_repeats_a_gap_and_the_end() {
    let mut receiver = Receiver::new(3);
    let mut take = |number, is_last| {
        let bytes = &[];
        let verdict = receiver.on_segment(&Segment {
            number,
            is_last,
            bytes,
        });
        (verdict.append, verdict.ack)
    };
    assert_eq!(take(1, false), (true, Some(ack(1, 4))));
    assert_eq!(take(2, false), (true, None));
    assert_eq!(take(4, false), (false, Some(ack(2, 4))));
    assert_eq!(take(4, false), (false, None));
    assert_eq!(take(2, false), (false, Some(ack(2, 4))));
    assert_eq!(take(3, false), (true, None));
    assert_eq!(take(4, false), (true, Some(ack(4, 7))));
    assert_eq!(take(5, true), (true, Some(ack(5, 7))));
    assert_eq!(take(5, true), (false, Some(ack(5, 7))));
    assert_eq!(take(6, false), (false, None));
}

#[test]
fn each_broken_header_has_its_fault() {
    let cases = [
        ([2, 1, 3, 0], 1, 0, RmppStatus::BadVersion),
        ([1, 5, 1, 0], 1, 0, RmppStatus::BadType),
        ([1, 1, 1, 0], 1, 0, RmppStatus::BadSegment),
        ([1, 1, 3, 0], 2, 0, RmppStatus::BadSegment),
        ([1, 1, 3, 1], 1, 0, RmppStatus::BadStatus),
        ([1, 2, 1, 1], 1, 1, RmppStatus::BadStatus),
        ([1, 3, 1, 118], 0, 0, RmppStatus::BadStatus),
        ([1, 4, 1, 1], 0, 0, RmppStatus::BadStatus),
        ([1, 2, 1, 0], 5, 4, RmppStatus::WindowTooSmall),
    ];
    for (start, segment, length, fault) in cases {
        assert_eq!(Packet::parse(&packet(start, segment, length)), Err(fault));
    }
}

#[test]
fn replies_travel_the_other_way_and_are_never_answered_with_a_fault() {
    let data = packet([1, 1, 3, 0], 1, 500);
    let reversed = |mut mad: Mad| {
        mad[3] = 0x12;
        mad
    };
    let expected = reversed(packet([1, 2, 1, 0], 1, 65));
    assert_eq!(ack(1, 65).in_reply_to(&data), expected);
    for (fault, start) in [
        (RmppStatus::NoResources, [1, 3, 1, 1]),
        (RmppStatus::TookTooLong, [1, 4, 1, 118]),
        (RmppStatus::BadVersion, [1, 4, 1, 125]),
    ] {
        let reply = fault.in_reply_to(&data);
        assert_eq!(reply, reversed(packet(start, 0, 0)));
        assert_eq!(Packet::parse(&reply), Ok(Packet::End));
    }
}

#[derive(Clone, Copy, Debug)]
enum Mishap {
    None,
    Lost,
    Repeated,
    Overtaken,
}

fn mishaps() -> impl Strategy<Value = Vec<Mishap>> {
    let mishap = prop_oneof![
        5 => Just(Mishap::None),
        1 => Just(Mishap::Lost),
        1 => Just(Mishap::Repeated),
        1 => Just(Mishap::Overtaken),
    ];
    prop::collection::vec(mishap, 0..200)
}

/// Returns what the receiver puts together, and how often the sender timed out.
fn transfer(message: &[u8], window: u32, mishaps: &[Mishap]) -> (Vec<u8>, usize) {
    let mut sender = Sender::new(Class(message[1]), message.len(), 1).unwrap();
    let mut receiver = Receiver::new(window);
    let (mut link, mut received, mut timeouts) = (VecDeque::new(), Vec::new(), 0);
    let mut upcoming = mishaps.iter();
    while !sender.is_done() && timeouts <= mishaps.len() {
        link.extend(drain(&mut sender, message));
        let Some(mad) = link.pop_front() else {
            timeouts += 1;
            sender.rewind();
            continue;
        };
        let mishap = upcoming.next().unwrap_or(&Mishap::None);
        if matches!(mishap, Mishap::Repeated | Mishap::Overtaken) {
            link.push_back(mad);
        }
        if matches!(mishap, Mishap::Lost | Mishap::Overtaken) {
            continue;
        }
        assert!(is_active(&mad));
        match Packet::parse(&mad).unwrap() {
            Packet::Data(segment) => {
                let verdict = receiver.on_segment(&segment);
                if verdict.append {
                    received.extend_from_slice(segment.bytes);
                }
                link.extend(verdict.ack.map(|ack| ack.in_reply_to(&mad)));
            }
            Packet::Ack(ack) => drop(sender.on_ack(ack).unwrap()),
            Packet::End => panic!("nobody gave up"),
        }
    }
    assert!(sender.is_done() && receiver.is_complete());
    (received, timeouts)
}

fn rmpp_class() -> impl Strategy<Value = Class> {
    prop::sample::select(vec![Class::SA, Class::DEVICE_MANAGEMENT, Class(0x32)])
}

proptest! {
    #[test]
    fn a_message_survives_any_link(
        class in rmpp_class(),
        data_len in 0..20_000usize,
        window in 1..70u32,
        mishaps in mishaps(),
    ) {
        let message = message(class, data_len);
        let (received, _) = transfer(&message, window, &mishaps);
        prop_assert_eq!(&received[..24], &message[..24]);
        prop_assert_eq!(&received[36..], &message[36..]);
    }

    #[test]
    fn a_sound_link_needs_no_timeout(data_len in 0..20_000usize, window in 1..70u32) {
        prop_assert_eq!(transfer(&message(Class::SA, data_len), window, &[]).1, 0);
    }

    #[test]
    fn any_length_field_leaves_a_first_segment_its_headers(
        mut mad in any_mad(),
        class in rmpp_class(),
        length in prop_oneof![0..300u32, any::<u32>()],
    ) {
        mad[1] = class.0;
        mad[24..36].copy_from_slice(&packet([1, 1, 7, 0], 1, length)[24..36]);
        let Ok(Packet::Data(segment)) = Packet::parse(&mad) else {
            panic!("not a segment");
        };
        let expected = (36 + length as usize).clamp(class.data_offset(), 256);
        prop_assert_eq!(segment.bytes, &mad[..expected]);
    }

    #[test]
    fn no_acknowledgement_draws_a_segment_from_beyond_the_message(
        acks in prop::collection::vec((0..15u32, prop_oneof![0..15u32, any::<u32>()]), 0..30),
    ) {
        let message = message(Class::SA, 2000);
        let mut sender = Sender::new(Class::SA, message.len(), 1).unwrap();
        for (segment, window) in acks {
            let _ = sender.on_ack(ack(segment, window));
            for mad in drain(&mut sender, &message) {
                prop_assert!(matches!(mad[28..32], [0, 0, 0, 1..=10]));
            }
        }
    }
}
