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
    let cq = OwnedCq::<Buffer<Bidirectional>>::new(device, 64, 0, handler)?;
    let cap = QpCap {
        max_send_wr: 32,
        max_recv_wr: 32,
        max_send_sge: 1,
        max_recv_sge: 1,
        max_inline_data: 0,
    };
    let qp = OwnedQp::new(&pd, &cq, &cq, None, &QpInitAttr::new(QpType::Ud, cap))?;
    qp.make_ready(port, 0, qkey)?;

    let mut buffer = KBox::new(Buffer::new(device.parent(), 5, GFP_KERNEL)?, GFP_KERNEL)?;
    buffer.copy_from_slice(b"hello");
    let ah = Ah::new(&pd, &AhAttr::local(port, peer_lid, sl), GFP_KERNEL)?;
    qp.post_send(SendWr::ud(&ah, peer_qpn, qkey), buffer, Doorbell::Now)?;
    drop(ah); // The queued send still holds it.

    // After `cq.arm(Notify::Next)` has made `handler` run:
    let mut batch = KVec::with_capacity(16, GFP_KERNEL)?;
    cq.poll(&mut batch, 16); // Each completion brings its buffer back.
    Ok(())
}

/// # Safety
///
/// The buffer at `addr` must stay mapped until the send has completed, on a CQ that is not owned.
#[expect(unsafe_code)]
#[rustfmt::skip]
unsafe fn post_raw(qp: &Qp, addr: u64, length: u32) -> Result {
    let lkey = qp.pd().local_dma_lkey().ok_or(EINVAL)?;
    let wr = SendWr {
        wr_id: 7,
        sg_list: &[Sge { addr, length, lkey }],
        ..SendWr::new(WrOpcode::SEND)
    };
    let mut chain = qp.send_chain(Doorbell::Now)?; // Locks the send queue.
    // SAFETY: The caller keeps the buffer mapped until request 7 has completed.
    unsafe { chain.post_send(&wr) }?;
    drop(chain); // Rings the doorbell, once for all that was posted.
    Ok(())
}

#[rustfmt::skip]
fn lend_and_read(
    pd: Pd,
    qp: &OwnedQp<Payload, Payload>,
    buffer: Payload,
    mine: KBox<Payload>,
    remote: RemoteAddress,
) -> Result {
    // One end lends a buffer, and tells the other `region.start()`.
    let region = RemoteMr::new(&pd, buffer, RemoteAccess::ALL)?;

    // The other reads it. The completion brings `mine` back, filled.
    qp.post_send(SendWr::new(WrOpcode::RdmaRead { remote }), mine, Doorbell::Now)?;

    // The first end shuts its peers out, and has its buffer again.
    let buffer = region.withdraw();
    Ok(())
}

#[rustfmt::skip]
fn lend_for_a_request(
    qp: &Arc<OwnedQp<Payload, Payload>>,
    region: FastMr,
    buffer: Payload,
    [request, spare, other_spare]: [KBox<Payload>; 3],
) -> Result {
    // The registration goes out with the send that tells the peer of `loan.start()`.
    let access = RemoteAccess::ALL;
    let mut loan = LentMr::new(qp, region, buffer, access, spare, Doorbell::Later)?;
    qp.post_send(SendWr::new(WrOpcode::SEND), request, Doorbell::Now)?;

    // When the peer has answered:
    loan.post_invalidate(other_spare, Doorbell::Now)?;

    // When that has been polled, the region is ready for its next loan.
    let (region, buffer) = loan.try_withdraw(qp).map_err(|_| EBUSY)?;
    Ok(())
}

#[rustfmt::skip]
fn share_receives(pd: Pd, cq: OwnedCq<Payload>, mut buffers: KVec<KBox<Payload>>) -> Result {
    let srq = OwnedSrq::new(&pd, SrqAttr { max_wr: 256, max_sge: 1 }, None)?;
    srq.post_recv(&mut buffers)?;
    srq.set_limit(32)?; // One `SrqLimitReached` event.
    let cap = QpCap { max_send_wr: 32, max_send_sge: 1, ..QpCap::default() };
    let qp = OwnedQp::new(&pd, &cq, &cq, Some(&srq), &QpInitAttr::new(QpType::Rc, cap))?;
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

        fn alloc_pd(&self, _: Option<UserRequest<'_>>) -> Result<KBox<dyn PdOps>> {
            unimplemented!()
        }

        fn reg_mr(&self, _: &MrSpec<'_>, _: Option<UserRequest<'_>>) -> Result<KBox<dyn MrOps>> {
            unimplemented!()
        }

        fn create_ah(&self, _: u32, _: &AhAttr, _: Flags) -> Result<NewAh> {
            unimplemented!()
        }

        fn create_cq(&self, _: &CqSpec, _: Option<UserRequest<'_>>) -> Result<NewCq> {
            unimplemented!()
        }

        fn create_qp(&self, _: &QpSpec, _: Option<UserRequest<'_>>) -> Result<NewQp> {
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
