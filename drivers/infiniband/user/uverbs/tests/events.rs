// SPDX-License-Identifier: GPL-2.0

//! The order in which events are read, and their counts.

use crate::events::Queue;
use kernel::prelude::*;
use rdma_uapi::user_verbs::event::{PORT_ACTIVE, PORT_ERROR};

fn next(queue: &Queue) -> Result<(u64, u8)> {
    queue
        .pop(false)
        .map(|event| (event.element, event.event_type as u8))
}

#[kunit_tests(ironband_uverbs_events)]
mod tests {
    use super::*;

    #[test]
    fn sources_take_turns_and_lose_nothing() -> Result {
        let queue = Queue::new()?;
        let (first, second) = (queue.source(1)?, queue.source(2)?);
        (0..1000).for_each(|_| second.raise(0));
        first.raise(0);
        assert_eq!(
            [next(&queue)?.0, next(&queue)?.0, next(&queue)?.0],
            [2, 1, 2]
        );
        assert_eq!(core::iter::from_fn(|| next(&queue).ok()).count(), 998);
        assert_eq!(next(&queue), Err(EAGAIN));
        Ok(())
    }

    #[test]
    fn the_last_event_read_is_the_last_that_came() -> Result {
        let queue = Queue::new()?;
        let port = queue.source(1)?;
        for kinds in [
            [PORT_ACTIVE, PORT_ERROR, PORT_ACTIVE],
            [PORT_ERROR, PORT_ACTIVE, PORT_ERROR],
        ] {
            kinds.into_iter().for_each(|kind| port.raise(kind));
            assert_eq!(
                [next(&queue)?.1, next(&queue)?.1, next(&queue)?.1][2],
                kinds[2]
            );
        }
        Ok(())
    }

    #[test]
    fn a_closed_source_counts_only_what_was_read() -> Result {
        let queue = Queue::new()?;
        let source = queue.source(1)?;
        (0..3).for_each(|_| source.raise(0));
        next(&queue)?;
        assert_eq!(source.close(), 1);
        source.raise(0);
        assert_eq!(next(&queue), Err(EAGAIN));
        Ok(())
    }

    #[test]
    fn a_closed_queue_is_read_to_its_end() -> Result {
        let queue = Queue::new()?;
        let source = queue.source(7)?;
        source.raise(0);
        queue.close();
        assert_eq!(next(&queue), Ok((7, 0)));
        assert_eq!(queue.pop(true).err(), Some(EIO));
        Ok(())
    }
}
