// SPDX-License-Identifier: GPL-2.0

//! The test device's card: its state, and how it sends and receives.

#![allow(unsafe_code)]

use super::{rings::MAX_RECV_SGE, *};
use crate::{
    driver::GRH_LEN,
    verbs::{CompletionHandler, LinkAddress, QpState, SendFlag, Sge, WcOpcode, WcStatus},
};
use ib_wire::{Lid, LinkSpeed, LinkWidth, Mtu, PortState, ServiceLevel};
use kernel::{
    new_spinlock_irq,
    rbtree::RBTree,
    sync::{SpinLockIrq, SpinLockIrqGuard},
};
use kernel_ext::{dma::Segment, kunit::FakeDevice};

const MAX_LOGGED: usize = 1024;

/// The lock nests inside all of the core's.
#[pin_data]
pub(super) struct Card {
    pub(super) options: Options,
    #[pin]
    state: SpinLockIrq<State>,
    pub(super) bus: FakeDevice,
}

pub(super) struct State {
    pub(super) ports: [PortTables; 2],
    pub(super) faults: Faults,
    pub(super) last_number: u32,
    pub(super) pds: usize,
    pub(super) mrs: usize,
    /// A send finds its address here when its turn comes, as on cards that fetch it late.
    pub(super) ahs: RBTree<u32, AhAttr>,
    pub(super) cqs: RBTree<u32, Cq>,
    pub(super) qps: RBTree<Qpn, Qp>,
    pub(super) doorbells: usize,
    pub(super) recv_doorbells: usize,
    pub(super) last_moderation: Option<CqModeration>,
    pub(super) sent: KVec<Sent>,
}

impl Unpin for State {}

pub(super) struct Cq {
    pub(super) entries: KVec<WorkCompletion>,
    pub(super) is_armed: bool,
    /// Whether an entry has come since its last event.
    pub(super) has_news: bool,
    pub(super) handler: Arc<dyn CompletionHandler>,
}

pub(super) struct Qp {
    pub(super) number: Qpn,
    pub(super) qp_type: QpType,
    pub(super) sq_sig_all: bool,
    pub(super) state: QpState,
    pub(super) port: Option<PortNum>,
    pub(super) send_cq: u32,
    pub(super) recv_cq: u32,
    pub(super) groups: KVec<Gid>,
    pub(super) sends: KVec<Send>,
    /// How many of `sends` a doorbell has announced.
    pub(super) announced: usize,
    pub(super) recvs: KVec<[Sge; MAX_RECV_SGE]>,
    /// How many of `recvs`, the newest, wait for a doorbell.
    pub(super) unannounced_recvs: usize,
}

pub(super) struct Send {
    pub(super) index: u16,
    pub(super) ah: u32,
    pub(super) remote_qpn: Qpn,
    pub(super) qkey: Qkey,
    pub(super) pkey_index: u16,
    pub(super) opcode: WrOpcode,
    pub(super) flags: SendFlags,
    pub(super) inline: KVec<u8>,
    pub(super) sg_list: KVec<Sge>,
}

impl Qp {
    pub(super) fn wire_number(&self) -> Qpn {
        match self.qp_type {
            QpType::Smi(_) => Qpn::SMI,
            QpType::Gsi(_) => Qpn::GSI,
            _ => self.number,
        }
    }
}

impl Cq {
    pub(super) fn notify_if_due(&mut self) {
        if self.is_armed && self.has_news && !self.entries.is_empty() {
            (self.is_armed, self.has_news) = (false, false);
            self.handler.on_completion();
        }
    }
}

fn segment_of(sge: &Sge) -> Segment {
    Segment {
        address: sge.addr,
        len: sge.length,
    }
}

fn active_port(number: u16, link_layer: LinkLayer) -> PortTables {
    let gid = |alias: u64| Gid::new(0xfe80 << 48, Guid(alias + u64::from(number)));
    PortTables {
        attr: PortAttr {
            link_layer,
            state: PortState::Active,
            physical_state: 5,
            lid: Lid(number),
            lmc: 0,
            sm_lid: Lid(100),
            sm_sl: ServiceLevel::default(),
            capabilities: 0,
            max_mtu: Mtu::Bytes4096,
            active_mtu: Mtu::Bytes2048,
            width: LinkWidth::X4,
            speed: LinkSpeed::Sdr,
            subnet_timeout: 0,
            max_vl_num: 1,
            init_type_reply: 0,
            pkey_violations: 0,
            qkey_violations: 0,
            gid_table_len: GID_TABLE_LEN as u16,
            pkey_table_len: PKEY_TABLE_LEN as u16,
        },
        gids: [gid(0x100), gid(0x200), Gid::default(), Gid::default()],
        pkeys: [Pkey::DEFAULT, Pkey(0), Pkey(0), Pkey(0)],
    }
}

impl Card {
    pub(super) fn new(options: Options) -> Result<Arc<Self>> {
        let state = State {
            ports: [1, 2].map(|n| active_port(n, options.link_layers[usize::from(n) - 1])),
            faults: Faults::default(),
            last_number: Qpn::GSI.get(),
            pds: 0,
            mrs: 0,
            ahs: RBTree::new(),
            cqs: RBTree::new(),
            qps: RBTree::new(),
            doorbells: 0,
            recv_doorbells: 0,
            last_moderation: None,
            sent: KVec::new(),
        };
        let card = try_pin_init!(Self {
            options,
            state <- new_spinlock_irq!(state, "ib_core::test_card"),
            bus: FakeDevice::new()?,
        });
        Arc::pin_init(card, GFP_KERNEL)
    }

    pub(super) fn lock(&self) -> SpinLockIrqGuard<'_, State> {
        self.state.lock()
    }
}

impl State {
    pub(super) fn new_number(&mut self) -> u32 {
        self.last_number += 1;
        self.last_number
    }

    pub(super) fn census(&self) -> Census {
        Census {
            pds: self.pds,
            mrs: self.mrs,
            ahs: self.ahs.iter().count(),
            cqs: self.cqs.iter().count(),
            qps: self.qps.iter().count(),
        }
    }

    pub(super) fn complete(&mut self, cq: u32, wc: WorkCompletion) {
        if let Some(cq) = self.cqs.get_mut(&cq) {
            // A test that loses a completion for lack of memory fails.
            let _ = cq.entries.push(wc, GFP_ATOMIC);
            cq.has_news = true;
            cq.notify_if_due();
        }
    }

    /// Carries out every announced send.
    pub(super) fn transmit(&mut self, bus: &FakeDevice) {
        while !self.faults.stall_sends {
            let Some(qp) = self.qps.values_mut().find(|qp| qp.announced > 0) else {
                return;
            };
            qp.announced -= 1;
            let Ok(send) = qp.sends.remove(0) else {
                return;
            };
            let (qpn, cq, qp_type) = (qp.number, qp.send_cq, qp.qp_type);
            let source_qpn = qp.wire_number();

            let is_signaled = qp.sq_sig_all || send.flags.contains(SendFlag::Signaled);
            let status = if qp.state != QpState::Rts {
                WcStatus::Flushed
            } else if core::mem::take(&mut self.faults.fail_next_send) {
                qp.state = QpState::Sqe;
                WcStatus::LocalLength
            } else {
                let outcome = self.send(bus, qp_type, source_qpn, &send);
                outcome.map_or(WcStatus::General, |()| WcStatus::Success)
            };
            if is_signaled || status != WcStatus::Success {
                let wc = WorkCompletion {
                    qpn,
                    wr_id: send.index.into(),
                    opcode: WcOpcode::Send,
                    status,
                    ..WorkCompletion::default()
                };
                self.complete(cq, wc);
            }
        }
    }

    fn send(&mut self, bus: &FakeDevice, qp_type: QpType, source_qpn: Qpn, send: &Send) -> Result {
        let attr = *self.ahs.get(&send.ah).ok_or(EFAULT)?;
        let mut bytes = KVec::new();
        bytes.extend_from_slice(&send.inline, GFP_ATOMIC)?;
        for sge in &send.sg_list {
            // SAFETY: The send is outstanding, so `SendRing::post_send`'s caller keeps this
            // readable.
            bytes.extend_from_slice(unsafe { &*bus.memory(segment_of(sge)) }, GFP_ATOMIC)?;
        }

        let LinkAddress::InfiniBand { dlid, .. } = attr.link;
        let lids = self.ports.map(|port| port.attr.lid);
        let reaches = |port: PortNum| match dlid {
            Lid::PERMISSIVE => port == attr.port,
            _ => lids[port.index()] == dlid,
        };
        let accepts = |qp: &Qp| match attr.grh {
            Some(grh) if dlid.is_multicast() => qp.groups.contains(&grh.dgid),
            _ => qp.port.is_some_and(reaches) && qp.wire_number() == send.remote_qpn,
        };
        let from = WorkCompletion {
            src_qp: source_qpn,
            slid: lids[attr.port.index()],
            sl: attr.sl,
            pkey_index: send.pkey_index,
            imm_data: match send.opcode {
                WrOpcode::Send { imm_data } => imm_data,
                _ => None,
            },
            ..WorkCompletion::default()
        };
        self.receive(bus, accepts, from, &bytes);

        if self.sent.len() == MAX_LOGGED {
            self.sent.remove(0)?;
        }
        let sent = Sent {
            qp_type,
            attr,
            remote_qpn: send.remote_qpn,
            qkey: send.qkey,
            pkey_index: send.pkey_index,
            opcode: send.opcode,
            flags: send.flags,
            bytes,
        };
        Ok(self.sent.push(sent, GFP_ATOMIC)?)
    }

    /// Gives `bytes` to the first QP that `accepts` them and has a receive posted.
    pub(super) fn receive(
        &mut self,
        bus: &FakeDevice,
        accepts: impl Fn(&Qp) -> bool,
        from: WorkCompletion,
        bytes: &[u8],
    ) -> bool {
        let is_ready = |qp: &Qp| qp.state != QpState::Init && qp.recvs.len() > qp.unannounced_recvs;
        let Some(qp) = self.qps.values_mut().find(|qp| accepts(qp) && is_ready(qp)) else {
            return false;
        };
        let Ok(sg_list) = qp.recvs.remove(0) else {
            return false;
        };

        let mut packet = Iterator::chain([0; GRH_LEN].iter(), bytes).peekable();
        for sge in sg_list.iter().filter(|sge| sge.length > 0) {
            // SAFETY: The receive is outstanding, so `RecvRing::post_recv`'s caller leaves this to
            // us.
            let memory = unsafe { &mut *bus.memory(segment_of(sge)) };
            for (to, from) in memory.iter_mut().zip(&mut packet) {
                *to = *from;
            }
        }
        let wc = WorkCompletion {
            qpn: qp.number,
            status: packet.peek().map_or(from.status, |_| WcStatus::LocalLength),
            byte_len: (GRH_LEN + bytes.len()) as u32,
            ..from
        };
        let cq = qp.recv_cq;
        self.complete(cq, wc);
        true
    }
}
