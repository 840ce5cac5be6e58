// SPDX-License-Identifier: GPL-2.0

//! Posting a packet as a datagram.

use super::Ring;
use crate::{header::ADDRESS_LEN, mtu, transmit::Link};
use core::ops::Range;
use ib_core::verbs::{Ah, Doorbell, SendFlag, SendFlags, SendWr, WrOpcode};
use ib_wire::Qpn;
use kernel::prelude::*;
use kernel_ext::net::{LockedQueue, SkBuff};

/// How many inline sends go unsignaled before the end of a burst is signaled. Those behind the last
/// signaled one keep their slots, so a signal within a burst would leave the next a smaller ring.
const UNSIGNALED: u8 = 15;

/// The same within a long burst: under half of the smallest ring, at which a stopped queue wakes.
const MAX_UNSIGNALED: u8 = 47;

impl Ring {
    /// Gives the card a packet that starts with its link header as a datagram, or drops it.
    #[inline]
    pub(in crate::transmit) fn post_datagram(
        &mut self,
        queue: &LockedQueue,
        mut skb: SkBuff,
        link: &Link,
        to: (&Ah, Qpn),
        doorbell: Doorbell,
    ) {
        let offloads = skb.needed_features();
        let mut flags = SendFlags::empty();
        if !self.datagram_offloads.contains(offloads) {
            if skb.mss() != 0 {
                return self.start_cutting(queue, skb, link, to);
            }
            if skb.finish_checksum().is_err() {
                return self.shared.sent.dropped.add(1);
            }
        } else if !offloads.is_empty() {
            flags |= SendFlag::IpCsum;
        }
        let bytes = skb.total_len() - ADDRESS_LEN;
        let outcome =
            if bytes <= self.shared.transport.cap.max_inline_data as usize && skb.mss() == 0 {
                self.post_inline(queue, skb, link, to, flags, doorbell)
            } else {
                self.post_mapped(queue, skb, link, to, flags, doorbell)
            };
        if outcome.is_ok() {
            self.owes_doorbell = doorbell == Doorbell::Later;
        }
        self.count(bytes, outcome);
    }

    #[inline(never)]
    fn post_inline(
        &mut self,
        queue: &LockedQueue,
        skb: SkBuff,
        link: &Link,
        (ah, qpn): (&Ah, Qpn),
        flags: SendFlags,
        doorbell: Doorbell,
    ) -> Result {
        let Some(inline_data @ [_, ..]) = skb.bytes_from(ADDRESS_LEN, &mut self.scratch) else {
            return Err(EFAULT);
        };
        let empty = self.free.pop().ok_or(ENOBUFS)?;
        let mut wr = SendWr {
            inline_data,
            flags,
            ..SendWr::ud(ah, qpn, link.qkey)
        };
        let limit = match doorbell {
            Doorbell::Now => UNSIGNALED,
            Doorbell::Later => MAX_UNSIGNALED,
        };
        let mut unsignaled = 0;
        if self.unsignaled < limit {
            unsignaled = self.unsignaled + 1;
        } else {
            wr.flags |= SendFlag::Signaled;
        }
        let posting = self.shared.transport.qp.post_send(wr, empty, doorbell);
        self.note(posting)?;
        self.unsignaled = unsignaled;
        queue.consume(skb);
        Ok(())
    }

    #[inline(never)]
    fn post_mapped(
        &mut self,
        queue: &LockedQueue,
        skb: SkBuff,
        link: &Link,
        (ah, qpn): (&Ah, Qpn),
        flags: SendFlags,
        doorbell: Doorbell,
    ) -> Result {
        let mut wr = SendWr::ud(ah, qpn, link.qkey);
        wr.flags |= flags;
        let header = match plan_lso(&skb, link, &mut wr) {
            Ok(header) => header,
            Err(error) => return Err(self.give_up(skb, link, error)),
        };
        let (buffer, load) = self.load(skb, header)?;
        let posting = self.shared.transport.qp.post_send(wr, buffer, doorbell);
        self.note_loaded(queue, posting, load)
    }

    #[cold]
    fn give_up(&mut self, skb: SkBuff, link: &Link, error: Error) -> Error {
        if error == EMSGSIZE {
            self.tell_sender(skb, mtu::for_ip(link.mtu));
        }
        error
    }
}

/// Says in `wr` how the card is to cut a packet, and returns the bytes that it repeats for that.
/// Fails with `EMSGSIZE` if a datagram would exceed the link's MTU, which would stop the QP.
#[inline]
fn plan_lso(skb: &SkBuff, link: &Link, wr: &mut SendWr<'_>) -> Result<Range<usize>> {
    let (header_end, len) = match skb.mss() {
        0 => (ADDRESS_LEN, skb.total_len()),
        mss => {
            let headers_len = skb.tcp_headers_len();
            if headers_len <= ADDRESS_LEN {
                return Err(EINVAL);
            }
            wr.opcode = WrOpcode::Lso { mss };
            (headers_len, headers_len.saturating_add(mss.into()))
        }
    };
    if len > ADDRESS_LEN + link.mtu.bytes() as usize {
        return Err(EMSGSIZE);
    }
    Ok(ADDRESS_LEN..header_end)
}
