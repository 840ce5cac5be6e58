// SPDX-License-Identifier: GPL-2.0

//! Handing a card the contexts of its objects, and taking them back.

use crate::{
    command::{Commands, Request, Undo},
    commands,
    layout::{bytes_of, Encode},
    Family,
};
use kernel::{prelude::*, sync::Arc};

pub mod region;

/// With a command that takes an object back: its context is not wanted.
const WITHOUT_CONTEXT: u8 = 1;

type Context = [u8; 0x40];

fn take_back(number: u32, family: Family) -> Request<'static> {
    match family.returns_contexts() {
        true => Request::NONE.in_modifier(number).with_unread_reply(),
        false => Request::NONE
            .in_modifier(number)
            .op_modifier(WITHOUT_CONTEXT),
    }
}

commands! {
    struct Open { setup: [u8; 0x200] } = (0x007, "INIT_HCA") -> (),
        |this| Request::mailbox(&this.setup);
    struct Close = (0x008, "CLOSE_HCA") -> (), |_| Request::NONE;

    struct CreateRegion { number: u32, context: Context } = (0x00d, "SW2HW_MPT") -> (),
        |this| Request::mailbox(&this.context).in_modifier(this.number);
    struct DestroyRegion { number: u32 } = (0x00f, "HW2SW_MPT") -> (),
        |this| Request::NONE.in_modifier(this.number).op_modifier(WITHOUT_CONTEXT);

    struct CreateEq { number: u32, context: Context } = (0x013, "SW2HW_EQ") -> (),
        |this| Request::mailbox(&this.context).in_modifier(this.number);
    struct DestroyEq { number: u32, family: Family } = (0x014, "HW2SW_EQ") -> (),
        |this| take_back(this.number, this.family);

    struct CreateCq { number: u32, context: Context } = (0x016, "SW2HW_CQ") -> (),
        |this| Request::mailbox(&this.context).in_modifier(this.number);
    struct DestroyCq { number: u32, family: Family } = (0x017, "HW2SW_CQ") -> (),
        |this| take_back(this.number, this.family);

    struct CreateSrq { number: u32, context: Context } = (0x035, "SW2HW_SRQ") -> (),
        |this| Request::mailbox(&this.context).in_modifier(this.number);

    struct DestroySrq { number: u32, family: Family } = (0x036, "HW2SW_SRQ") -> (),
        |this| take_back(this.number, this.family);
}

/// Keeps a card ready for objects.
pub struct Initialised {
    _close: Undo<Close>,
}

impl Initialised {
    /// Puts the card to work on the tables that `setup` names.
    pub fn new(commands: &Arc<Commands>, setup: &dyn Encode) -> Result<Self> {
        let setup = bytes_of(setup);
        Undo::after(commands, &Open { setup }, Close).map(|_close| Self { _close })
    }
}

/// Keeps a region in the card's hands.
pub struct LiveRegion {
    _destroy: Undo<DestroyRegion>,
}

impl LiveRegion {
    /// Gives the card entry `number` of its memory protection table.
    pub fn new(commands: &Arc<Commands>, number: u32, context: &dyn Encode) -> Result<Self> {
        let context = bytes_of(context);
        let (create, destroy) = (CreateRegion { number, context }, DestroyRegion { number });
        Undo::after(commands, &create, destroy).map(|_destroy| Self { _destroy })
    }
}

pub(crate) struct LiveEq {
    _destroy: Undo<DestroyEq>,
}

impl LiveEq {
    pub(crate) fn new(commands: &Arc<Commands>, number: u32, context: &dyn Encode) -> Result<Self> {
        let (context, family) = (bytes_of(context), commands.family());
        let (create, destroy) = (CreateEq { number, context }, DestroyEq { number, family });
        Undo::after(commands, &create, destroy).map(|_destroy| Self { _destroy })
    }
}

/// Keeps a CQ in the card's hands.
pub struct LiveCq {
    _destroy: Undo<DestroyCq>,
}

impl LiveCq {
    /// Gives the card CQ `number`.
    pub fn new(commands: &Arc<Commands>, number: u32, context: &dyn Encode) -> Result<Self> {
        let (context, family) = (bytes_of(context), commands.family());
        let (create, destroy) = (CreateCq { number, context }, DestroyCq { number, family });
        Undo::after(commands, &create, destroy).map(|_destroy| Self { _destroy })
    }
}

pub(crate) struct LiveSrq {
    _destroy: Undo<DestroySrq>,
}

impl LiveSrq {
    pub(crate) fn new(commands: &Arc<Commands>, number: u32, context: &dyn Encode) -> Result<Self> {
        let (context, family) = (bytes_of(context), commands.family());
        let (create, destroy) = (CreateSrq { number, context }, DestroySrq { number, family });
        Undo::after(commands, &create, destroy).map(|_destroy| Self { _destroy })
    }
}
