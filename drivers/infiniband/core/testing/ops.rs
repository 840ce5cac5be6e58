// SPDX-License-Identifier: GPL-2.0

//! The test device's op tables, but for those of its queues.

#![allow(unsafe_code)]

use super::{
    card::{self, Card},
    rings::{CqHandle, Handle, QpHandle},
    PortTables,
};
use crate::{
    device::{NodeDescription, PortAttr},
    driver::*,
    verbs::{AhAttr, QpState},
};
use ib_wire::{Gid, Pkey, PortNum, Qpn};
use kernel::{alloc::Flags, prelude::*, rbtree::RBTreeNode, sync::Arc};

pub(super) struct Driver(pub(super) Arc<Card>);

impl Driver {
    fn port(&self, port: PortNum) -> Result<PortTables> {
        self.0.lock().ports.get(port.index()).copied().ok_or(EINVAL)
    }
}

impl DeviceOps for Driver {
    fn query_port(&self, port: PortNum) -> Result<PortAttr> {
        Ok(self.port(port)?.attr)
    }

    fn read_gids(&self, port: PortNum, table: &mut [Gid]) -> Result {
        table.copy_from_slice(&self.port(port)?.gids);
        Ok(())
    }

    fn read_pkeys(&self, port: PortNum, table: &mut [Pkey]) -> Result {
        table.copy_from_slice(&self.port(port)?.pkeys);
        Ok(())
    }

    fn modify_port_capabilities(&self, port: PortNum, set: u32, clear: u32) -> Result {
        let attr = &mut self.0.lock().ports[port.index()].attr;
        attr.capabilities = (attr.capabilities | set) & !clear;
        Ok(())
    }

    fn set_node_description(&self, _text: &NodeDescription) -> Result {
        Ok(())
    }

    fn process_mad(
        &self,
        request: &MadRequest<'_>,
        reply: &mut [u8; MAD_LEN],
    ) -> Result<MadOutcome> {
        (self.0.options.firmware)(request, reply)
    }

    fn alloc_pd(&self, _: Option<UserRequest<'_>>) -> Result<KBox<dyn PdOps>> {
        self.0.lock().pds += 1;
        Ok(KBox::new(Pd(Handle::new(&self.0)), GFP_KERNEL)?)
    }

    fn reg_mr(&self, _: &MrSpec<'_>, _: Option<UserRequest<'_>>) -> Result<KBox<dyn MrOps>> {
        self.0.lock().mrs += 1;
        Ok(KBox::new(Mr(Handle::new(&self.0)), GFP_KERNEL)?)
    }

    fn create_ah(&self, _pd: u32, attr: &AhAttr, flags: Flags) -> Result<NewAh> {
        Ah::create(&self.0, attr, flags)
    }

    fn create_cq(&self, spec: &CqSpec, _: Option<UserRequest<'_>>) -> Result<NewCq> {
        let handle = Handle::new(&self.0);
        let cq = card::Cq {
            entries: KVec::new(),
            is_armed: false,
            has_news: false,
            handler: spec.handler.clone(),
        };
        let new = NewCq {
            ring: Some(KBox::new(handle.clone(), GFP_KERNEL)?),
            ops: KBox::new(CqHandle(handle.clone(), spec.cqe), GFP_KERNEL)?,
        };
        let node = RBTreeNode::new(handle.number, cq, GFP_KERNEL)?;
        self.0.lock().cqs.insert(node);
        Ok(new)
    }

    fn create_qp(&self, spec: &QpSpec, _: Option<UserRequest<'_>>) -> Result<NewQp> {
        let handle = Handle::new(&self.0);
        let number = Qpn::from_low_bits(handle.number);
        let qp = card::Qp {
            number,
            qp_type: spec.init.qp_type,
            sq_sig_all: spec.init.sq_sig_all,
            state: QpState::Reset,
            port: spec.init.qp_type.special_port(),
            send_cq: spec.send_cq,
            recv_cq: spec.recv_cq,
            groups: KVec::new(),
            sends: KVec::new(),
            announced: 0,
            recvs: KVec::new(),
            unannounced_recvs: 0,
        };
        let new = NewQp {
            rings: Some(QpRings {
                send: KBox::new(handle.clone(), GFP_KERNEL)?,
                // More than the depth, as on cards that keep headroom.
                sq_wqe_cnt: spec.init.cap.max_send_wr.next_power_of_two() * 2,
                recv: Some(KBox::new(handle.clone(), GFP_KERNEL)?),
            }),
            ops: KBox::new(QpHandle(handle), GFP_KERNEL)?,
            cap: spec.init.cap,
        };
        let node = RBTreeNode::new(number, qp, GFP_KERNEL)?;
        self.0.lock().qps.insert(node);
        Ok(new)
    }
}

struct Pd(Handle);

impl PdOps for Pd {
    fn number(&self) -> u32 {
        self.0.number
    }
}

impl Drop for Pd {
    fn drop(&mut self) {
        kernel::task::might_sleep();
        self.0.card.lock().pds -= 1;
    }
}

struct Mr(Handle);

// SAFETY: The card reaches no memory through a region.
unsafe impl MrOps for Mr {
    fn number(&self) -> u32 {
        self.0.number
    }

    fn lkey(&self) -> u32 {
        self.0.number
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        self.0.card.lock().mrs -= 1;
    }
}

/// An address handle with the mandatory verbs alone.
struct Ah(Handle);

impl AhOps for Ah {}

impl Ah {
    fn create(card: &Arc<Card>, attr: &AhAttr, flags: Flags) -> Result<NewAh> {
        if card.lock().faults.refuse_ah {
            return Err(ENOMEM);
        }
        let ah = Self(Handle::new(card));
        let number = ah.0.number;
        let ops: KBox<dyn AhOps> = if card.options.optional_ah_verbs {
            KBox::new(FullAh(ah), flags)?
        } else {
            KBox::new(ah, flags)?
        };
        let mut av = KVec::new();
        av.extend_from_slice(&number.to_ne_bytes(), flags)?;
        let listed = card
            .lock()
            .ahs
            .try_create_and_insert(number, *attr, GFP_ATOMIC);
        listed.map(|_| NewAh { ops, av })
    }
}

impl Drop for Ah {
    fn drop(&mut self) {
        self.0.card.lock().ahs.remove(&self.0.number);
    }
}

/// An address handle with every verb.
struct FullAh(Ah);

impl AhOps for FullAh {
    fn query(&self) -> Result<AhAttr> {
        let Ah(handle) = &self.0;
        let attr = handle.card.lock().ahs.get(&handle.number).copied();
        attr.ok_or(EIO)
    }

    fn modify(&self, attr: &AhAttr) -> Result<NewAh> {
        let Ah(handle) = &self.0;
        Ah::create(&handle.card, attr, GFP_ATOMIC)
    }
}
