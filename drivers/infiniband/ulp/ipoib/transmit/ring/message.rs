// SPDX-License-Identifier: GPL-2.0

//! Posting a packet as a message on a connection.

use super::Ring;
use crate::{
    header::ADDRESS_LEN,
    offload::unfinished,
    transmit::connected::{exceeds, Route},
    transport::SendQp,
};
use ib_core::verbs::{Doorbell, SendWr, WrOpcode};
use ib_wire::ip::Offload;
use kernel::sync::Arc;
use kernel_ext::net::{LockedQueue, SkBuff};

impl Ring {
    /// Gives the card a packet that starts with its link header, or drops it.
    #[inline(never)]
    pub(in crate::transmit) fn post_message(
        &mut self,
        queue: &LockedQueue,
        mut skb: SkBuff,
        route: &Route,
        doorbell: Doorbell,
    ) {
        let imm_data = offload_for(&skb, route).map(|offload| offload.imm_data());
        if imm_data.is_none() {
            let Some(finished) = self.finish(queue, skb) else {
                return;
            };
            skb = finished;
            if exceeds(&skb, route.terms.mtu) {
                return self.refuse(skb, route.terms.mtu);
            }
        }
        let bytes = skb.total_len() - ADDRESS_LEN;
        let outcome = self
            .load(skb, ADDRESS_LEN..ADDRESS_LEN)
            .and_then(|(buffer, load)| {
                let wr = SendWr::new(WrOpcode::Send { imm_data });
                let posting = route.qp.post_send(wr, buffer, doorbell);
                self.note_loaded(queue, posting, load)
            });
        if doorbell == Doorbell::Later {
            self.owe_doorbell(&route.qp);
        }
        self.count(bytes, outcome);
    }

    /// One connection at a time waits for its doorbell.
    fn owe_doorbell(&mut self, qp: &Arc<SendQp>) {
        if !self
            .owed_qp
            .as_ref()
            .is_some_and(|owed| Arc::ptr_eq(owed, qp))
        {
            if let Some(earlier) = self.owed_qp.replace(qp.clone()) {
                earlier.ring_doorbell();
            }
        }
    }
}

/// What the peer of `route` is to finish of `skb`, if anything is left to do and it can.
#[inline]
fn offload_for(skb: &SkBuff, route: &Route) -> Option<Offload> {
    if !route.terms.offloads || exceeds(skb, route.terms.mtu) {
        return None;
    }
    unfinished(skb, Offload::new, |offload| *offload)
}
