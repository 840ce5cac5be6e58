// SPDX-License-Identifier: GPL-2.0

//! Context memory (ICM): host memory in which a card keeps its firmware and its tables.
//!
//! The tables lie in an address space of the card's own, and get memory only where they are used.

use crate::{
    command::{Command, Commands, Immediate, Request, Undo, MAILBOX_LEN},
    commands, layout,
    layout::Layout,
    ring::QueueMemory,
    user::UserDb,
};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};
use kernel_ext::dma::Coherent;

mod extent;
mod table;

pub use extent::{pack, Extent};
pub use table::{Backing, Entries, Table, Tables};

/// The unit in which the card counts memory.
pub const CARD_PAGE: usize = 4096;

/// The unit in which tables get memory, and the largest single allocation.
const CHUNK: usize = 256 * 1024;

/// More than any firmware needs for itself. It bounds what a broken one can ask for.
const MAX_AREA: u64 = 1 << 30;

layout! {
    /// A piece of memory that is aligned to its size.
    struct Mapping[16] {
        0x0 => icm_address: u64,
        /// The low bits hold the size, as a power of two of card pages.
        0x8 => bus_address: u64,
    }
}

fn list(mappings: &KVec<Mapping>) -> Request<'_> {
    Request::mailbox(mappings).in_modifier(mappings.len() as u32)
}

commands! {
    struct MapFa { mappings: KVec<Mapping> } = (0xfff, "MAP_FA") -> (),
        |this| list(&this.mappings);
    struct UnmapFa = (0xffe, "UNMAP_FA") -> (), |_| Request::NONE;
    struct RunFw = (0xff6, "RUN_FW") -> (), |_| Request::NONE;

    /// Replies with the number of auxiliary pages that the card needs to manage so much.
    struct SetIcmSize { bytes: u64 } = (0xffd, "SET_ICM_SIZE") -> Immediate,
        |this| Request::immediate(this.bytes);
    struct MapIcmAux { mappings: KVec<Mapping> } = (0xffc, "MAP_ICM_AUX") -> (),
        |this| list(&this.mappings);
    struct UnmapIcmAux = (0xffb, "UNMAP_ICM_AUX") -> (), |_| Request::NONE;

    struct MapIcm { mappings: KVec<Mapping> } = (0xffa, "MAP_ICM") -> (),
        |this| list(&this.mappings);
    struct UnmapIcm { address: u64, pages: u32 } = (0xff9, "UNMAP_ICM") -> (),
        |this| Request::immediate(this.address).in_modifier(this.pages);
}

/// Memory in as few pieces as could be had, each a power of two long.
#[doc(alias("mlx4_icm", "mthca_icm"))]
struct Pieces(KVec<Coherent>);

impl Pieces {
    fn allocate(commands: &Commands, len: usize) -> Result<Self> {
        let mut pieces = KVec::new();
        let mut left = len.next_multiple_of(PAGE_SIZE);
        let mut size = CHUNK;
        while left > 0 {
            size = size.min(1 << left.ilog2());
            match Coherent::new(commands.function(), size) {
                Ok(piece) => {
                    pieces.push(piece, GFP_KERNEL)?;
                    left -= size;
                }
                Err(_) if size > PAGE_SIZE => size /= 2,
                Err(error) => return Err(error),
            }
        }
        Ok(Self(pieces))
    }

    fn for_card_pages(commands: &Commands, pages: u64) -> Result<Self> {
        match pages.checked_mul(CARD_PAGE as u64) {
            Some(len @ ..=MAX_AREA) => Self::allocate(commands, len as usize),
            _ => Err(EINVAL),
        }
    }

    /// Gives them to the card, at `icm_address` if they are part of a table.
    fn map<C: Command<Reply = ()>>(
        &self,
        commands: &Commands,
        mut icm_address: Option<u64>,
        command: impl Fn(KVec<Mapping>) -> C,
    ) -> Result {
        let mut batch = KVec::new();
        for piece in &self.0 {
            let shift = (piece.address() | piece.size() as u64).trailing_zeros();
            let log_pages = shift.checked_sub(CARD_PAGE.ilog2()).ok_or(EINVAL)?;
            for offset in (0..piece.size() as u64).step_by(1 << shift) {
                if batch.len() == MAILBOX_LEN / Mapping::LEN {
                    commands.execute(&command(core::mem::take(&mut batch)))?;
                }
                let mapping = Mapping {
                    icm_address: icm_address.unwrap_or(0),
                    bus_address: (piece.address() + offset) | u64::from(log_pages),
                };
                batch.push(mapping, GFP_KERNEL)?;
                icm_address = icm_address.map(|address| address + (1 << shift));
            }
        }
        if batch.is_empty() {
            return Ok(());
        }
        commands.execute(&command(batch))
    }

    fn write(&mut self, mut offset: usize, bytes: &[u8]) -> Result {
        for piece in &mut self.0 {
            match offset.checked_sub(piece.size()) {
                Some(rest) => offset = rest,
                None => return piece.write(offset, bytes),
            }
        }
        Err(EINVAL)
    }
}

/// The memory in which the firmware runs.
pub struct FirmwareArea {
    _unmap: Undo<UnmapFa>,
    pieces: Pieces,
}

impl FirmwareArea {
    /// Gives the firmware the `pages` that it has asked for, and starts it.
    pub fn start(commands: &Arc<Commands>, pages: u64) -> Result<Self> {
        let this = Self {
            pieces: Pieces::for_card_pages(commands, pages)?,
            _unmap: Undo::new(commands, UnmapFa),
        };
        this.pieces
            .map(commands, None, |mappings| MapFa { mappings })?;
        commands.execute(&RunFw)?;
        Ok(this)
    }
}

/// The memory with which the card manages its ICM. It must outlive every [`Table`].
pub struct AuxiliaryArea {
    _unmap: Undo<UnmapIcmAux>,
    pieces: Pieces,
}

impl AuxiliaryArea {
    /// Sets up an address space of `bytes`.
    pub fn new(commands: &Arc<Commands>, bytes: u64) -> Result<Self> {
        let Immediate(pages) = commands.execute(&SetIcmSize { bytes })?;
        let this = Self {
            pieces: Pieces::for_card_pages(commands, pages)?,
            _unmap: Undo::new(commands, UnmapIcmAux),
        };
        this.pieces
            .map(commands, None, |mappings| MapIcmAux { mappings })?;
        Ok(this)
    }
}

/// Puts `pages` card pages, which are aligned to their size, at `address`.
fn map_piece(
    commands: &Arc<Commands>,
    address: u64,
    bus_address: u64,
    pages: u32,
) -> Result<Undo<UnmapIcm>> {
    let mapping = Mapping {
        icm_address: address,
        bus_address: bus_address | u64::from(pages.trailing_zeros()),
    };
    let mut mappings = KVec::new();
    mappings.push(mapping, GFP_KERNEL)?;
    Undo::after(commands, &MapIcm { mappings }, UnmapIcm { address, pages })
}

/// A page of ICM that the driver writes too.
pub struct SharedPage {
    _unmap: Undo<UnmapIcm>,
    memory: Arc<QueueMemory>,
}

impl SharedPage {
    /// Puts a zeroed page at `address`.
    pub fn map(commands: &Arc<Commands>, address: u64) -> Result<Self> {
        let memory = QueueMemory::new(commands.function(), PAGE_SIZE)?;
        let bus_address = memory.page_addresses().next().ok_or(ENOMEM)?;
        Ok(Self {
            _unmap: map_piece(
                commands,
                address,
                bus_address,
                (PAGE_SIZE / CARD_PAGE) as u32,
            )?,
            memory,
        })
    }

    /// The page.
    pub fn memory(&self) -> &Arc<QueueMemory> {
        &self.memory
    }
}

/// A card page of ICM that is a program's memory.
pub struct UserPage {
    _unmap: Undo<UnmapIcm>,
    _place: UserDb,
}

impl UserPage {
    /// Puts the card page that starts at `place` at `address`.
    pub fn map(commands: &Arc<Commands>, address: u64, place: UserDb) -> Result<Self> {
        if place.address() % CARD_PAGE as u64 != 0 {
            return Err(EINVAL);
        }
        Ok(Self {
            _unmap: map_piece(commands, address, place.address(), 1)?,
            _place: place,
        })
    }
}
