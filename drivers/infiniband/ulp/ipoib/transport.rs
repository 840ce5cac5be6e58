// SPDX-License-Identifier: GPL-2.0

//! An interface's verbs objects. They last as long as it does, since the QP's number is part of
//! its address.

use crate::{
    address::HardwareAddress,
    mtu, offload, params,
    receive::{RxBuffer, SPARE_BUFFERS},
    C_NAME,
};
use ib_core::{
    device::Device,
    verbs::{
        CompletionHandler, OwnedCq, OwnedQp, Pd, QpCap, QpInitAttr, QpType, MAX_PAYLOAD_SEGMENTS,
    },
};
use ib_wire::{Gid, PortNum};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};
use kernel_ext::net::{napi::Scheduler, Features, RecvBuffer, RecvChain, SendBuffer};

/// A datagram up to this long is cheaper to copy than to map, if the card takes it so.
pub(crate) const MAX_INLINE_LEN: usize = 120;

/// A packet of more fragments is made linear.
const MAX_SEND_SGE: u32 = if SendBuffer::MAX_SEGMENTS < MAX_PAYLOAD_SEGMENTS {
    SendBuffer::MAX_SEGMENTS as u32
} else {
    MAX_PAYLOAD_SEGMENTS as u32
};

/// A QP that sends. That of a connection receives nothing.
pub(crate) type SendQp = OwnedQp<SendBuffer, RxBuffer<RecvBuffer>>;

pub(crate) struct Transport {
    pub(crate) qp: SendQp,
    pub(crate) send_cq: OwnedCq<SendBuffer>,
    pub(crate) recv_cq: OwnedCq<RxBuffer<RecvBuffer>>,
    pub(crate) pd: Pd,
    /// The datagram QP's sizes.
    pub(crate) cap: QpCap,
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
        // Most short packets are TCP's acknowledgements, which would lose their checksum offload.
        let can_inline = attr.features.inline_checksums || !attr.features.checksum_offload;
        let max_inline_data = if can_inline { attr.max_inline_data } else { 0 };
        let cap = QpCap {
            max_send_wr: params::send_depth(),
            max_recv_wr: params::recv_depth() + SPARE_BUFFERS,
            max_send_sge: attr.max_send_sge.min(MAX_SEND_SGE),
            max_recv_sge: 1,
            max_inline_data: max_inline_data.min(MAX_INLINE_LEN as u32),
        };

        // Receives take most interrupts, so the ports of a card spread those first.
        let vector = port.index() as u32;
        let on_received = Arc::new(StartPolling(on_received), GFP_KERNEL)?;
        let recv_cq = OwnedCq::new(device, cap.max_recv_wr, vector, on_received)?;
        let on_sent = Arc::new(StartPolling(on_sent), GFP_KERNEL)?;
        let send_cq = OwnedCq::new(device, cap.max_send_wr, vector + 1, on_sent)?;

        let pd = Pd::new(device)?;
        pd.set_user(C_NAME);
        recv_cq.set_user(C_NAME);
        send_cq.set_user(C_NAME);
        let init = QpInitAttr {
            ipoib_ud_lso: attr.features.segmentation_offload,
            block_multicast_loopback: attr.features.block_multicast_loopback,
            ..QpInitAttr::new(QpType::Ud, cap)
        };
        let qp = OwnedQp::new(&pd, &send_cq, &recv_cq, None, &init)?;
        Ok(Self {
            qp,
            send_cq,
            recv_cq,
            pd,
            cap,
            recv_depth: params::recv_depth(),
        })
    }

    /// How many pages a message on a connection can fill. Without an SRQ there are no connections.
    pub(crate) fn pages_of_message(&self) -> u32 {
        let attr = self.qp.device().attr();
        let has_connections = attr.features.connections && attr.max_srq_wr >= self.recv_depth;
        attr.max_recv_sge.min(RecvChain::MAX_PAGES as u32) * u32::from(has_connections)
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
        let gather = Features::SCATTER_GATHER.when(self.cap.max_send_sge > 1);
        Features::VLAN_CHALLENGED | Features::HIGH_DMA | gather
    }

    pub(crate) fn datagram_offloads(&self) -> Features {
        offload::of_datagrams(&self.qp.device().attr().features)
    }

    /// Whether packets can come in with checksums that need no checking.
    pub(crate) fn has_rx_checksums(&self, is_connected: bool) -> bool {
        is_connected || self.qp.device().attr().features.checksum_offload
    }

    /// The offloads of either mode.
    pub(crate) fn optional_features(&self) -> Features {
        let has_rx_checksums = self.has_rx_checksums(self.connected_mtu().is_some());
        offload::of_sends() | Features::RX_CHECKSUM.when(has_rx_checksums)
    }
}
