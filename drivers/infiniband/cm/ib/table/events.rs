// SPDX-License-Identifier: GPL-2.0

//! The events that wait for a CM ID's consumer.

use core::mem::MaybeUninit;
use ib_wire::cm::Event;
use kernel::prelude::*;

/// The most events of one ID: the outcome of its request, the disconnection, and timewait's exit.
const MAX_EVENTS: usize = 3;

/// Room for an event that carries a message. It is allocated before the message is acted on.
pub(super) type Room = Option<KBox<MaybeUninit<Event>>>;

/// An idle connection should not hold room for messages, which are 30 times as large as this.
enum Queued {
    Plain(&'static Event),
    Message(KBox<Event>),
}

#[derive(Default)]
pub(super) struct EventQueue([Option<Queued>; MAX_EVENTS]);

impl EventQueue {
    pub(super) fn is_empty(&self) -> bool {
        self.0[0].is_none()
    }

    pub(super) fn push(&mut self, event: &Event, room: &mut Room) {
        let queued = match event {
            Event::Established => Some(Queued::Plain(&Event::Established)),
            Event::TimedOut => Some(Queued::Plain(&Event::TimedOut)),
            Event::Disconnected => Some(Queued::Plain(&Event::Disconnected)),
            Event::DreqTimedOut => Some(Queued::Plain(&Event::DreqTimedOut)),
            Event::TimeWaitExit => Some(Queued::Plain(&Event::TimeWaitExit)),
            Event::RepReceived(_) | Event::RejReceived(_) | Event::SidrRepReceived(_) => room
                .take()
                .map(|room| Queued::Message(KBox::write(room, *event))),
        };
        if let Some(free) = self.0.iter_mut().find(|slot| slot.is_none()) {
            *free = queued;
        }
    }

    pub(super) fn pop(&mut self) -> Option<Event> {
        let oldest = self.0[0].take()?;
        self.0.rotate_left(1);
        Some(match oldest {
            Queued::Plain(event) => *event,
            Queued::Message(event) => *event,
        })
    }
}
