// SPDX-License-Identifier: MIT OR Apache-2.0

//! Unfinished packets, and the joining of TCP segments.

use ib_wire::ip::{Aggregate, Headers, Offload, Segmenter, Transport, IPV4, IPV6};
use proptest::prelude::*;

const TCP: u8 = 6;
const UDP: u8 = 17;
const ACK: u8 = 0x10;
const PSH: u8 = 0x08;
const FIN: u8 = 0x01;
const CWR: u8 = 0x80;

/// RFC 1071, word by word.
fn sum(bytes: &[u8]) -> u16 {
    let word = |pair: &[u8]| u16::from_be_bytes([pair[0], pair.get(1).copied().unwrap_or(0)]);
    bytes.chunks(2).map(word).fold(0, |sum: u16, word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    })
}

fn native_sum(bytes: &[u8]) -> u32 {
    u16::from_ne_bytes(sum(bytes).to_be_bytes()).into()
}

fn put16(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

/// What the segments of one large packet have in common.
#[derive(Clone, Debug)]
struct Stream {
    ethertype: u16,
    addresses: [u8; 32],
    id: u16,
    sequence: u32,
    has_timestamps: bool,
    mss: usize,
}

impl Stream {
    fn ip_len(&self) -> usize {
        if self.ethertype == IPV4 {
            20
        } else {
            40
        }
    }

    fn headers_len(&self) -> usize {
        self.ip_len() + if self.has_timestamps { 32 } else { 20 }
    }

    fn ip_packet(&self, id: u16, protocol: u8, body: &[u8]) -> Vec<u8> {
        let mut header;
        if self.ethertype == IPV4 {
            header = [
                &[0x45, 0, 0, 0, 0, 0, 0x40, 0, 64, protocol, 0, 0],
                &self.addresses[..8],
            ]
            .concat();
            put16(&mut header, 2, 20 + body.len() as u16);
            put16(&mut header, 4, id);
            let checksum = !sum(&header);
            put16(&mut header, 10, checksum);
        } else {
            header = [&[0x60, 1, 2, 3, 0, 0, protocol, 64], &self.addresses[..]].concat();
            put16(&mut header, 4, body.len() as u16);
        }
        [&header, body].concat()
    }

    fn pseudo_header(&self, protocol: u8, len: usize) -> Vec<u8> {
        let addresses = &self.addresses[..if self.ethertype == IPV4 { 8 } else { 32 }];
        [addresses, &[0, protocol], &(len as u16).to_be_bytes()].concat()
    }

    /// The `count` segments from the `first` on, as one packet whose checksum is unfinished.
    fn unfinished(&self, first: usize, count: usize, flags: u8) -> Vec<u8> {
        let mut tcp = vec![7; self.headers_len() - self.ip_len()];
        let offset = first * self.mss;
        tcp[4..8].copy_from_slice(&self.sequence.wrapping_add(offset as u32).to_be_bytes());
        (tcp[12], tcp[13]) = (tcp.len() as u8 * 4, flags);
        tcp.extend((offset..offset + count * self.mss).map(|at| (at % 251) as u8));
        let partial = sum(&self.pseudo_header(TCP, tcp.len()));
        put16(&mut tcp, 16, partial);
        self.ip_packet(self.id.wrapping_add(first as u16), TCP, &tcp)
    }

    fn segment(&self, nth: usize, flags: u8) -> Vec<u8> {
        let mut packet = self.unfinished(nth, 1, flags);
        let checksum = !sum(&packet[self.ip_len()..]);
        put16(&mut packet, self.ip_len() + 16, checksum);
        packet
    }

    fn cut(&self, packet: &[u8], finishes: bool) -> Vec<Vec<u8>> {
        let mut segmenter =
            Segmenter::new(self.ethertype, packet, packet.len(), self.mss as u16).unwrap();
        let (headers, payload) = packet.split_at(segmenter.offload().headers.payload_start.into());
        let mut segments = Vec::new();
        loop {
            let (piece, mut segment) = (segmenter.piece(), headers.to_vec());
            let payload = &payload[piece.payload];
            segmenter
                .cut(&mut segment, finishes.then(|| native_sum(payload)))
                .unwrap();
            segments.push([&segment, payload].concat());
            if piece.is_last {
                return segments;
            }
        }
    }

    fn start(&self, first: &[u8]) -> Option<Aggregate> {
        Aggregate::start(self.ethertype, first, 16, u16::MAX)
    }

    /// Whether IPv4's id or its checksum wraps after the `nth` segment.
    fn wraps_after(&self, nth: usize) -> bool {
        let packet = self.segment(nth, ACK);
        self.ethertype == IPV4 && (packet[4..6] == [0xff; 2] || packet[10..12] == [0; 2])
    }
}

prop_compose! {
    fn any_stream()(
        ethertype in prop_oneof![Just(IPV4), Just(IPV6)],
        addresses: [u8; 32],
        id in prop_oneof![4 => any::<u16>(), 1 => 0xfff0u16..],
        sequence in prop_oneof![any::<u32>(), 0xffff_f000u32..],
        has_timestamps: bool,
        mss in prop_oneof![8..300usize, Just(1992), Just(4040), Just(9000)],
    ) -> Stream {
        Stream { ethertype, addresses, id, sequence, has_timestamps, mss }
    }
}

proptest! {
    #[test]
    fn joined_segments_are_the_packet_that_they_were_cut_from(
        stream in any_stream(),
        pushed in 1..24usize,
        max_len in prop_oneof![Just(u16::MAX), 10_000..u16::MAX],
    ) {
        let flags = |nth| if nth == pushed { ACK | PSH } else { ACK };
        let mut joined = stream.segment(0, ACK);
        let mut aggregate = Aggregate::start(stream.ethertype, &joined, 16, max_len).unwrap();
        prop_assert!(aggregate.has_good_checksum(&joined, native_sum));
        let mut count = 1;
        loop {
            let packet = stream.segment(count, flags(count));
            let must_end = count == 16
                || count > pushed
                || stream.wraps_after(count - 1)
                || joined.len() + stream.mss >= max_len.into();
            let next = aggregate.next_segment(stream.ethertype, &packet);
            prop_assert_eq!(next.is_none(), must_end, "segment {}", count);
            let Some(segment) = next else { break };
            prop_assert!(aggregate.has_good_checksum(&packet, native_sum));
            joined.extend(&packet[aggregate.payload_start()..]);
            aggregate.push(segment);
            count += 1;
        }
        let offload = aggregate.finish(&mut joined);
        if count == 1 {
            prop_assert_eq!((offload, joined), (None, stream.segment(0, ACK)));
        } else {
            prop_assert_eq!(&joined, &stream.unfinished(0, count, flags(count - 1)));
            let mss = stream.mss as u16;
            prop_assert_eq!(offload, Offload::new(stream.ethertype, &joined, joined.len(), mss));
        }
    }

    #[test]
    fn a_packet_is_cut_into_its_segments(
        stream in any_stream(),
        count in 1..7usize,
        flags: u8,
        finishes: bool,
    ) {
        let expected = (0..count).map(|nth| {
            let first_only = if nth == 0 { 0 } else { CWR };
            let last_only = if nth == count - 1 { 0 } else { FIN | PSH };
            let flags = flags & !(first_only | last_only);
            if finishes { stream.segment(nth, flags) } else { stream.unfinished(nth, 1, flags) }
        });
        let packet = stream.unfinished(0, count, flags);
        prop_assert_eq!(stream.cut(&packet, finishes), Vec::from_iter(expected));
    }

    #[test]
    fn udp_is_cut_into_datagrams_with_good_checksums(
        stream in any_stream(),
        payload in prop::collection::vec(any::<u8>(), 1..1000),
    ) {
        let datagram = |nth: usize, payload: &[u8], finishes: bool| {
            let mut udp = [&[1, 2, 3, 4, 0, 0, 0, 0], payload].concat();
            let len = udp.len();
            put16(&mut udp, 4, len as u16);
            put16(&mut udp, 6, sum(&stream.pseudo_header(UDP, len)));
            if finishes {
                let checksum = Some(!sum(&udp)).filter(|&it| it != 0);
                put16(&mut udp, 6, checksum.unwrap_or(0xffff));
            }
            stream.ip_packet(stream.id.wrapping_add(nth as u16), UDP, &udp)
        };
        for finishes in [false, true] {
            let expected = payload.chunks(stream.mss).enumerate();
            let expected = Vec::from_iter(expected.map(|(nth, it)| datagram(nth, it, finishes)));
            prop_assert_eq!(stream.cut(&datagram(0, &payload, false), finishes), expected);
        }
    }

    #[test]
    fn a_segment_that_differs_in_any_bit_is_not_joined(
        stream in any_stream(),
        at: prop::sample::Index,
        is_in_headers: bool,
        bit in 0..8u8,
    ) {
        let aggregate = stream.start(&stream.segment(0, ACK)).unwrap();
        let mut packet = stream.segment(1, ACK);
        let at = at.index(if is_in_headers { stream.headers_len() } else { packet.len() });
        packet[at] ^= 1u8 << bit;
        let in_tcp = at.wrapping_sub(stream.ip_len());
        let is_checked_elsewhere =
            at >= stream.headers_len() || matches!((in_tcp, 1u8 << bit), (16 | 17, _) | (13, PSH));
        if is_checked_elsewhere {
            prop_assert!(!aggregate.has_good_checksum(&packet, native_sum));
        } else {
            prop_assert!(aggregate.next_segment(stream.ethertype, &packet).is_none());
        }
    }

    #[test]
    fn only_plain_data_starts_a_run(stream in any_stream(), flags: u8) {
        let starts = stream.start(&stream.segment(0, flags)).is_some();
        prop_assert_eq!(starts, flags & !0x40 == ACK);
        let mut packet = stream.segment(0, ACK);
        prop_assert!(Aggregate::start(stream.ethertype, &packet, 16, 0).is_none(), "GRO is off");
        packet[10] ^= 1;
        prop_assert_eq!(stream.start(&packet).is_none(), stream.ethertype == IPV4);
    }

    #[test]
    fn an_offload_survives_its_immediate_data(stream in any_stream(), count in 1..7usize) {
        let packet = stream.unfinished(0, count, ACK);
        let (head, mss) = (&packet[..stream.headers_len()], stream.mss as u16);
        let offload = Offload::new(stream.ethertype, head, packet.len(), mss).unwrap();
        let headers = Headers {
            transport: Transport::Tcp,
            transport_start: stream.ip_len() as u8,
            payload_start: stream.headers_len() as u8,
        };
        prop_assert_eq!(offload, Offload { headers, mss });
        let [high, low] = mss.to_be_bytes();
        prop_assert_eq!(offload.imm_data(), [0, 0, high, low]);
        let read = |imm, head, len| Offload::from_imm_data(imm, stream.ethertype, head, len);
        prop_assert_eq!(read([0, 0, high, low], &packet, packet.len()), Some(offload));

        prop_assert_eq!(read([0, 1, high, low], head, packet.len()), None);
        prop_assert_eq!(read([0, 0, 0, 7], head, packet.len()), None);
        prop_assert_eq!(read([0; 4], &head[..head.len() - 1], packet.len()), None);
        for len in [packet.len() - 1, packet.len() + 1] {
            prop_assert_eq!(read([0; 4], head, len), None);
        }
        prop_assert_eq!(Offload::new(stream.ethertype ^ IPV4 ^ IPV6, head, packet.len(), 0), None);
    }

    #[test]
    fn only_tcp_and_udp_cross_unfinished(stream in any_stream(), protocol: u8) {
        let mut body = [0x50; 20];
        put16(&mut body, 4, 20);
        let packet = stream.ip_packet(1, protocol, &body);
        let offload = Offload::new(stream.ethertype, &packet, packet.len(), 0);
        prop_assert_eq!(offload.is_some(), matches!(protocol, TCP | UDP));
    }

    #[test]
    fn udp_is_cut_into_128_datagrams_at_most(stream in any_stream(), mss in 1..400u16) {
        for (extra, is_taken) in [(0, true), (1, false)] {
            let mut udp = vec![0; 8 + 128 * usize::from(mss) + usize::from(extra)];
            put16(&mut udp, 4, 8 + 128 * mss + extra);
            let packet = stream.ip_packet(1, UDP, &udp);
            let offload = Offload::new(stream.ethertype, &packet, packet.len(), mss);
            prop_assert_eq!(offload.is_some(), is_taken);
        }
    }

    #[test]
    fn udp_with_another_length_is_left_to_the_stack(stream in any_stream(), claimed in 0..128u16) {
        let mut udp = [0; 108];
        put16(&mut udp, 4, claimed);
        let packet = stream.ip_packet(1, UDP, &udp);
        let (ethertype, len, is_right) = (stream.ethertype, packet.len(), claimed == 108);
        prop_assert_eq!(Offload::new(ethertype, &packet, len, 10).is_some(), is_right);
        prop_assert_eq!(Segmenter::new(ethertype, &packet, len, 10).is_some(), is_right);
    }

    #[test]
    fn a_fragment_does_not_cross_unfinished(stream in any_stream(), fragment: u16) {
        let stream = Stream { ethertype: IPV4, ..stream };
        let mut packet = stream.unfinished(0, 1, ACK);
        put16(&mut packet, 6, fragment | 0x2000);
        prop_assert_eq!(Offload::new(IPV4, &packet, packet.len(), 0), None);
    }

    #[test]
    fn mutated_packets_are_survived(
        stream in any_stream(),
        changes in prop::collection::vec((0..80usize, any::<u8>()), 0..4),
    ) {
        let stream = Stream { mss: 80, ..stream };
        let mut input = [stream.segment(0, ACK), stream.segment(1, ACK)].concat();
        changes.into_iter().for_each(|(at, byte)| input[at] = byte);
        crate::survival::ip_packets(&input);
    }
}
