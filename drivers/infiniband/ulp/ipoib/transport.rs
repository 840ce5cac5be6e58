// SPDX-License-Identifier: GPL-2.0

//! An interface's verbs objects. They last as long as it does, since the QP's number is part of
//! its address.

use ib_core::{
    device::Device,
    verbs::{CompletionHandler, Cq, Mr, Pd, Qp, QpConfig, QpKind, QpOptions, QueueSize, Receives},
};
use ib_wire::PortNum;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::net::{napi::Scheduler, Features, RecvBuffer, SendBuffer};

pub(crate) const SEND_DEPTH: usize = 128;
pub(crate) const RECV_DEPTH: usize = 256;

pub(crate) struct Transport {
    pub(crate) qp: Qp<KBox<SendBuffer>, RecvBuffer>,
    pub(crate) send_cq: Cq<KBox<SendBuffer>>,
    pub(crate) recv_cq: Cq<RecvBuffer>,
    pub(crate) pd: Pd,
    /// The most segments in one send.
    pub(crate) send_segments: usize,
}

struct StartPolling(Scheduler);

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
            depth: SEND_DEPTH as u32,
            segments: attr.max_send_segments.min(SendBuffer::MAX_SEGMENTS as u32),
        };
        let recv = QueueSize {
            depth: RECV_DEPTH as u32,
            segments: 1,
        };

        // Receives take most interrupts, so the ports of a card spread those first.
        let vector = port.index() as u32;
        let on_received = Arc::new(StartPolling(on_received), GFP_KERNEL)?;
        let recv_cq = Cq::new(device, recv.depth, vector, on_received)?;
        let on_sent = Arc::new(StartPolling(on_sent), GFP_KERNEL)?;
        let send_cq = Cq::new(device, send.depth, vector + 1, on_sent)?;

        let pd = Pd::new(device)?;
        let qp = Qp::new(QpConfig {
            kind: QpKind::Datagram,
            mr: &Mr::local(&pd)?,
            send_cq: &send_cq,
            recv_cq: &recv_cq,
            send,
            recv: Receives::Own(recv),
            options: QpOptions {
                segmentation_offload: attr.features.segmentation_offload,
                block_multicast_loopback: attr.features.block_multicast_loopback,
            },
        })?;
        Ok(Self {
            qp,
            send_cq,
            recv_cq,
            pd,
            send_segments: send.segments as usize,
        })
    }

    pub(crate) fn fixed_features(&self) -> Features {
        let gather = Features::SCATTER_GATHER.when(self.send_segments > 1);
        Features::VLAN_CHALLENGED | Features::HIGH_DMA | gather
    }

    pub(crate) fn optional_features(&self) -> Features {
        let card = self.qp.device().attr().features;
        let segmentation = Features::TCP_SEGMENTATION.when(card.segmentation_offload);
        (Features::TX_IPV4_CHECKSUM | Features::RX_CHECKSUM | segmentation)
            .when(card.checksum_offload)
    }
}
