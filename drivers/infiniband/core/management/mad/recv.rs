// SPDX-License-Identifier: GPL-2.0

//! The first steps of a received MAD: its checks, its directed route, and the card's own agents.

use super::{
    dispatch::Disposition,
    qp::{Arrival, BATCH},
    recv_snoop::Snooper,
    send_backlog::Egress,
    Destination, DropReason, MadPort, SpecialQp,
};
use crate::{
    device::{Event, Port},
    driver::{MadOutcome, MadRequest, GRH_LEN},
    verbs::{AhAttr, GlobalRoute, LinkAddress, WcStatus, WorkCompletion},
};
use ib_wire::{
    mad::{unsupported_response, Class, Header, Mad, Method, MAD_LEN},
    sa::WELL_KNOWN_GUID,
    smp::Smp,
    Grh, Lid, Qpn, Rate, ServiceLevel,
};
use kernel::{prelude::*, sync::Arc};

/// A datagram as it lies in its receive buffer.
struct RecvMad<'a> {
    wc: &'a WorkCompletion,
    grh: Option<&'a [u8; GRH_LEN]>,
    mad: &'a Mad,
}

pub(super) struct RecvPath {
    pub(super) mad_port: Arc<MadPort>,
    snooper: Option<Snooper>,
}

impl RecvPath {
    pub(super) fn new(mad_port: &Arc<MadPort>, port: &Port) -> Self {
        let needs_snooper = !mad_port.device.attr().features.management_events;
        Self {
            mad_port: mad_port.clone(),
            snooper: needs_snooper.then(|| Snooper::new(port)),
        }
    }

    /// Takes a receive that has ended. A failure of the QP's is not for this to deal with.
    #[doc(alias = "ib_mad_recv_done")]
    pub(super) fn on_completion(&mut self, qp_type: SpecialQp, Arrival { payload, wc }: &Arrival) {
        let is_whole = wc.byte_len as usize >= GRH_LEN + MAD_LEN;
        match (wc.status, payload.first_chunk(), payload.last_chunk()) {
            (WcStatus::Success, Some(grh), Some(mad)) if is_whole => {
                let grh = wc.has_grh.then_some(grh);
                self.on_recv(qp_type, RecvMad { wc, grh, mad });
            }
            (WcStatus::Success | WcStatus::LocalLength, ..) => {
                self.mad_port.count_drop(wc.slid, DropReason::Malformed)
            }
            _ => {}
        }
    }

    fn on_recv(&mut self, qp_type: SpecialQp, recv: RecvMad<'_>) {
        let mut mad = *recv.mad;
        let header = *Header::of(&mad);
        let sender = recv.wc.slid;
        if !header.is_well_formed() || SpecialQp::of(header.class) != qp_type {
            return self.mad_port.count_drop(sender, DropReason::Malformed);
        }
        let port = self.mad_port.port;
        if header.class == Class::SM_DIRECTED && Smp::of_mut(&mut mad).handle_dr_recv(port).is_err()
        {
            return self.mad_port.count_drop(sender, DropReason::Malformed);
        }
        if header.method == Method::TRAP && sender == Lid(0) {
            return self.forward_trap(qp_type, &mad);
        }
        match self.reply_address(qp_type, &recv) {
            Ok(from) => self.route(&mad, &from, Some(&recv)),
            Err(_) => self.mad_port.count_drop(sender, DropReason::Unclaimed),
        }
    }

    /// Takes a batch of the SMPs that this host sends to its own port.
    pub(super) fn loop_back(&mut self) {
        let port = self.mad_port.port;
        for _ in 0..BATCH {
            let dispatcher = &self.mad_port.dispatcher;
            let next = dispatcher
                .lock()
                .sends
                .backlog
                .pop(Egress::Local, |mad, context| (*mad, context));
            let Some((mad, context)) = next else {
                return;
            };
            let from = Destination {
                address: AhAttr::local(port, Lid::PERMISSIVE, ServiceLevel::default()),
                qpn: Qpn::SMI,
                pkey_index: context.to.pkey_index,
            };
            self.route(&mad, &from, None);
            let sends = &mut self.mad_port.dispatcher.lock().sends;
            sends.on_send_done(context.owner, Ok(()));
        }
    }

    /// A card hands its traps to the host, as if they came from LID 0.
    fn forward_trap(&self, qp_type: SpecialQp, trap: &Mad) {
        let Ok(port) = self.mad_port.device.port(self.mad_port.port) else {
            return;
        };
        let attr = port.attr();
        if attr.sm_lid.is_unicast() {
            let manager = Destination {
                address: AhAttr::local(port.number(), attr.sm_lid, attr.sm_sl),
                qpn: qp_type.qpn(),
                pkey_index: port.find_pkey(ib_wire::Pkey::DEFAULT).unwrap_or(0),
            };
            self.reply(trap, &manager);
        }
    }

    /// Fails if the datagram was addressed to a GID that the port does not have.
    fn reply_address(&self, qp_type: SpecialQp, recv: &RecvMad<'_>) -> Result<Destination> {
        let port = self.mad_port.device.port(self.mad_port.port)?;
        let route_back = |grh: &Grh| -> Result<GlobalRoute> {
            let sgid_index = match grh.dgid() {
                gid if gid.guid() == WELL_KNOWN_GUID => 0,
                gid => port.find_gid(gid)?,
            };
            Ok(GlobalRoute {
                dgid: grh.sgid(),
                flow_label: grh.flow_label(),
                sgid_index: sgid_index.try_into()?,
                hop_limit: u8::MAX,
                traffic_class: grh.traffic_class(),
            })
        };
        let wc = recv.wc;
        Ok(Destination {
            address: AhAttr {
                port: port.number(),
                link: LinkAddress::InfiniBand {
                    dlid: wc.slid,
                    src_path_bits: wc.dlid_path_bits,
                },
                sl: wc.sl,
                static_rate: Rate::PORT,
                grh: recv.grh.map(Grh::of).map(route_back).transpose()?,
            },
            qpn: wc.src_qp,
            pkey_index: match qp_type {
                SpecialQp::Smi => 0,
                SpecialQp::Gsi => wc.pkey_index,
            },
        })
    }

    /// Offers `mad` to the device's agents, and then to the host's.
    fn route(&mut self, mad: &Mad, from: &Destination, recv: Option<&RecvMad<'_>>) {
        if Header::of(mad).method.has_response_bit() {
            self.offer_to_agents(mad, from);
            return;
        }
        let mut reply = [0; MAD_LEN];
        match self.offer_to_device(mad, recv, &mut reply) {
            Ok(MadOutcome::Consumed) => {}
            Ok(MadOutcome::Replied) if recv.is_some() => self.reply(&reply, from),
            Ok(MadOutcome::Replied) => {
                self.offer_to_agents(&reply, from);
            }
            declined => {
                // A card fails what it wants dropped in silence, such as a wrong M_Key.
                if !self.offer_to_agents(mad, from) && declined.is_ok() {
                    if let Some(answer) = unsupported_response(mad) {
                        self.reply(&answer, from);
                    }
                }
            }
        }
    }

    fn offer_to_device(
        &mut self,
        mad: &Mad,
        recv: Option<&RecvMad<'_>>,
        reply: &mut Mad,
    ) -> Result<MadOutcome> {
        let MadPort { device, port, .. } = &*self.mad_port;
        // A card checks the key only of what has a sender, and a program's SMP needs the key too.
        let looped_back = WorkCompletion {
            slid: Lid(Smp::of(mad).dr_slid.get()),
            ..WorkCompletion::default()
        };
        let request = MadRequest {
            port: *port,
            mad,
            received: Some(recv.map_or(&looped_back, |recv| recv.wc)),
            grh: recv.and_then(|recv| recv.grh),
        };
        let outcome = device.ops()?.process_mad(&request, reply)?;
        if let (Some(snooper), MadOutcome::Replied) = (&mut self.snooper, outcome) {
            let report = |event| device.events().report(Event::Port(*port, event));
            snooper.watch(mad, reply, report);
        }
        Ok(outcome)
    }

    /// Returns whether an agent took it.
    fn offer_to_agents(&self, mad: &Mad, from: &Destination) -> bool {
        let disposition = self.mad_port.dispatcher.lock().receive(mad, from);
        let is_claimed = !matches!(disposition, Disposition::Unclaimed);
        let outcome = match disposition {
            Disposition::Unclaimed if Header::of(mad).is_response() => Err(DropReason::Unexpected),
            Disposition::Unclaimed => Err(DropReason::Unclaimed),
            Disposition::Dropped(reason) => Err(reason),
            Disposition::Consumed => {
                // At once, so that an agent hears of messages in the order in which they came.
                self.mad_port.report_finished();
                Ok(())
            }
            Disposition::Deliver(slot, received) => slot
                .call(|to| to.on_receive(received))
                .unwrap_or(Err(DropReason::Unclaimed)),
        };
        if let Err(reason) = outcome {
            self.mad_port.count_drop(from.lid(), reason);
        }
        is_claimed
    }

    fn reply(&self, mad: &Mad, to: &Destination) {
        self.mad_port
            .dispatcher
            .lock()
            .sends
            .backlog
            .reply(*mad, to);
    }
}
