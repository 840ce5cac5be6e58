// SPDX-License-Identifier: GPL-2.0

//! What safe code must not be able to do. The test `build/misuse` has this file compiled, and
//! expects the errors that its comments name, on their lines, and no others.

#![forbid(unsafe_code)]
#![allow(dead_code)]

use ib_core::{driver::SendRing, verbs::*};
use kernel::prelude::*;
use kernel_ext::dma::{Bidirectional, Buffer, FromDevice, Segment, Tagged, ToDevice};

type Outgoing = Buffer<ToDevice>;
type Incoming = Buffer<FromDevice>;
type Pair = OwnedQp<Outgoing, Incoming>;

fn free_a_posted_send(qp: &Pair, wr: SendWr<'_>, buffer: KBox<Outgoing>) {
    let _ = qp.post_send(wr, buffer, Doorbell::Now);
    drop(buffer); // E0382
}

fn write_to_a_posted_send(qp: &Pair, wr: SendWr<'_>, mut buffer: KBox<Outgoing>) {
    let bytes = &mut **buffer;
    let _ = qp.post_send(wr, buffer, Doorbell::Now); // E0505
    bytes.fill(0);
}

fn read_a_posted_receive(qp: &Pair, mut buffers: KVec<KBox<Incoming>>) -> u8 {
    let bytes = &**buffers[0];
    let _ = qp.post_recv(&mut buffers); // E0502
    bytes[0]
}

fn read_a_shared_receive(srq: &OwnedSrq<Incoming>, mut buffers: KVec<KBox<Incoming>>) -> u8 {
    let bytes = &**buffers[0];
    let _ = srq.post_recv(&mut buffers); // E0502
    bytes[0]
}

fn touch_what_is_lent(
    qp: &kernel::sync::Arc<Pair>,
    region: FastMr,
    mut buffer: Buffer<Bidirectional>,
    spare: KBox<Outgoing>,
) {
    let _loan = LentMr::new(qp, region, buffer, RemoteAccess::ALL, spare, Doorbell::Now);
    buffer.fill(0); // E0382
}

fn touch_what_peers_can_reach(pd: &Pd, mut buffer: Buffer<Bidirectional>) {
    let _region = RemoteMr::new(pd, buffer, RemoteAccess::ALL);
    buffer.fill(0); // E0382
}

type Borrowing = OwnedQp<Tagged<Outgoing, &'static u8>, Incoming>;

fn post_a_borrowed_tag(qp: &Borrowing, wr: SendWr<'_>, buffer: Outgoing) -> Result {
    let local = 0;
    let tag = &local; // E0597
    let payload = KBox::new(Tagged { buffer, tag }, GFP_KERNEL)?;
    let _ = qp.post_send(wr, payload, Doorbell::Now);
    Ok(())
}

fn receive_into_a_source(srq: &OwnedSrq<Outgoing>, mut buffers: KVec<KBox<Outgoing>>) {
    let _ = srq.post_recv(&mut buffers); // E0599
}

fn post_a_bare_address(qp: &Pair, wr: SendWr<'_>) {
    let _ = qp.post_send(wr, Segment::default(), Doorbell::Now); // E0308
}

fn forge_a_wr_id(qp: &Pair, wr: &SendWr<'_>) -> Result {
    let _ = qp.send_chain(Doorbell::Now)?.post_send(wr); // E0133
    Ok(())
}

fn complete_on_a_cq_of_another_type(pd: &Pd, cq: &OwnedCq<Outgoing>, init: &QpInitAttr) {
    let _ = Pair::new(pd, cq, cq, None, init); // E0308
}

fn feed_a_raw_qp_from_an_owned_srq(pd: &Pd, cq: &Cq, srq: &OwnedSrq<Incoming>, init: &QpInitAttr) {
    let _ = Qp::new(pd, cq, cq, Some(srq), init, None); // E0308
}

fn go_round_the_core(ring: &mut dyn SendRing, wr: &SendWr<'_>) {
    let _ = ring.post_send(wr); // E0133
}
