// SPDX-License-Identifier: GPL-2.0

//! What the board says of itself.

use crate::{
    command::{Commands, Request},
    commands, layout,
};
use kernel::{prelude::*, str::CString};

const TOPSPIN_SIGNATURE: u16 = 0x05ad;

layout! {
    struct AdapterInfo[0x100] {
        0x08 => revision: u32,
        0x10 => interrupt_pin: u8,
        0x20 => first_signature: u16,
        0x40 => topspin_id: [u8; 64],
        /// Its last two bytes are the second signature of a Topspin board.
        0xf0 => mellanox_id: [u32; 4],
    }
}

commands! {
    struct QueryAdapter = (0x006, "QUERY_ADAPTER") -> AdapterInfo, |_| Request::NONE;
}

/// A board.
pub struct Adapter {
    /// The chip's revision, which only a card in Tavor mode gives here.
    pub revision: u32,
    /// The bit that stands for INTx in the register that clears it.
    pub interrupt_pin: u8,
    /// The board's name, with `?` for each byte that is not printable.
    pub board_id: CString,
}

impl Adapter {
    /// Asks the firmware.
    pub fn query(commands: &Commands) -> Result<Self> {
        let info = commands.execute(&QueryAdapter)?;
        let signatures = [info.first_signature, info.mellanox_id[3] as u16];
        let board_id = if signatures == [TOPSPIN_SIGNATURE; 2] {
            printable(&info.topspin_id)
        } else {
            printable(info.mellanox_id.map(u32::to_le_bytes).as_flattened())
        }?;
        Ok(Self {
            revision: info.revision,
            interrupt_pin: info.interrupt_pin,
            board_id,
        })
    }
}

fn printable(bytes: &[u8]) -> Result<CString> {
    let mut text = KVec::with_capacity(bytes.len(), GFP_KERNEL)?;
    for &byte in bytes.iter().take_while(|&&byte| byte != 0) {
        let is_printable = byte == b' ' || byte.is_ascii_graphic();
        text.push(if is_printable { byte } else { b'?' }, GFP_KERNEL)?;
    }
    CString::try_from_fmt(fmt!("{}", core::str::from_utf8(&text)?))
}
