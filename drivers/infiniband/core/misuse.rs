// SPDX-License-Identifier: GPL-2.0

//! What safe code must not be able to do. The test `build/misuse` has this file compiled, and
//! expects the errors that its comments name, on their lines, and no others.

#![forbid(unsafe_code)]
#![allow(dead_code)]

use ib_core::{
    driver::{RawSend, SendRing},
    verbs::{Doorbell, Pd, Qp, RemoteAccess, RemoteMr, Srq, UdSend},
};
use kernel::prelude::*;
use kernel_ext::dma::{Bidirectional, Buffer, FromDevice, Segment, Tagged, ToDevice};

type Outgoing = Buffer<ToDevice>;
type Incoming = Buffer<FromDevice>;
type Pair = Qp<Outgoing, Incoming>;

fn free_a_posted_send(qp: &Pair, send: &UdSend<'_>, buffer: Outgoing) {
    let _ = qp.post_send(send, buffer, Doorbell::Now);
    drop(buffer); // E0382
}

fn write_to_a_posted_send(qp: &Pair, send: &UdSend<'_>, mut buffer: Outgoing) {
    let bytes = &mut *buffer;
    let _ = qp.post_send(send, buffer, Doorbell::Now); // E0505
    bytes.fill(0);
}

fn read_a_posted_receive(qp: &Pair, mut buffers: KVec<Incoming>) -> u8 {
    let bytes = &*buffers[0];
    let _ = qp.post_recv(&mut buffers); // E0502
    bytes[0]
}

fn read_a_shared_receive(srq: &Srq<Incoming>, mut buffers: KVec<Incoming>) -> u8 {
    let bytes = &*buffers[0];
    let _ = srq.post(&mut buffers); // E0502
    bytes[0]
}

fn touch_what_peers_can_reach(pd: &Pd, mut buffer: Buffer<Bidirectional>) {
    let _region = RemoteMr::new(pd, buffer, RemoteAccess::ALL);
    buffer.fill(0); // E0382
}

fn post_a_borrowed_tag(
    qp: &Qp<Tagged<Outgoing, &'static u8>, Incoming>,
    send: &UdSend<'_>,
    buffer: Outgoing,
) {
    let local = 0;
    let tag = &local; // E0597
    let _ = qp.post_send(send, Tagged { buffer, tag }, Doorbell::Now);
}

fn receive_into_what_the_card_may_only_read(srq: &Srq<Outgoing>, mut buffers: KVec<Outgoing>) {
    let _ = srq.post(&mut buffers); // E0599
}

fn post_a_bare_address(qp: &Pair, send: &UdSend<'_>) {
    let _ = qp.post_send(send, Segment::default(), Doorbell::Now); // E0308
}

fn go_round_the_core(ring: &mut dyn SendRing, send: &RawSend<'_>) {
    let _ = ring.post(send); // E0133
}
