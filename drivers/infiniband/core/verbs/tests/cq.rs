// SPDX-License-Identifier: GPL-2.0

//! Polling, arming and moderation.

use super::*;
use crate::{device::CqModeration, testing::MAX_DEPTH};
use ib_wire::Qpn;
use WcStatus::Success;

const fn moderation(count: u32, period_us: u32) -> CqModeration {
    CqModeration { count, period_us }
}

fn moderated() -> Result<Bench> {
    Bench::with(Options {
        max_cq_moderation: Some(moderation(65535, 1000)),
        ..Options::default()
    })
}

/// A handler that is the last owner of another object.
struct Owner {
    _pd: Pd,
    _tag: Tag,
}

impl CompletionHandler for Owner {
    fn on_completion(&self) {}
}

#[kunit_tests(ironband_cq_moderation)]
mod moderation_suite {
    use super::*;

    #[test]
    fn values_up_to_the_maxima_reach_the_driver() -> Result {
        let bench = moderated()?;
        let max = bench.card.device().attr().max_cq_moderation;
        assert_eq!(max, Some(moderation(65535, 1000)));
        for wanted in [
            moderation(32, 20),
            moderation(65535, 1000),
            moderation(0, 0),
        ] {
            bench.cq.moderate(wanted)?;
            assert_eq!(bench.card.last_moderation(), Some(wanted));
        }
        Ok(())
    }

    #[test]
    fn values_beyond_them_do_not() -> Result {
        let bench = moderated()?;
        assert_eq!(bench.cq.moderate(moderation(65536, 0)), Err(EINVAL));
        assert_eq!(bench.cq.moderate(moderation(0, 1001)), Err(EINVAL));
        assert_eq!(bench.card.last_moderation(), None);
        Ok(())
    }

    #[test]
    fn a_device_without_it_says_so() -> Result {
        let bench = Bench::new()?;
        assert_eq!(bench.cq.moderate(moderation(0, 0)), Err(EOPNOTSUPP));
        assert_eq!(bench.card.last_moderation(), None);
        Ok(())
    }

    #[test]
    fn a_device_that_is_gone_says_so() -> Result {
        let mut bench = moderated()?;
        bench.card.unregister();
        assert_eq!(bench.cq.moderate(moderation(1, 1)), Err(ENODEV));
        Ok(())
    }
}

#[kunit_tests(ironband_cq)]
mod suite {
    use super::*;

    #[test]
    fn size_is_checked() -> Result {
        let bench = Bench::new()?;
        let create = |n| Cq::new(bench.card.device(), n, 9, bench.events.clone());
        assert_eq!(create(0).err(), Some(EINVAL));
        assert_eq!(create(MAX_DEPTH + 1).err(), Some(EINVAL));
        assert!(create(MAX_DEPTH).is_ok());
        Ok(())
    }

    #[test]
    fn each_arming_gives_one_event() -> Result {
        let bench = Bench::new()?;
        let ah = bench.ah()?;
        bench.send(&ah, 1)?;
        assert_eq!(bench.events.get(), 0);
        bench.poll(8)?;

        assert!(bench.cq.arm(Notify::Next));
        bench.send(&ah, 2)?;
        bench.send(&ah, 3)?;
        assert_eq!(bench.events.get(), 1);
        Ok(())
    }

    #[test]
    fn unsignaled_sends_come_back_with_a_later_one() -> Result {
        let bench = Bench::new()?;
        let ah = bench.ah()?;
        let mut quiet = bench.request(&ah);
        quiet.flags = SendFlags::empty();
        for id in 1..=3 {
            bench.post(&quiet, id, Doorbell::Now)?;
        }
        assert!(bench.yields(8, &[])?);

        bench.send(&ah, 4)?;
        assert!(bench.yields(2, &[(1, Success), (2, Success)])?);
        // The card has no entry left that could raise an event for the other two.
        assert!(!bench.cq.arm(Notify::Next));
        assert!(bench.yields(8, &[(3, Success), (4, Success)])?);
        assert!(bench.cq.arm(Notify::Next));
        Ok(())
    }

    #[test]
    fn wqe_indices_wrap_around() -> Result {
        let bench = Bench::new()?;
        let ah = bench.ah()?;
        for id in (0..100).step_by(2) {
            bench.send(&ah, id)?;
            bench.send(&ah, id + 1)?;
            assert!(bench.yields(8, &[(id, Success), (id + 1, Success)])?);
        }
        Ok(())
    }

    #[test]
    fn a_completion_without_a_request_frees_nothing() -> Result {
        let bench = Bench::new()?;
        let qpn = bench.qp.number();
        bench.card.set_faults(STALLED);
        bench.send(&bench.ah()?, 1)?;

        for (qpn_in_entry, opcode, wr_id) in [
            (Qpn::MULTICAST, WcOpcode::Send, 0),
            (qpn, WcOpcode::Send, 1),
            (qpn, WcOpcode::Send, DEPTH.into()),
            (qpn, WcOpcode::Recv, 0),
        ] {
            let wc = WorkCompletion {
                qpn: qpn_in_entry,
                opcode,
                wr_id,
                ..WorkCompletion::default()
            };
            bench.card.forge_completion(qpn, wc);
            assert!(bench.yields(8, &[])?);
        }
        bench.card.set_faults(Faults::default());
        assert!(bench.yields(8, &[(1, Success)])?);
        Ok(())
    }

    #[test]
    fn a_handler_goes_with_its_cq_not_with_the_device() -> Result {
        let mut card = TestDevice::new(Options::default())?;
        let drops = Counter::new()?;
        let owner = Owner {
            _pd: Pd::new(card.device())?,
            _tag: Tag {
                id: 0,
                drops: drops.clone(),
            },
        };
        let handler: Arc<Owner> = Arc::new(owner, GFP_KERNEL)?;
        let cq = Cq::new(card.device(), DEPTH, 0, handler)?;

        card.unregister();
        assert_eq!(card.census(), Census::default());
        assert_eq!(drops.get(), 0);
        drop(cq);
        assert_eq!(drops.get(), 1);
        Ok(())
    }

    #[test]
    fn destroying_a_qp_removes_its_completions_alone() -> Result {
        let bench = Bench::new()?;
        let ah = bench.ah()?;
        let other = OwnedQp::new(&bench.pd, &bench.cq, &bench.cq, None, &UD)?;
        other.make_ready(PortNum::FIRST, 0, QKEY)?;
        bench.send(&ah, 1)?;
        other.post_send(bench.request(&ah), bench.payload(2, 8)?, Doorbell::Now)?;
        bench.send(&ah, 3)?;

        drop(other);
        assert_eq!(bench.drops.get(), 1);
        assert!(bench.yields(8, &[(1, Success), (3, Success)])?);
        Ok(())
    }
}
