// SPDX-License-Identifier: GPL-2.0

//! An interface's verbs objects. They last as long as it does, since the QP's number is part of
//! its address.

use crate::{
    address::HardwareAddress,
    mtu, params,
    receive::{Landing, SPARE_BUFFERS},
    C_NAME,
};
use ib_core::{
    device::{CqModeration, Device},
    verbs::{
        CompletionHandler, Cq, Mr, Pd, Posted, Qp, QpConfig, QpKind, QpOptions, QueueSize, Receives,
    },
};
use ib_wire::{Gid, PortNum};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};
use kernel_ext::net::{napi::Scheduler, Features, RecvBuffer, RecvChain, SendBuffer};

/// A datagram up to this long is cheaper to copy than to map, if the card takes it so.
pub(crate) const MAX_INLINE_LEN: usize = 120;

/// A QP that sends. That of a connection receives nothing.
pub(crate) type SendQp = Qp<KBox<SendBuffer>, Landing<RecvBuffer>>;

/// Holds the events of `cq` back. As with the C driver, a card that cannot is no error.
pub(crate) fn moderate<T: Posted>(cq: &Cq<T>, moderation: CqModeration) -> Result {
    match cq.moderate(moderation) {
        Err(error) if error == EOPNOTSUPP => Ok(()),
        outcome => outcome,
    }
}

pub(crate) struct Transport {
    pub(crate) qp: SendQp,
    pub(crate) send_cq: Cq<KBox<SendBuffer>>,
    pub(crate) recv_cq: Cq<Landing<RecvBuffer>>,
    pub(crate) pd: Pd,
    pub(crate) mr: Mr,
    pub(crate) send: QueueSize,
    pub(crate) inline_len: u32,
    pub(crate) recv_depth: u32,
}

pub(crate) struct StartPolling(pub(crate) Scheduler);

impl CompletionHandler for StartPolling {
    fn on_completion(&self) {
        self.0.schedule();
    }
}

impl Transport {
    pub(crate) fn new(
        device: &Arc<Device>,
        port: PortNum,
        on_sent: Scheduler,
        on_received: Scheduler,
    ) -> Result<Self> {
        let attr = device.attr();
        let send = QueueSize {
            depth: params::send_depth(),
            segments: attr.max_send_segments.min(SendBuffer::MAX_SEGMENTS as u32),
        };
        let recv = QueueSize {
            depth: params::recv_depth() + SPARE_BUFFERS,
            segments: 1,
        };

        // Receives take most interrupts, so the ports of a card spread those first.
        let vector = port.index() as u32;
        let on_received = Arc::new(StartPolling(on_received), GFP_KERNEL)?;
        let recv_cq = Cq::new(device, recv.depth, vector, on_received)?;
        let on_sent = Arc::new(StartPolling(on_sent), GFP_KERNEL)?;
        let send_cq = Cq::new(device, send.depth, vector + 1, on_sent)?;

        let inline_len = attr.max_inline_len.min(MAX_INLINE_LEN as u32);
        let pd = Pd::new(device)?;
        pd.set_user(C_NAME);
        recv_cq.set_user(C_NAME);
        send_cq.set_user(C_NAME);
        let mr = Mr::local(&pd)?;
        let qp = Qp::new(QpConfig {
            kind: QpKind::Datagram,
            mr: &mr,
            send_cq: &send_cq,
            recv_cq: &recv_cq,
            send,
            recv: Receives::Own(recv),
            options: QpOptions {
                segmentation_offload: attr.features.segmentation_offload,
                block_multicast_loopback: attr.features.block_multicast_loopback,
                inline_len,
            },
        })?;
        Ok(Self {
            qp,
            send_cq,
            recv_cq,
            pd,
            mr,
            send,
            inline_len,
            recv_depth: params::recv_depth(),
        })
    }

    /// How many pages a message on a connection can fill. Without an SRQ there are no connections.
    pub(crate) fn pages_of_message(&self) -> u32 {
        let attr = self.qp.device().attr();
        let has_connections = attr.features.connections && attr.max_srq_depth >= self.recv_depth;
        attr.max_recv_segments.min(RecvChain::MAX_PAGES as u32) * u32::from(has_connections)
    }

    /// The largest MTU of connected mode, if the card can have that mode.
    pub(crate) fn connected_mtu(&self) -> Option<u32> {
        let missing = RecvChain::MAX_PAGES as u32 - self.pages_of_message();
        mtu::LARGEST.checked_sub(missing * PAGE_SIZE as u32)
    }

    /// The interface's address, with the GID that it has.
    pub(crate) fn address(&self, gid: Gid) -> HardwareAddress {
        let has_connections = self.connected_mtu().is_some();
        HardwareAddress::new(self.qp.number(), gid).offering_connections(has_connections)
    }

    pub(crate) fn fixed_features(&self) -> Features {
        let gather = Features::SCATTER_GATHER.when(self.send.segments > 1);
        Features::VLAN_CHALLENGED | Features::HIGH_DMA | gather
    }

    pub(crate) fn optional_features(&self) -> Features {
        let card = self.qp.device().attr().features;
        let segmentation = Features::TCP_SEGMENTATION.when(card.segmentation_offload);
        (Features::TX_IPV4_CHECKSUM | Features::RX_CHECKSUM | segmentation)
            .when(card.checksum_offload)
    }
}
