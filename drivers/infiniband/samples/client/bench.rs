// SPDX-License-Identifier: GPL-2.0

//! What every case needs: buffers, QPs, connections, and waiting for the card.

use ib_core::{
    device::{Device, ObjectEvent, ObjectEvents},
    verbs::*,
};
use ib_wire::{AckTimeout, Lid, Mtu, PortNum, Psn, Qpn, Retries, RnrTimer, ServiceLevel};
use kernel::{io::poll::read_poll_timeout, prelude::*, sync::Arc, time::Delta};
use kernel_ext::dma::{Bidirectional, Buffer};

pub(crate) type Bytes = Buffer<Bidirectional>;
pub(crate) type Payload = KBox<Bytes>;
pub(crate) type Pair = OwnedQp<Bytes, Bytes>;

pub(crate) const PATIENCE: Delta = Delta::from_secs(30);
pub(crate) const PORT: PortNum = PortNum::FIRST;
pub(crate) const SIZE: SrqAttr = SrqAttr {
    max_wr: 16,
    max_sge: 1,
};
/// Enough to cross several of the chunks in which a ConnectX reads a WQE.
pub(crate) const INLINE_LEN: usize = 200;
/// Several packets, and no multiple of four.
pub(crate) const LONG: usize = 5001;
/// A long message runs over the end of the sequence numbers.
const FIRST_PSN: Psn = Psn::from_low_bits(0xff_fffe);

/// The byte at `index` of the pattern that `seed` stands for.
fn byte(seed: u8, index: usize) -> u8 {
    (index % 251) as u8 ^ seed
}

pub(crate) fn fill(bytes: &mut [u8], seed: u8) {
    bytes
        .iter_mut()
        .enumerate()
        .for_each(|(index, to)| *to = byte(seed, index));
}

/// Fails unless `bytes` are the pattern of `seed`.
pub(crate) fn check_pattern(bytes: &[u8], seed: u8) -> Result {
    let wrong = (0..bytes.len()).find(|&index| bytes[index] != byte(seed, index));
    expect!(wrong.map(|index| (seed, index)), None);
    Ok(())
}

pub(crate) fn number_in(bytes: &[u8]) -> Result<u64> {
    Ok(u64::from_ne_bytes(*bytes.first_chunk().ok_or(EINVAL)?))
}

pub(crate) fn wait_until(mut is_done: impl FnMut() -> bool) -> Result {
    read_poll_timeout(
        || Ok(is_done()),
        |&done| done,
        Delta::from_micros(200),
        PATIENCE,
    )
    .map(drop)
}

pub(crate) fn wait_for(events: &ObjectEvents, event: ObjectEvent) -> Result {
    wait_until(|| events.take(event)).inspect_err(|_| pr_err!("no event {event:?}\n"))
}

/// Waits for the next completion, whatever its status.
pub(crate) fn next(cq: &OwnedCq<Bytes>) -> Result<Completion<Bytes>> {
    let mut batch = KVec::with_capacity(1, GFP_KERNEL)?;
    wait_until(|| cq.poll(&mut batch, 1) == 1)?;
    batch.pop().ok_or(EIO)
}

pub(crate) fn next_success(cq: &OwnedCq<Bytes>) -> Result<Completion<Bytes>> {
    let completion = next(cq)?;
    expect!(completion.wc.status, WcStatus::Success);
    Ok(completion)
}

pub(crate) fn check_empty(cq: &OwnedCq<Bytes>) -> Result {
    expect!(cq.poll(&mut KVec::with_capacity(1, GFP_KERNEL)?, 1), 0);
    Ok(())
}

struct Polled;

impl CompletionHandler for Polled {
    fn on_completion(&self) {}
}

/// A QP with a CQ for each of its queues.
pub(crate) struct End {
    pub(crate) qp: Pair,
    pub(crate) sends: OwnedCq<Bytes>,
    pub(crate) recvs: OwnedCq<Bytes>,
}

impl End {
    pub(crate) fn post(&self, wr: &SendWr<'_>, payload: Payload) -> Result {
        self.qp.post_send(*wr, payload, Doorbell::Now)?;
        Ok(())
    }

    /// Posts a request and waits for its success.
    pub(crate) fn run(&self, opcode: WrOpcode, payload: Payload) -> Result<Payload> {
        self.post(&SendWr::new(opcode), payload)?;
        Ok(next_success(&self.sends)?.payload)
    }
}

/// How a QP reaches its peer.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    pub(crate) lid: Lid,
    pub(crate) qpn: Qpn,
    pub(crate) ack_timeout: u8,
    pub(crate) rnr_retries: u8,
}

pub(crate) struct Bench {
    pub(crate) pd: Pd,
    pub(crate) lid: Lid,
}

impl Bench {
    pub(crate) fn new(device: &Arc<Device>) -> Result<Self> {
        Ok(Self {
            pd: Pd::new(device)?,
            lid: device.query_port(PORT)?.lid,
        })
    }

    pub(crate) fn device(&self) -> &Arc<Device> {
        self.pd.device()
    }

    pub(crate) fn blank(&self, len: usize) -> Result<Payload> {
        Ok(KBox::new(
            Buffer::new(self.device().parent(), len, GFP_KERNEL)?,
            GFP_KERNEL,
        )?)
    }

    pub(crate) fn blanks(&self, count: usize, len: usize) -> Result<KVec<Payload>> {
        let mut buffers = KVec::new();
        (0..count).try_for_each(|_| Ok::<_, Error>(buffers.push(self.blank(len)?, GFP_KERNEL)?))?;
        Ok(buffers)
    }

    pub(crate) fn pattern(&self, len: usize, seed: u8) -> Result<Payload> {
        let mut buffer = self.blank(len)?;
        fill(&mut buffer, seed);
        Ok(buffer)
    }

    pub(crate) fn cq(&self, entries: u32) -> Result<OwnedCq<Bytes>> {
        OwnedCq::new(self.device(), entries, 0, Arc::new(Polled, GFP_KERNEL)?)
    }

    pub(crate) fn end(&self, qp_type: QpType, srq: Option<&OwnedSrq<Bytes>>) -> Result<End> {
        let sends = self.cq(SIZE.max_wr)?;
        let recvs = self.cq(SIZE.max_wr)?;
        let has_rq = srq.is_none() && !qp_type.is_xrc();
        let cap = QpCap {
            max_send_wr: SIZE.max_wr,
            max_recv_wr: if has_rq { SIZE.max_wr } else { 0 },
            max_send_sge: 1,
            max_recv_sge: has_rq.into(),
            max_inline_data: INLINE_LEN as u32,
        };
        let qp = Pair::new(
            &self.pd,
            &sends,
            &recvs,
            srq,
            &QpInitAttr::new(qp_type, cap),
        )?;
        Ok(End { qp, sends, recvs })
    }

    /// The patient way to a QP of the same port.
    pub(crate) fn route_to(&self, qpn: Qpn) -> Route {
        Route {
            lid: self.lid,
            qpn,
            ack_timeout: 18,
            rnr_retries: 7,
        }
    }

    /// Two QPs that are connected to each other.
    pub(crate) fn connection(
        &self,
        qp_type: QpType,
        second: Option<&OwnedSrq<Bytes>>,
    ) -> Result<[End; 2]> {
        let ends = [self.end(qp_type, None)?, self.end(qp_type, second)?];
        connect(&ends[0].qp, qp_type, self.route_to(ends[1].qp.number()))?;
        connect(&ends[1].qp, qp_type, self.route_to(ends[0].qp.number()))?;
        Ok(ends)
    }
}

/// Takes a connected QP from the reset state to receiving.
pub(crate) fn listen(qp: &Qp, qp_type: QpType, route: Route) -> Result {
    let answers = matches!(qp_type, QpType::Rc | QpType::XrcTgt);
    qp.modify(&QpAttr {
        port: Some(PORT),
        pkey_index: Some(0),
        access: Some(RemoteAccess::ALL),
        ..QpAttr::to(QpState::Init)
    })?;
    qp.modify(&QpAttr {
        ah_attr: Some(AhAttr::local(PORT, route.lid, ServiceLevel::default())),
        path_mtu: Some(Mtu::Bytes1024),
        dest_qpn: Some(route.qpn),
        rq_psn: Some(FIRST_PSN),
        max_dest_rd_atomic: answers.then_some(2),
        min_rnr_timer: answers.then_some(RnrTimer::from_low_bits(12)),
        ..QpAttr::to(QpState::Rtr)
    })
}

/// Takes it on to sending too.
pub(crate) fn connect(qp: &Qp, qp_type: QpType, route: Route) -> Result {
    let requests = matches!(qp_type, QpType::Rc | QpType::XrcIni);
    listen(qp, qp_type, route)?;
    qp.modify(&QpAttr {
        sq_psn: Some(FIRST_PSN),
        ack_timeout: qp_type
            .is_reliable()
            .then_some(AckTimeout::from_low_bits(route.ack_timeout)),
        retry_cnt: requests.then_some(Retries::from_low_bits(7)),
        rnr_retry: requests.then_some(Retries::from_low_bits(route.rnr_retries)),
        max_rd_atomic: requests.then_some(2),
        ..QpAttr::to(QpState::Rts)
    })
}
