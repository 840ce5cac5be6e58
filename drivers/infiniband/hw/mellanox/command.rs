// SPDX-License-Identifier: GPL-2.0

//! Firmware commands: each is a type, declared with [`commands!`](crate::commands!).

use crate::layout::{Encode, Layout};
use kernel::{prelude::*, sync::Arc, time::Delta};

mod channel;
mod hcr;
mod slots;
mod status;

pub use channel::Commands;
pub use status::{Failure, Status};

/// The size of a mailbox.
pub const MAILBOX_LEN: usize = 4096;

/// How long the firmware may take over a command.
const TIMEOUT: Delta = Delta::from_secs(60);

/// A firmware command.
pub trait Command {
    /// The command's number.
    const OPCODE: u16;

    /// The command's name in Mellanox's documents, for the log.
    const NAME: &'static str;

    /// What the command returns.
    type Reply: Reply;

    /// The command's arguments.
    fn request(&self) -> Request<'_>;
}

/// A command's arguments.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    input: Input<'a>,
    in_modifier: u32,
    op_modifier: u8,
    has_unread_reply: bool,
    pub(crate) is_management: bool,
}

#[derive(Clone, Copy)]
enum Input<'a> {
    Immediate(u64),
    Mailbox(&'a dyn Encode),
}

impl<'a> Request<'a> {
    /// No arguments.
    pub const NONE: Self = Self::immediate(0);

    /// An argument that fits in the command register.
    pub const fn immediate(value: u64) -> Self {
        Self {
            input: Input::Immediate(value),
            in_modifier: 0,
            op_modifier: 0,
            has_unread_reply: false,
            is_management: false,
        }
    }

    /// An argument that the card fetches from memory.
    pub const fn mailbox(contents: &'a dyn Encode) -> Self {
        Self {
            input: Input::Mailbox(contents),
            ..Self::NONE
        }
    }

    /// Sets the input modifier, which mostly names an object.
    pub const fn in_modifier(self, in_modifier: u32) -> Self {
        Self {
            in_modifier,
            ..self
        }
    }

    /// Sets the four bits of the opcode modifier.
    pub const fn op_modifier(self, op_modifier: u8) -> Self {
        Self {
            op_modifier,
            ..self
        }
    }

    /// Gives the card a mailbox for a reply that nobody reads.
    pub const fn with_unread_reply(self) -> Self {
        Self {
            has_unread_reply: true,
            ..self
        }
    }

    /// Says whether the command may use the slot that is kept for received MADs. A subnet manager
    /// drops a node that answers late, so those must not wait behind what programs ask for.
    pub(crate) const fn management(self, is_management: bool) -> Self {
        Self {
            is_management,
            ..self
        }
    }
}

/// What a command returns: nothing, an [`Immediate`], or a [`Layout`] in a mailbox.
pub trait Reply {
    /// How much of a mailbox the command writes.
    const MAILBOX_BYTES: usize = 0;

    /// Takes the reply from whichever of the two holds it.
    fn take(immediate: u64, mailbox: &[u8]) -> Self;
}

impl Reply for () {
    fn take(_immediate: u64, _mailbox: &[u8]) {}
}

/// A reply that fits in the command register.
pub struct Immediate(pub u64);

impl Reply for Immediate {
    fn take(immediate: u64, _mailbox: &[u8]) -> Self {
        Self(immediate)
    }
}

impl<T: Layout> Reply for T {
    const MAILBOX_BYTES: usize = T::LEN;

    fn take(_immediate: u64, mailbox: &[u8]) -> Self {
        const { assert!(T::LEN <= MAILBOX_LEN) };
        T::decode(mailbox)
    }
}

/// Declares [`Command`]s as `struct Name { fields } = (OPCODE, NAME) -> Reply, |this| request;`.
#[macro_export]
macro_rules! commands {
    ($(
        $(#[$meta:meta])*
        $vis:vis struct $name:ident $({ $($field:ident: $type:ty),* $(,)? })?
            = ($opcode:literal, $text:literal) -> $reply:ty, |$this:pat_param| $request:expr;
    )*) => {$(
        $crate::commands!(@struct $(#[$meta])* $vis $name $({ $($field: $type),* })?);

        impl $crate::command::Command for $name {
            const OPCODE: u16 = $opcode;
            const NAME: &'static str = $text;
            type Reply = $reply;

            fn request(&self) -> $crate::command::Request<'_> {
                let $this = self;
                $request
            }
        }
    )*};
    (@struct $(#[$meta:meta])* $vis:vis $name:ident) => {
        $(#[$meta])* $vis struct $name;
    };
    (@struct $(#[$meta:meta])* $vis:vis $name:ident { $($field:ident: $type:ty),* }) => {
        $(#[$meta])* $vis struct $name { $($vis $field: $type),* }
    };
}

/// Takes something back from the card when dropped, with [`Commands::revoke`].
///
/// In a struct it goes before the memory that the card gives up by it.
pub struct Undo<C: Command<Reply = ()>> {
    commands: Arc<Commands>,
    command: C,
}

impl<C: Command<Reply = ()>> Undo<C> {
    /// Arranges for `command`.
    pub fn new(commands: &Arc<Commands>, command: C) -> Self {
        Self {
            commands: commands.clone(),
            command,
        }
    }

    /// Executes `first`, and if that succeeds arranges for `command`.
    pub fn after(
        commands: &Arc<Commands>,
        first: &impl Command<Reply = ()>,
        command: C,
    ) -> Result<Self> {
        commands.execute(first)?;
        Ok(Self::new(commands, command))
    }
}

impl<C: Command<Reply = ()>> Drop for Undo<C> {
    fn drop(&mut self) {
        self.commands.revoke(&self.command);
    }
}
