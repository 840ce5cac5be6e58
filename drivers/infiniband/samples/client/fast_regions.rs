// SPDX-License-Identifier: GPL-2.0

//! Cases for fast registration and invalidation.

use crate::{bench::*, Case};
use ib_core::verbs::*;
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};

const CASES: &[Case] = &[
    ("fast registration", loans),
    ("local invalidation", local_invalidation),
    ("remote invalidation", remote_invalidation),
    ("lasting keys", lasting_keys),
    ("broken loans", broken_loans),
    ("limits of fast regions", limits),
];

/// Four pages, or five if it does not start with one.
const LEN: usize = 3 * PAGE_SIZE + 77;
const PAGES: u32 = 5;

pub(crate) fn cases(bench: &Bench) -> &'static [Case] {
    match bench.device().attr().fast_reg {
        Some(_) => CASES,
        None => &[("fast registration is refused", refused)],
    }
}

type Loan = LentMr<Bytes, Bytes, Bytes>;

/// The end of a connection that lends memory, and its peer.
struct Lender<'a> {
    bench: &'a Bench,
    qp: Arc<Pair>,
    sends: OwnedCq<Bytes>,
    recvs: OwnedCq<Bytes>,
    peer: End,
}

impl<'a> Lender<'a> {
    fn new(bench: &'a Bench) -> Result<Self> {
        let [End { qp, sends, recvs }, peer] = bench.connection(QpType::Rc, None)?;
        Ok(Self {
            bench,
            qp: Arc::new(qp, GFP_KERNEL)?,
            sends,
            recvs,
            peer,
        })
    }

    fn post_loan(&self, region: FastMr, seed: u8, doorbell: Doorbell) -> Result<Loan> {
        let buffer = KBox::into_inner(self.bench.pattern(LEN, seed)?);
        let (access, payload) = (RemoteAccess::ALL, self.bench.blank(1)?);
        Ok(Loan::new(
            &self.qp, region, buffer, access, payload, doorbell,
        )?)
    }

    /// Lends a pattern, and tells the peer with a send, as a storage protocol would.
    fn lend(&self, region: FastMr, seed: u8) -> Result<Loan> {
        let loan = self.post_loan(region, seed, Doorbell::Later)?;
        self.peer.qp.post_recv(&mut self.bench.blanks(1, 1)?)?;
        let send = SendWr::new(WrOpcode::SEND);
        self.qp
            .post_send(send, self.bench.blank(1)?, Doorbell::Now)?;
        next_success(&self.peer.recvs)?;
        expect!(next_success(&self.sends)?.wc.opcode, WcOpcode::RegMr);
        expect!(next_success(&self.sends)?.wc.opcode, WcOpcode::Send);
        Ok(loan)
    }

    fn end(&self, mut loan: Loan) -> Result<(FastMr, Bytes)> {
        loan.post_invalidate(self.bench.blank(1)?, Doorbell::Now)?;
        // Until its success has been polled, the buffer stays lent.
        let loan = loan.try_withdraw(&self.qp).err().ok_or(EEXIST)?;
        expect!(next_success(&self.sends)?.wc.opcode, WcOpcode::LocalInv);
        loan.try_withdraw(&self.qp).map_err(|_| EBUSY)
    }

    /// Has the peer write a pattern to `remote`.
    fn write(&self, remote: RemoteAddress, seed: u8) -> Result<WcStatus> {
        let imm_data = None;
        let write = SendWr::new(WrOpcode::RdmaWrite { remote, imm_data });
        self.peer.post(&write, self.bench.pattern(LEN, seed)?)?;
        Ok(next(&self.peer.sends)?.wc.status)
    }
}

/// One region serves many loans, and the send queue goes round several times.
fn loans(bench: &Bench) -> Result {
    let lender = Lender::new(bench)?;
    let mut region = FastMr::new(&bench.pd, PAGES)?;
    for seed in 0..40 {
        let loan = lender.lend(region, seed)?;
        let remote = loan.start();
        let read = WrOpcode::RdmaRead { remote };
        check_pattern(&lender.peer.run(read, bench.blank(LEN)?)?, seed)?;
        expect!(lender.write(remote, !seed)?, WcStatus::Success);
        let buffer;
        (region, buffer) = lender.end(loan)?;
        check_pattern(&buffer, !seed)?;
    }
    Ok(())
}

/// The key of a loan that has ended reaches neither its buffer nor that of the next.
fn local_invalidation(bench: &Bench) -> Result {
    for is_lent_again in [false, true] {
        let lender = Lender::new(bench)?;
        let loan = lender.lend(FastMr::new(&bench.pd, PAGES)?, 1)?;
        let old = loan.start();
        let (region, buffer) = lender.end(loan)?;
        let later = is_lent_again.then(|| lender.lend(region, 2)).transpose()?;
        expect!(lender.write(old, 3)?, WcStatus::RemoteAccess);
        check_pattern(&buffer, 1)?;
        later.map_or(Ok(()), |later| check_pattern(&later.withdraw()?, 2))?;
    }
    Ok(())
}

/// A peer's invalidation shuts that peer out, and does not hinder the local one.
fn remote_invalidation(bench: &Bench) -> Result {
    let lender = Lender::new(bench)?;
    let invalidate = |loan: &Loan| -> Result {
        let rkey = loan.start().rkey;
        lender.qp.post_recv(&mut bench.blanks(1, LONG)?)?;
        let send = WrOpcode::SendWithInv { rkey };
        lender.peer.run(send, bench.pattern(LONG, 4)?)?;
        let Completion { payload, wc } = next_success(&lender.recvs)?;
        expect!((wc.invalidated_rkey, wc.imm_data), (Some(rkey), None));
        check_pattern(&payload, 4)
    };
    let first = lender.lend(FastMr::new(&bench.pd, PAGES)?, 1)?;
    invalidate(&first)?;
    let second = lender.lend(lender.end(first)?.0, 2)?;
    invalidate(&second)?;
    expect!(lender.write(second.start(), 3)?, WcStatus::RemoteAccess);
    check_pattern(&second.withdraw()?, 2)
}

/// A peer can invalidate neither the domain's own key, nor a region that is not fast.
fn lasting_keys(bench: &Bench) -> Result {
    let memory = KBox::into_inner(bench.pattern(LEN, 5)?);
    let region = RemoteMr::new(&bench.pd, memory, RemoteAccess::ALL)?;
    let remote = region.start();
    for rkey in [bench.pd.local_dma_lkey().ok_or(EINVAL)?, remote.rkey] {
        let [from, to] = bench.connection(QpType::Rc, None)?;
        to.qp.post_recv(&mut bench.blanks(1, 1)?)?;
        from.post(
            &SendWr::new(WrOpcode::SendWithInv { rkey }),
            bench.blank(1)?,
        )?;
        expect!(next(&from.sends)?.wc.status, WcStatus::RemoteAccess);
    }
    let [from, _to] = bench.connection(QpType::Rc, None)?;
    check_pattern(
        &from.run(WrOpcode::RdmaRead { remote }, bench.blank(LEN)?)?,
        5,
    )
}

fn broken_loans(bench: &Bench) -> Result {
    // A registration that the card has not been told of must never run.
    let lender = Lender::new(bench)?;
    let loan = lender.post_loan(FastMr::new(&bench.pd, PAGES)?, 1, Doorbell::Later)?;
    check_pattern(&loan.withdraw()?, 1)?;
    expect!(lender.qp.state(), QpState::Error);

    // An invalidation that is flushed has ended nothing.
    let lender = Lender::new(bench)?;
    let mut loan = lender.lend(FastMr::new(&bench.pd, PAGES)?, 2)?;
    lender.qp.modify(&QpAttr::to(QpState::Error))?;
    loan.post_invalidate(bench.blank(1)?, Doorbell::Now)?;
    expect!(next(&lender.sends)?.wc.status, WcStatus::Flushed);
    let loan = loan.try_withdraw(&lender.qp).err().ok_or(EEXIST)?;

    // Nor has one that a reset has taken back.
    lender.qp.reset(drop, drop)?;
    let loan = loan.try_withdraw(&lender.qp).err().ok_or(EEXIST)?;
    check_pattern(&loan.withdraw()?, 2)?;
    expect!(lender.qp.state(), QpState::Reset);
    Ok(())
}

fn limits(bench: &Bench) -> Result {
    let most = bench.device().attr().fast_reg.ok_or(EINVAL)?.max_pages;
    let create = |pages| FastMr::new(&bench.pd, pages).err();
    expect!(
        [0, most, most + 1].map(create),
        [Some(EINVAL), None, Some(EINVAL)]
    );

    let lender = Lender::new(bench)?;
    let small = FastMr::new(&bench.pd, 3)?;
    let foreign = FastMr::new(&Pd::new(bench.device())?, PAGES)?;
    for region in [small, foreign] {
        expect!(
            lender.post_loan(region, 1, Doorbell::Now).err(),
            Some(EINVAL)
        );
    }
    check_empty(&lender.sends)
}

fn refused(bench: &Bench) -> Result {
    expect!(FastMr::new(&bench.pd, 1).err(), Some(EOPNOTSUPP));
    let [from, _to] = bench.connection(QpType::Rc, None)?;
    let send = SendWr::new(WrOpcode::SendWithInv { rkey: 0x100 });
    expect!(from.post(&send, bench.blank(1)?), Err(EOPNOTSUPP));
    Ok(())
}
