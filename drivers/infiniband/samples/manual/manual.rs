// SPDX-License-Identifier: GPL-2.0

//! The manual's Rust examples, each amid what it takes for granted. This crate is only
//! type-checked, by `make lint`, which also fails if the manual has an example that is not here
//! line for line, at any indentation. `rustfmt::skip` keeps the manual's line breaks.

#![deny(unsafe_code)]
#![allow(dead_code, unused_variables)]

use ib_core::{device::*, driver::*, verbs::*};
use ib_wire::{Gid, Lid, Pkey, PortNum, Qkey, Qpn, ServiceLevel};
use kernel::{alloc::Flags, pci::IdTable, prelude::*, sync::Arc};
use kernel_ext::{
    dma::{Bidirectional, Buffer},
    pci::{self, Function, ProbeError, Step},
};

type Payload = Buffer<Bidirectional>;

#[rustfmt::skip]
fn send_a_datagram(
    device: &Arc<Device>,
    handler: Arc<dyn CompletionHandler>,
    port: PortNum,
    qkey: Qkey,
    peer_lid: Lid,
    peer_qpn: Qpn,
    sl: ServiceLevel,
) -> Result {
    let pd = Pd::new(device)?;
    let mr = Mr::local(&pd)?;
    let cq = Cq::<Buffer<Bidirectional>>::new(device, 64, 0, handler)?;
    let size = QueueSize { depth: 32, segments: 1 };
    let qp = Qp::new(QpConfig {
        kind: QpKind::Datagram,
        mr: &mr,
        send_cq: &cq,
        recv_cq: &cq,
        send: size,
        recv: Receives::Own(size),
        options: QpOptions::default(),
    })?;
    qp.make_ready(port, 0, qkey)?;

    let mut buffer = Buffer::new(device.parent(), 5, GFP_KERNEL)?;
    buffer.copy_from_slice(b"hello");
    let ah = Ah::new(&pd, &AhAttr::local(port, peer_lid, sl), GFP_KERNEL)?;
    qp.post_send(&UdSend::new(&ah, peer_qpn, qkey), buffer, Doorbell::Now)?;
    drop(ah); // The queued send still holds it.

    // After `cq.arm(Notify::Next)` has made `handler` run:
    let mut batch = KVec::with_capacity(16, GFP_KERNEL)?;
    cq.poll(&mut batch, 16); // Each completion brings its buffer back.
    Ok(())
}

#[rustfmt::skip]
fn lend_and_read(
    pd: Pd,
    qp: &Qp<Payload, Payload>,
    buffer: Payload,
    mine: Payload,
    from: RemoteAddress,
) -> Result {
    // One end lends a buffer, and tells the other `region.start()`.
    let region = RemoteMr::new(&pd, buffer, RemoteAccess::ALL)?;

    // The other reads it. The completion brings `mine` back, filled.
    qp.post_transfer(&Transfer::new(Operation::Read { from }), mine, Doorbell::Now)?;

    // The first end shuts its peers out, and has its buffer again.
    let buffer = region.withdraw();
    Ok(())
}

#[rustfmt::skip]
fn share_receives(
    mr: Mr,
    config: QpConfig<'_, Payload, Payload>,
    mut buffers: KVec<Payload>,
) -> Result {
    let srq = Srq::new(&mr, QueueSize { depth: 256, segments: 1 })?;
    srq.post(&mut buffers)?;
    srq.set_limit(32)?; // One `BelowLimit` event.
    let qp = Qp::new(QpConfig { recv: Receives::Shared(&srq), ..config })?;
    Ok(())
}

#[rustfmt::skip]
mod driver {
    use super::*;

    kernel::pci_device_table!(PCI_IDS, (), []);

    struct Hca {
        description: NodeDescription,
    }

    impl Hca {
        fn start(_: &Arc<Function>, _: &EventSink) -> Result<Arc<Self>, ProbeError> {
            unimplemented!()
        }

        fn attr(&self) -> DeviceAttr {
            unimplemented!()
        }
    }

    impl DeviceOps for Hca {
        fn query_port(&self, _: PortNum) -> Result<PortAttr> {
            unimplemented!()
        }

        fn read_gids(&self, _: PortNum, _: &mut [Gid]) -> Result {
            unimplemented!()
        }

        fn read_pkeys(&self, _: PortNum, _: &mut [Pkey]) -> Result {
            unimplemented!()
        }

        fn process_mad(&self, _: &MadRequest<'_>, _: &mut [u8; MAD_LEN]) -> Result<MadOutcome> {
            unimplemented!()
        }

        fn alloc_pd(&self) -> Result<KBox<dyn PdOps>> {
            unimplemented!()
        }

        fn create_local_mr(&self, _: u32) -> Result<KBox<dyn MrOps>> {
            unimplemented!()
        }

        fn create_ah(&self, _: u32, _: &AhAttr, _: Flags) -> Result<NewAh> {
            unimplemented!()
        }

        fn create_cq(&self, _: u32, _: u32, _: Arc<dyn CompletionHandler>) -> Result<NewCq> {
            unimplemented!()
        }

        fn create_qp(&self, _: &QpSpec) -> Result<NewQp> {
            unimplemented!()
        }
    }

    struct Card {
        _registration: Registration, // Dropped first, while the card still works.
        _hca: Arc<Hca>,
    }

    impl pci::Driver for Card {
        const NAME: &'static CStr = c"acme";
        const ID_TABLE: IdTable<()> = &PCI_IDS;
        type Settings = (); // What outlasts a restart.

        fn probe(function: Arc<Function>, (): ()) -> Result<Self, ProbeError> {
            // Report all events but completions to it.
            let events = EventSink::new().step("set up events")?;
            let hca = Hca::start(&function, &events)?;
            let registration = Registration::new(Description {
                name_prefix: "acme",
                parent: function.device(),
                attr: hca.attr(),
                node_description: hca.description,
                ports: &[PortNum::FIRST],
                events,
                ops: hca.clone(),
            })
            .step("register the device")?;
            Ok(Self { _registration: registration, _hca: hca })
        }

        fn settings(&self) {}

        fn restarts() -> bool {
            true
        }
    }
}
