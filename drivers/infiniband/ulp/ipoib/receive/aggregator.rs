// SPDX-License-Identifier: GPL-2.0

//! Passing datagrams up, with one skb for a run of TCP segments.

use super::NETWORK_OFFSET;
use crate::offload::checksum_of;
use ib_wire::ip::Aggregate;
use kernel::prelude::*;
use kernel_ext::net::{ip::checksum, napi, Frame, Inbound, PacketType, RecvBuffer, RecvPool};

/// Half of the segments of a large packet, at the default MTU. All would not fit one skb, and GRO
/// joins the halves.
const MAX_SEGMENTS: u16 = 16;

/// A run's checksum is not looked at again, so each segment's must be good.
#[inline]
fn may_join(aggregate: &Aggregate, frame: &Frame, packet: &[u8]) -> bool {
    frame.packet_type == PacketType::Host
        && (frame.checksum_ok || aggregate.has_good_checksum(packet, checksum))
}

/// Lasts for one poll, which must end with [`Self::flush`].
pub(super) struct Aggregator<'a> {
    napi: &'a napi::Context,
    /// The run so far.
    open: Option<(Inbound<'a>, Aggregate)>,
}

impl<'a> Aggregator<'a> {
    #[inline]
    pub(super) fn new(napi: &'a napi::Context) -> Self {
        Self { napi, open: None }
    }

    /// Takes the datagram in `buffer`, and leaves that fit to be posted again.
    #[inline]
    pub(super) fn take(
        &mut self,
        pool: &mut RecvPool,
        buffer: &mut RecvBuffer,
        frame: &Frame,
    ) -> Result {
        if let Some((joined, aggregate)) = &mut self.open {
            let packet = buffer.get(NETWORK_OFFSET..frame.bytes.end).ok_or(EINVAL)?;
            let next = aggregate.next_segment(frame.protocol, packet);
            if let Some(segment) = next.filter(|_| may_join(aggregate, frame, packet)) {
                let payload = NETWORK_OFFSET + aggregate.payload_start()..frame.bytes.end;
                pool.append(joined, buffer, payload)?;
                aggregate.push(segment);
                return Ok(());
            }
            self.close();
        }
        if frame.bytes.len() > RecvPool::MAX_COPIED {
            return self.take_long(pool, buffer, frame.clone());
        }
        pool.take_packet(self.napi, buffer, frame)
            .map(Inbound::pass_up)
    }

    /// Starts a run with the datagram, if it can.
    #[inline(never)]
    fn take_long(
        &mut self,
        pool: &mut RecvPool,
        buffer: &mut RecvBuffer,
        mut frame: Frame,
    ) -> Result {
        let packet = buffer.get(NETWORK_OFFSET..frame.bytes.end).ok_or(EINVAL)?;
        let max_len = self.napi.gro_max_size().try_into().unwrap_or(u16::MAX);
        let aggregate = Aggregate::start(frame.protocol, packet, MAX_SEGMENTS, max_len)
            .filter(|aggregate| may_join(aggregate, &frame, packet));
        frame.checksum_ok |= aggregate.is_some();
        let first = pool.take_packet(self.napi, buffer, &frame)?;
        match aggregate {
            Some(aggregate) => self.open = Some((first, aggregate)),
            None => first.pass_up(),
        }
        Ok(())
    }

    /// Passes up what is left.
    #[inline]
    pub(super) fn flush(&mut self) {
        if self.open.is_some() {
            self.close();
        }
    }

    #[inline(never)]
    fn close(&mut self) {
        let Some((mut joined, aggregate)) = self.open.take() else {
            return;
        };
        let Some(offload) = aggregate.finish(joined.head_mut()) else {
            return joined.pass_up();
        };
        // The head has all of the first segment, so this cannot fail.
        let _ = joined.pass_up_unfinished(checksum_of(offload.headers, 0), offload.mss);
    }
}
