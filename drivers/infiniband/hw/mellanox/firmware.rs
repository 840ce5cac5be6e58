// SPDX-License-Identifier: GPL-2.0

//! What a card's firmware says of itself.

use crate::{
    command::{Commands, Request},
    commands, layout,
    layout::Layout,
};
use kernel::{prelude::*, str::CString};

layout! {
    /// The part of the reply that all cards have.
    #[derive(Clone, Copy)]
    pub struct Info[0x40] {
        /// How many pages the firmware needs to run in, if it runs in the host's.
        0x00 => pages: u16,
        /// The first number of the firmware's version.
        0x02 => major: u16,
        /// The third number of that version.
        0x04 => subminor: u16,
        /// The second number of that version.
        0x06 => minor: u16,
        /// See [`Self::max_commands`].
        0x0f => log_max_commands: u8,
        /// Where the firmware reports its own failure.
        0x30 => error_buffer: u64,
        /// The error buffer's size, in 32-bit words.
        0x38 => error_words: u32,
        /// On ConnectX, in the top two bits, half the number of that buffer's BAR.
        0x3c => error_bar: u8,
    }
}

commands! {
    struct QueryFw = (0x004, "QUERY_FW") -> [u8; 0x100], |_| Request::NONE;
}

impl Info {
    /// Asks the firmware, and reads the reply as the chip's `Own` fields too.
    pub fn query<Own: Layout>(commands: &Commands) -> Result<(Self, Own)> {
        let reply = commands.execute(&QueryFw)?;
        Ok((Self::decode(&reply), Own::decode(&reply)))
    }

    /// How many commands the firmware takes at a time, or 255 if it claims more.
    #[doc(alias = "max_cmds")]
    pub fn max_commands(&self) -> u8 {
        1u8.checked_shl(self.log_max_commands.into())
            .unwrap_or(u8::MAX)
    }

    /// The version as people read it.
    pub fn version(&self) -> Result<CString> {
        CString::try_from_fmt(fmt!("{}.{}.{}", self.major, self.minor, self.subminor))
    }
}
