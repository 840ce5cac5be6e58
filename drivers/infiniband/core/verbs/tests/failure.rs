// SPDX-License-Identifier: GPL-2.0

//! What becomes of posted requests when the card fails.

use super::*;
use crate::device::Event;
use kernel::time::Delta;
use kernel_ext::kunit::eventually;
use WcStatus::{Flushed, Success};

/// With send 0 done but not polled, sends 1 and 2 stalled, and receives 10 and 11 posted.
fn busy() -> Result<Bench> {
    let bench = Bench::new()?;
    let ah = bench.ah()?;
    bench.send(&ah, 0)?;
    bench.card.set_faults(STALLED);
    let unsignaled = SendWr {
        flags: SendFlags::empty(),
        ..bench.request(&ah)
    };
    bench.post(&unsignaled, 1, Doorbell::Now)?;
    bench.post(&bench.request(&ah), 2, Doorbell::Later)?;
    bench.qp.post_recv(&mut bench.receives(10..12)?)?;
    Ok(bench)
}

fn fail(bench: &Bench) -> bool {
    bench.card.report(Event::Fatal);
    eventually(|| bench.qp.state() == QpState::Error)
}

#[kunit_tests(ironband_card_failure)]
mod suite {
    use super::*;

    #[test]
    fn what_was_done_comes_first_and_the_rest_is_flushed() -> Result {
        let bench = busy()?;
        assert!(fail(&bench));
        assert!(!bench.cq.arm(Notify::Next));
        assert!(bench.yields(2, &[(0, Success), (1, Flushed)])?);
        assert!(bench.yields(8, &[(2, Flushed), (10, Flushed), (11, Flushed)])?);
        assert!(bench.yields(8, &[])?);
        assert_eq!(bench.events.get(), 0);
        Ok(())
    }

    #[test]
    fn an_armed_cq_hears_of_it() -> Result {
        let bench = busy()?;
        assert!(bench.yields(8, &[(0, Success)])?);
        assert!(bench.cq.arm(Notify::Next));
        assert!(fail(&bench));
        assert!(bench.events.get() > 0);
        Ok(())
    }

    #[test]
    fn nothing_more_can_be_posted() -> Result {
        let bench = busy()?;
        assert!(fail(&bench));
        bench.qp.modify(&QpAttr::to(QpState::Error))?;
        assert_eq!(bench.send(&bench.ah()?, 3), Err(EINVAL));
        assert_eq!(bench.qp.post_recv(&mut bench.receives(0..1)?), Err(EINVAL));
        Ok(())
    }

    #[test]
    fn a_drain_ends() -> Result {
        let bench = busy()?;
        assert!(fail(&bench));
        bench
            .qp
            .drain(Delta::from_secs(60), || drop(bench.poll(8)))?;
        assert_eq!(bench.drops.get(), 5);
        Ok(())
    }

    #[test]
    fn a_card_that_does_not_let_go_keeps_the_buffers() -> Result {
        let bench = busy()?;
        bench.card.set_faults(Faults {
            refuse_reset: true,
            ..STALLED
        });
        bench.card.device().objects.abandon_all();
        assert!(bench.yields(8, &[(0, Success)])?);
        bench.card.set_faults(STALLED);
        Ok(())
    }
}
