// SPDX-License-Identifier: GPL-2.0

//! Cutting a large packet into datagrams, where the card cannot.
//!
//! Each has headers of its own and a part of the packet's mapping, which costs a third of what the
//! stack would spend on an skb for each.

use super::Ring;
use crate::{
    header::{LinkHeader, ADDRESS_LEN, WIRE_LEN},
    mtu,
    offload::unfinished,
    transmit::Link,
};
use ib_core::verbs::{Ah, Doorbell, SendFlag, SendFlags, SendWr};
use ib_wire::{ip::Segmenter, Qkey, Qpn};
use kernel::prelude::*;
use kernel_ext::net::{Features, LargePacket, LockedQueue, SkBuff};

/// A packet whose next segment waits for room in the ring.
pub(super) struct Cutting {
    packet: LargePacket,
    segmenter: Segmenter,
    ah: Ah,
    qpn: Qpn,
    qkey: Qkey,
    has_card_checksums: bool,
}

impl Ring {
    /// Posts as many segments as there is room for. [`Self::post_segments`] does the rest.
    #[inline(never)]
    pub(super) fn start_cutting(
        &mut self,
        queue: &LockedQueue,
        mut skb: SkBuff,
        link: &Link,
        (ah, qpn): (&Ah, Qpn),
    ) {
        let Some(segmenter) = self.segmenter_for(&skb) else {
            // The stack's own way makes a packet of each segment.
            let outcome = skb.segment_into(queue, self.datagram_offloads, &mut self.finished);
            return self.shared.sent.dropped.add(outcome.is_err().into());
        };
        let headers_len = usize::from(segmenter.offload().headers.payload_start);
        if headers_len + segmenter.piece().payload.len() > mtu::for_ip(link.mtu) as usize {
            return self.refuse(skb, mtu::for_ip(link.mtu));
        }
        let checksums = skb.needed_features().without(Features::SEGMENTATION);
        let load = Self::orphan(&mut skb);
        let headers = ADDRESS_LEN..size_of::<LinkHeader>() + headers_len;
        let Ok(packet) = LargePacket::new(self.shared.device().parent(), skb, headers) else {
            return self.shared.sent.dropped.add(1);
        };
        self.count_load(queue, load);
        self.cutting = Some(Cutting {
            packet,
            segmenter,
            ah: ah.clone(),
            qpn,
            qkey: link.qkey,
            has_card_checksums: self.datagram_offloads.contains(checksums),
        });
        self.post_segments(queue);
    }

    fn segmenter_for(&self, skb: &SkBuff) -> Option<Segmenter> {
        // A segment may need an SGE for its headers, the packet's head, and every fragment.
        let fits = skb.fragment_count() + 2 <= self.shared.transport.cap.max_send_sge as usize;
        unfinished(skb, Segmenter::new, Segmenter::offload)
            .filter(|_| fits && !skb.has_shared_fragments())
    }

    /// Goes on with the packet that is being cut, until it is done or the ring is full.
    pub(in crate::transmit) fn post_segments(&mut self, queue: &LockedQueue) {
        let Some(mut cutting) = self.cutting.take() else {
            return;
        };
        while !self.is_full() {
            let piece = cutting.segmenter.piece();
            let bytes = cutting.packet.headers_len() + piece.payload.len();
            let outcome = self.post_segment(&mut cutting);
            self.count(bytes, outcome);
            if piece.is_last || outcome.is_err() {
                self.cutting = Some(cutting);
                return self.stop_cutting(queue);
            }
        }
        self.cutting = Some(cutting);
    }

    #[inline]
    fn post_segment(&mut self, cutting: &mut Cutting) -> Result {
        let Cutting {
            packet, segmenter, ..
        } = cutting;
        let piece = segmenter.piece();
        let mut buffer = self.free.pop().ok_or(ENOBUFS)?;
        let mut flags = SendFlags::empty();
        let mut sum = None;
        if cutting.has_card_checksums {
            flags |= SendFlag::IpCsum;
        } else {
            sum = packet.checksum(piece.payload.clone());
        }
        if piece.is_last || self.is_full() {
            flags |= SendFlag::Signaled;
        }
        let rewrite = |headers: &mut [u8]| segmenter.cut(headers.get_mut(WIRE_LEN..)?, sum);
        if let Err(error) = buffer.load_segment(packet, piece.payload, rewrite) {
            let _ = self.free.push_within_capacity(buffer);
            return Err(error);
        }
        let wr = SendWr {
            flags,
            ..SendWr::ud(&cutting.ah, cutting.qpn, cutting.qkey)
        };
        let posting = self
            .shared
            .transport
            .qp
            .post_send(wr, buffer, Doorbell::Later);
        self.owes_doorbell = true;
        self.note(posting)
    }

    /// Leaves the packet that is being cut to the segments that have been posted.
    pub(in crate::transmit) fn stop_cutting(&mut self, queue: &LockedQueue) {
        if let Some(skb) = self.cutting.take().and_then(|it| it.packet.into_skb()) {
            self.loaded -= 1;
            queue.credit(skb.total_len() as u32);
        }
    }
}
