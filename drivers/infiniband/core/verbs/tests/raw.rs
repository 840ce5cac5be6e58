// SPDX-License-Identifier: GPL-2.0

//! The raw verbs: `wr_id`s, chains, and the locks that posting takes.

#![allow(unsafe_code)]

use super::*;

const CONTEXT: usize = 0x77;

/// A raw QP beside the bench's.
struct Raw {
    qp: Qp,
    cq: Cq,
    ah: Ah,
    bench: Bench,
}

impl Raw {
    fn new(sq_sig_all: bool) -> Result<Self> {
        let bench = Bench::new()?;
        let cq = Cq::new(bench.card.device(), 2 * DEPTH, 0, Counter::new()?)?;
        let init = QpInitAttr {
            sq_sig_all,
            qp_context: CONTEXT,
            ..UD
        };
        let qp = Qp::new(&bench.pd, &cq, &cq, None, &init, None)?;
        qp.make_ready(PortNum::FIRST, 0, QKEY)?;
        let ah = bench.ah()?;
        Ok(Self { qp, cq, ah, bench })
    }

    /// Posts one chain of empty datagrams for the bench, of which only the last is signaled.
    fn send(&self, wr_ids: &[u64]) -> Result {
        let mut chain = self.qp.send_chain(Doorbell::Now)?;
        for &wr_id in wr_ids {
            let mut wr = SendWr {
                wr_id,
                ..self.bench.request(&self.ah)
            };
            if Some(&wr_id) != wr_ids.last() {
                wr.flags = SendFlags::empty();
            }
            // SAFETY: The request has no SGEs, and the CQ is a raw one.
            unsafe { chain.post_send(&wr) }?;
        }
        Ok(())
    }

    fn receive(&self, wr_id: u64) -> Result {
        let wr = RecvWr {
            wr_id,
            sg_list: &[],
        };
        // SAFETY: As for a send.
        unsafe { self.qp.recv_chain()?.post_recv(&wr) }
    }

    fn yields(&self, expected: &[(u64, WcOpcode)]) -> Result<bool> {
        let mut wcs = [WorkCompletion::default(); 4];
        let count = self.cq.poll(&mut wcs)?;
        let own = wcs[..count].iter().filter(|wc| wc.qp_context == CONTEXT);
        Ok(own
            .map(|wc| (wc.wr_id, wc.opcode))
            .eq(expected.iter().copied()))
    }
}

#[kunit_tests(ironband_raw_verbs)]
mod suite {
    use super::*;
    use WcOpcode::{Recv, Send};

    #[test]
    fn a_chain_has_one_doorbell_and_a_completion_for_what_is_signaled() -> Result {
        let raw = Raw::new(false)?;
        let before = raw.bench.card.doorbells();
        raw.send(&[1, 2, u64::MAX])?;
        assert_eq!(raw.bench.card.doorbells(), before + 1);
        assert!(raw.yields(&[(u64::MAX, Send)])?);
        assert_eq!(raw.qp.send_room(), DEPTH);
        Ok(())
    }

    #[test]
    fn a_qp_can_signal_every_send() -> Result {
        let raw = Raw::new(true)?;
        raw.send(&[1, 2])?;
        assert!(raw.yields(&[(1, Send), (2, Send)])?);
        Ok(())
    }

    #[test]
    fn flushed_receives_keep_their_wr_ids() -> Result {
        let raw = Raw::new(false)?;
        (5..7).try_for_each(|wr_id| raw.receive(wr_id))?;
        raw.qp.modify(&QpAttr::to(QpState::Error))?;
        assert!(raw.yields(&[(5, Recv), (6, Recv)])?);
        Ok(())
    }

    #[test]
    fn a_reset_hands_each_wr_id_back_once() -> Result {
        let raw = Raw::new(false)?;
        raw.send(&[1, 2])?;
        raw.receive(4)?;
        let mut unsent = 0;
        let mut unfilled = 0;
        raw.qp
            .reset(|wr_id| unsent += wr_id, |wr_id| unfilled += wr_id)?;
        raw.qp
            .destroy(|wr_id| unsent += wr_id, |wr_id| unfilled += wr_id);
        assert_eq!((unsent, unfilled), (3, 4));
        assert!(raw.yields(&[])?);
        Ok(())
    }

    /// It would deadlock if a post took the CQ's lock.
    #[test]
    fn a_post_goes_ahead_while_its_cq_is_locked() -> Result {
        let raw = Raw::new(false)?;
        let consumer = raw.cq.consumer();
        raw.receive(1)?;
        raw.send(&[2])?;
        drop(consumer);
        assert!(raw.yields(&[(2, Send)])?);
        Ok(())
    }
}
