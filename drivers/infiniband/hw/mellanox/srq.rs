// SPDX-License-Identifier: GPL-2.0

//! An SRQ's verbs that sleep.

#![allow(unsafe_code)]

use crate::{
    command::{Commands, Request},
    commands,
    layout::{Encode, Layout},
    objects::LiveSrq,
};
use ib_core::driver::SrqOps;
use kernel::{prelude::*, sync::Arc};

mod ring;

pub use ring::{shape, SharedRing, SrqDoorbell, WqeCounter, WqeNaming};

commands! {
    struct Query { number: u32 } = (0x037, "QUERY_SRQ") -> [u8; 0x40],
        |this| Request::NONE.in_modifier(this.number);

    struct Arm { number: u32, limit: u16 } = (0x040, "ARM_SRQ") -> (),
        |this| Request::immediate(this.limit.into()).in_modifier(this.number);
}

struct Srq<T> {
    _live: LiveSrq,
    _held: T,
    number: u32,
    limit_offset: usize,
    commands: Arc<Commands>,
}

/// Gives the card SRQ `number`, whose `context` has its limit at `limit_offset`, and keeps `held`
/// until the card has given it back.
pub fn create<T: Send + 'static>(
    commands: &Arc<Commands>,
    number: u32,
    context: &dyn Encode,
    limit_offset: usize,
    held: T,
) -> Result<KBox<dyn SrqOps>> {
    let srq = Srq {
        _live: LiveSrq::new(commands, number, context)?,
        _held: held,
        number,
        limit_offset,
        commands: commands.clone(),
    };
    Ok(KBox::new(srq, GFP_KERNEL)?)
}

// SAFETY: A `LiveSrq` is taken back through `Commands::revoke`, after which the card has either let
// go of it or been cut off from memory. The C driver relies on that under running XRC targets too.
unsafe impl<T: Send> SrqOps for Srq<T> {
    fn number(&self) -> u32 {
        self.number
    }

    fn set_limit(&mut self, limit: u16) -> Result {
        let number = self.number;
        self.commands.execute(&Arm { number, limit })
    }

    fn limit(&self) -> Result<u16> {
        let number = self.number;
        let context = self.commands.execute(&Query { number })?;
        Ok(u16::decode_at(&context, self.limit_offset))
    }
}
