// SPDX-License-Identifier: MIT OR Apache-2.0

//! Makes bad datagrams out of good ones. Their CRCs are right, so they get past the card.

use fastrand::Rng;
use ironband_fabric::{Datagram, Packet};

/// The headers of a datagram, and its payload.
pub type Sample = (Datagram, Vec<u8>);

const MTU: usize = 2048;
/// The headers of a MAD, of RMPP and of the SA end here, and so do those of ARP.
const HEADERS: usize = 56;
const METHOD: usize = 3;
const SET: u8 = 0x02;
const RESPONSE: u8 = 0x80;
/// The low half of a MAD's transaction id. The high one names the agent.
const TRANSACTION: usize = 12;
const EDGES: [u32; 8] = [0, 1, 0x7f, 0x80, 0xffff, 0x7fff_ffff, 0x8000_0000, u32::MAX];

/// A few samples that followed each other, so that the steps of an exchange stay together.
/// Says of each whether its length has changed.
pub fn mutate_run(samples: &[Sample], random: &mut Rng) -> Vec<(Packet, bool)> {
    let start = random.usize(..samples.len());
    let mut run: Vec<_> = samples[start..]
        .iter()
        .take(random.usize(1..8))
        .map(|(headers, payload)| (*headers, payload.clone(), payload.len()))
        .collect();
    let (transaction, turns_round) = (random.u32(..), random.u8(..4) == 0);
    for (headers, payload, _) in &mut run {
        if headers.destination_qp <= 1 {
            put(payload, TRANSACTION, &transaction.to_be_bytes());
            payload[METHOD] ^= if turns_round { RESPONSE } else { 0 };
        }
        for _ in 0..random.u8(1..4) {
            edit(headers, payload, random);
        }
        // Without an M_Key anybody may set a port, and even disable it.
        if let (0, Some(method @ &mut SET)) = (headers.destination_qp, payload.get_mut(METHOD)) {
            *method = 0x01;
        }
    }
    match random.u8(..8) {
        0 => random.shuffle(&mut run),
        1 => run.extend_from_within(..),
        _ => {}
    }
    run.iter()
        .map(|(headers, payload, len)| (headers.packet(payload), payload.len() != *len))
        .collect()
}

fn edit(headers: &mut Datagram, payload: &mut Vec<u8>, random: &mut Rng) {
    let span = if random.bool() {
        HEADERS
    } else {
        payload.len().max(1)
    };
    let at = random.usize(..span);
    match random.u8(..64) {
        0 => payload.truncate(at),
        1 => payload.resize_with(random.usize(..=MTU), || random.u8(..)),
        2 => headers.qkey = random.u32(..),
        3 => headers.pkey = random.u16(..),
        4 => headers.slid = random.u16(..),
        5 => headers.source_qp = random.u32(..1 << 24),
        6 => headers.immediate = Some(random.u32(..)),
        7..20 => put(
            payload,
            at & !3,
            &EDGES[random.usize(..EDGES.len())].to_be_bytes(),
        ),
        20..36 => put(payload, at, &[random.u8(..8)]),
        _ => put(payload, at, &[random.u8(..)]),
    }
}

/// Writes as much of `bytes` as fits.
fn put(payload: &mut [u8], at: usize, bytes: &[u8]) {
    payload
        .iter_mut()
        .skip(at)
        .zip(bytes)
        .for_each(|(to, from)| *to = *from);
}
