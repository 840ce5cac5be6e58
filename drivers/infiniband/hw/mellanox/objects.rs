// SPDX-License-Identifier: GPL-2.0

//! Handing a card the contexts of its objects, and taking them back.

use crate::{
    command::{Commands, Request, Status, Undo},
    commands,
    layout::{bytes_of, Encode},
    Family,
};
use kernel::{prelude::*, sync::Arc};

pub mod region;

/// With a command that takes an object back: its context is not wanted.
const WITHOUT_CONTEXT: u8 = 1;

type Context = [u8; 0x40];

fn hw2sw(number: u32, family: Family) -> Request<'static> {
    let request = Request::NONE.in_modifier(number);
    if family.returns_contexts() {
        request.with_unread_reply()
    } else {
        request.op_modifier(WITHOUT_CONTEXT)
    }
}

commands! {
    struct InitHca { setup: [u8; 0x200] } = (0x007, "INIT_HCA") -> (),
        |this| Request::mailbox(&this.setup);
    struct CloseHca = (0x008, "CLOSE_HCA") -> (), |_| Request::NONE;

    struct Sw2HwMpt { number: u32, context: Context } = (0x00d, "SW2HW_MPT") -> (),
        |this| Request::mailbox(&this.context).in_modifier(this.number);
    struct Hw2SwMpt { number: u32 } = (0x00f, "HW2SW_MPT") -> (),
        |this| Request::NONE.in_modifier(this.number).op_modifier(WITHOUT_CONTEXT);

    struct Sw2HwEq { number: u32, context: Context } = (0x013, "SW2HW_EQ") -> (),
        |this| Request::mailbox(&this.context).in_modifier(this.number);
    struct Hw2SwEq { number: u32, family: Family } = (0x014, "HW2SW_EQ") -> (),
        |this| hw2sw(this.number, this.family);

    struct Sw2HwCq { number: u32, context: Context } = (0x016, "SW2HW_CQ") -> (),
        |this| Request::mailbox(&this.context).in_modifier(this.number);
    struct Hw2SwCq { number: u32, family: Family } = (0x017, "HW2SW_CQ") -> (),
        |this| hw2sw(this.number, this.family);

    struct Sw2HwSrq { number: u32, context: Context } = (0x035, "SW2HW_SRQ") -> (),
        |this| Request::mailbox(&this.context).in_modifier(this.number);

    struct Hw2SwSrq { number: u32, family: Family } = (0x036, "HW2SW_SRQ") -> (),
        |this| hw2sw(this.number, this.family);
}

/// Keeps a card ready for objects.
pub struct Initialised {
    _close: Undo<CloseHca>,
}

impl Initialised {
    /// Puts the card to work on the tables that `setup` names.
    pub fn new(commands: &Arc<Commands>, setup: &dyn Encode) -> Result<Self> {
        let setup = bytes_of(setup);
        Undo::after(commands, &InitHca { setup }, CloseHca).map(|_close| Self { _close })
    }
}

/// Keeps a region or a window in the card's hands.
pub struct LiveRegion {
    commands: Arc<Commands>,
    /// Gone once it has been released.
    destroy: Option<Hw2SwMpt>,
}

impl LiveRegion {
    /// Gives the card entry `number` of its memory protection table.
    pub fn new(commands: &Arc<Commands>, number: u32, context: &dyn Encode) -> Result<Self> {
        let context = bytes_of(context);
        commands.execute(&Sw2HwMpt { number, context })?;
        Ok(Self {
            commands: commands.clone(),
            destroy: Some(Hw2SwMpt { number }),
        })
    }

    /// Takes the entry back, as dropping it does. But while a window is bound to the region, this
    /// fails with `EBUSY` where that would stop the card.
    pub fn release(&mut self) -> Result {
        let is_bound = Some(Status::REGION_BOUND);
        self.destroy
            .take_if(|destroy| self.commands.revoke_unless(destroy, is_bound));
        self.destroy.is_none().then_some(()).ok_or(EBUSY)
    }
}

impl Drop for LiveRegion {
    fn drop(&mut self) {
        self.destroy.iter().for_each(|it| self.commands.revoke(it));
    }
}

pub(crate) struct LiveEq {
    _destroy: Undo<Hw2SwEq>,
}

impl LiveEq {
    pub(crate) fn new(commands: &Arc<Commands>, number: u32, context: &dyn Encode) -> Result<Self> {
        let context = bytes_of(context);
        let family = commands.family();
        let create = Sw2HwEq { number, context };
        let destroy = Hw2SwEq { number, family };
        Undo::after(commands, &create, destroy).map(|_destroy| Self { _destroy })
    }
}

/// Keeps a CQ in the card's hands.
pub struct LiveCq {
    _destroy: Undo<Hw2SwCq>,
}

impl LiveCq {
    /// Gives the card CQ `number`.
    pub fn new(commands: &Arc<Commands>, number: u32, context: &dyn Encode) -> Result<Self> {
        let context = bytes_of(context);
        let family = commands.family();
        let create = Sw2HwCq { number, context };
        let destroy = Hw2SwCq { number, family };
        Undo::after(commands, &create, destroy).map(|_destroy| Self { _destroy })
    }
}

pub(crate) struct LiveSrq {
    _destroy: Undo<Hw2SwSrq>,
}

impl LiveSrq {
    pub(crate) fn new(commands: &Arc<Commands>, number: u32, context: &dyn Encode) -> Result<Self> {
        let context = bytes_of(context);
        let family = commands.family();
        let create = Sw2HwSrq { number, context };
        let destroy = Hw2SwSrq { number, family };
        Undo::after(commands, &create, destroy).map(|_destroy| Self { _destroy })
    }
}
