// SPDX-License-Identifier: GPL-2.0

//! A port's worker: it carries datagrams between the QPs, the device's agents and the exchange.

use super::{
    dispatch::Fate,
    qp::{Arrival, Queues, BATCH},
    recv_snoop::Snooper,
    send_backlog::Exit,
    Destination, Interface, Loss, Service,
};
use crate::{
    device::{Event, Port},
    driver::{MadOutcome, MadRequest},
    verbs::{AhAttr, GlobalRoute, LinkAddress, Mr, Pd, WorkCompletion},
};
use ib_wire::{
    mad::{refusal, Class, Header, Mad, Method, MAD_LEN},
    sa::WELL_KNOWN_GUID,
    smp::Smp,
    Grh, Lid, Qpn, Rate, ServiceLevel,
};
use kernel::{prelude::*, sync::Arc};

pub(super) struct Engine {
    queues: KVec<Queues>,
    pd: Pd,
    router: Router,
}

impl Engine {
    pub(super) fn new(service: &Arc<Service>, port: &Port) -> Result<Self> {
        let pd = Pd::new(&service.device)?;
        pd.set_user(c"ib_core");
        let mr = Mr::local(&pd)?;
        let mut queues = KVec::new();
        for interface in [Interface::Subnet, Interface::General] {
            queues.push(Queues::new(service, interface, &mr)?, GFP_KERNEL)?;
        }
        let needs_snooper = !service.device.attr().features.management_events;
        let router = Router {
            service: service.clone(),
            snooper: needs_snooper.then(|| Snooper::new(port)),
        };
        Ok(Self { queues, pd, router })
    }

    /// Does a bounded share of each kind of work, and arranges to be called again.
    pub(super) fn run(&mut self) {
        for queues in &mut self.queues {
            queues.complete_sends();
            queues.receive(|interface, arrival| self.router.on_arrival(interface, arrival));
        }
        self.router.loop_back();

        let service = &self.router.service;
        let mut pause = service.exchange.lock().expire();
        for queues in &mut self.queues {
            pause = [pause, queues.recover()].into_iter().flatten().min();
            queues.transmit(&self.pd);
            queues.arm();
        }
        service.report_finished();

        if !service.exchange.lock().sends.outbox.is_empty(Exit::Local) {
            service.worker.schedule();
        } else if let Some(pause) = pause {
            service.worker.schedule_after(pause);
        }
    }
}

/// Finds each datagram its taker.
struct Router {
    service: Arc<Service>,
    snooper: Option<Snooper>,
}

impl Router {
    fn on_arrival(&mut self, interface: Interface, arrival: Arrival<'_>) {
        let mut mad = *arrival.mad;
        let (header, sender) = (*Header::of(&mad), arrival.work.source_lid);
        if !header.is_well_formed() || Interface::of(header.class) != interface {
            return self.service.lose(sender, Loss::Malformed);
        }
        let port = self.service.port;
        if header.class == Class::SM_DIRECTED && Smp::of_mut(&mut mad).arrive(port).is_err() {
            return self.service.lose(sender, Loss::Malformed);
        }
        if header.method == Method::TRAP && sender == Lid(0) {
            return self.forward_trap(interface, mad);
        }
        match self.way_back(interface, &arrival) {
            Ok(from) => self.route(&mad, &from, Some(&arrival)),
            Err(_) => self.service.lose(sender, Loss::Unclaimed),
        }
    }

    /// Takes a batch of the SMPs that this host sends to its own port.
    fn loop_back(&mut self) {
        for _ in 0..BATCH {
            let next = self.service.exchange.lock().sends.outbox.pop(Exit::Local);
            let Some((mad, label)) = next else {
                return;
            };
            let from = Destination {
                address: AhAttr::local(self.service.port, Lid::PERMISSIVE, ServiceLevel::default()),
                qpn: Qpn::SMI,
                pkey_index: label.to.pkey_index,
            };
            self.route(&mad, &from, None);
            let sends = &mut self.service.exchange.lock().sends;
            sends.on_departure(label.owner, Ok(()));
        }
    }

    /// A card hands its traps to the host, as if they came from LID 0.
    fn forward_trap(&self, interface: Interface, trap: Mad) {
        let Ok(port) = self.service.device.port(self.service.port) else {
            return;
        };
        let attr = port.attr();
        if attr.sm_lid.is_unicast() {
            let manager = Destination {
                address: AhAttr::local(port.number(), attr.sm_lid, attr.sm_sl),
                qpn: interface.qpn(),
                pkey_index: port.find_pkey(ib_wire::Pkey::DEFAULT).unwrap_or(0),
            };
            self.reply(trap, &manager);
        }
    }

    /// Fails if the datagram was addressed to a GID that the port does not have.
    fn way_back(&self, interface: Interface, arrival: &Arrival<'_>) -> Result<Destination> {
        let port = self.service.device.port(self.service.port)?;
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
        let work = arrival.work;
        Ok(Destination {
            address: AhAttr {
                port: port.number(),
                link: LinkAddress::InfiniBand {
                    dlid: work.source_lid,
                    src_path_bits: work.dlid_path_bits,
                },
                sl: work.sl,
                static_rate: Rate::PORT,
                grh: arrival.grh.map(Grh::of).map(route_back).transpose()?,
            },
            qpn: work.source_qpn,
            pkey_index: match interface {
                Interface::Subnet => 0,
                Interface::General => work.pkey_index,
            },
        })
    }

    /// Offers `mad` to the device's agents, and then to the host's.
    fn route(&mut self, mad: &Mad, from: &Destination, arrival: Option<&Arrival<'_>>) {
        let mut reply = [0; MAD_LEN];
        match self.offer_to_device(mad, arrival, &mut reply) {
            Ok(MadOutcome::Consumed) => {}
            Ok(MadOutcome::Replied) if arrival.is_some() => self.reply(reply, from),
            Ok(MadOutcome::Replied) => {
                self.offer_to_agents(&reply, from);
            }
            declined => {
                // A card fails what it wants dropped in silence, such as a wrong M_Key.
                if !self.offer_to_agents(mad, from) && declined.is_ok() {
                    if let Some(answer) = refusal(mad) {
                        self.reply(answer, from);
                    }
                }
            }
        }
    }

    fn offer_to_device(
        &mut self,
        mad: &Mad,
        arrival: Option<&Arrival<'_>>,
        reply: &mut Mad,
    ) -> Result<MadOutcome> {
        if Header::of(mad).method.has_response_bit() {
            return Ok(MadOutcome::NotHandled);
        }
        let Service { device, port, .. } = &*self.service;
        // A card checks the key only of what has a sender, and a program's SMP needs the key too.
        let looped_back = WorkCompletion {
            source_lid: Lid(Smp::of(mad).route_slid.get()),
            ..WorkCompletion::default()
        };
        let request = MadRequest {
            port: *port,
            mad,
            received: Some(arrival.map_or(&looped_back, |arrival| arrival.work)),
            grh: arrival.and_then(|arrival| arrival.grh),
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
        let fate = self.service.exchange.lock().receive(mad, from);
        let is_claimed = !matches!(fate, Fate::Unclaimed);
        let outcome = match fate {
            Fate::Unclaimed if Header::of(mad).is_response() => Err(Loss::Unexpected),
            Fate::Unclaimed => Err(Loss::Unclaimed),
            Fate::Lost(loss) => Err(loss),
            Fate::Absorbed => {
                // At once, so that an agent hears of messages in the order in which they came.
                self.service.report_finished();
                Ok(())
            }
            Fate::Deliver(mailbox, received) => mailbox
                .tell(|to| to.on_receive(received))
                .unwrap_or(Err(Loss::Unclaimed)),
        };
        if let Err(loss) = outcome {
            self.service.lose(from.lid(), loss);
        }
        is_claimed
    }

    fn reply(&self, mad: Mad, to: &Destination) {
        self.service.exchange.lock().sends.outbox.reply(mad, to);
    }
}
