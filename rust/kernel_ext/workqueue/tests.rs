// SPDX-License-Identifier: GPL-2.0

//! What a worker promises about when it runs.

use super::*;
use crate::kunit::eventually;
use kernel::sync::atomic::Relaxed;

/// A worker that copies `wanted` to `seen`.
struct Copier {
    worker: Worker,
    wanted: Arc<Atomic<u32>>,
    seen: Arc<Atomic<u32>>,
}

impl Copier {
    fn new(queue: &Arc<OrderedQueue>) -> Result<Self> {
        let mut worker = new_worker!(queue, "kernel_ext::copier")?;
        let wanted = Arc::new(Atomic::new(0), GFP_KERNEL)?;
        let seen = Arc::new(Atomic::new(0), GFP_KERNEL)?;
        let (from, to) = (wanted.clone(), seen.clone());
        worker.start(move || to.store(from.load(Relaxed), Relaxed))?;
        worker.flush();
        Ok(Self {
            worker,
            wanted,
            seen,
        })
    }
}

#[kunit_tests(ironband_worker)]
mod suite {
    use super::*;

    #[test]
    fn waiting_survives_a_request_from_the_item_ahead() -> Result {
        let queue = OrderedQueue::new(c"kext_test")?;
        let copier = Copier::new(&queue)?;
        let mut rival = new_worker!(&queue, "kernel_ext::rival")?;
        let trigger = copier.worker.trigger().clone();
        rival.start(move || trigger.schedule())?;

        for round in 1..=100 {
            rival.flush();
            rival.trigger().schedule();
            copier.wanted.store(round, Relaxed);
            copier.worker.run_and_wait();
            assert_eq!(copier.seen.load(Relaxed), round);
        }
        Ok(())
    }

    #[test]
    fn the_earliest_time_counts() -> Result {
        let copier = Copier::new(&OrderedQueue::new(c"kext_test")?)?;
        let trigger = copier.worker.trigger();
        copier.wanted.store(1, Relaxed);
        trigger.schedule_after(Delta::from_secs(3600));
        trigger.schedule_after(Delta::from_millis(10));
        trigger.schedule_after(Delta::from_secs(3600));
        assert!(eventually(|| copier.seen.load(Relaxed) == 1));
        Ok(())
    }

    #[test]
    fn a_trigger_that_outlives_its_worker_does_nothing() -> Result {
        let queue = OrderedQueue::new(c"kext_test")?;
        let Copier {
            worker,
            wanted,
            seen,
        } = Copier::new(&queue)?;
        let trigger = worker.trigger().clone();
        trigger.schedule_after(Delta::from_secs(3600));
        drop(worker);

        wanted.store(1, Relaxed);
        trigger.schedule();
        trigger.schedule_after(Delta::ZERO);
        queue.flush();
        assert_eq!(seen.load(Relaxed), 0);
        Ok(())
    }
}
