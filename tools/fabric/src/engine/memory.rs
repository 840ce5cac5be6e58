// SPDX-License-Identifier: MIT OR Apache-2.0

//! The guest's RAM and the card's own, by bus address.

use std::{fs::File, io, ops::Range, sync::atomic::Ordering};

use vm_memory::{Bytes, FileOffset, MmapRegion, VolatileMemory, VolatileSlice};

use crate::rules::{Checked, Fault, fault};

#[derive(Default)]
pub struct Memory {
    regions: Vec<(u64, MmapRegion)>,
    /// Memory on the card, while it is enabled.
    pub local: Option<(u64, MmapRegion)>,
}

impl Memory {
    pub fn map(&mut self, address: u64, size: u64, file: File, offset: u64) -> io::Result<()> {
        let region = MmapRegion::from_file(FileOffset::new(file, offset), size as usize)
            .map_err(io::Error::other)?;
        self.insert(address, region);
        Ok(())
    }

    pub fn insert(&mut self, address: u64, region: MmapRegion) {
        self.regions.push((address, region));
    }

    pub fn unmap(&mut self, range: Range<u64>) {
        self.regions.retain(|(address, _)| !range.contains(address));
    }

    /// As much of `length` bytes at `address` as lies in one region.
    fn piece(&self, address: u64, length: usize) -> Checked<VolatileSlice<'_>> {
        let piece = self
            .local
            .iter()
            .chain(&self.regions)
            .find_map(|(base, region)| {
                let offset = address.checked_sub(*base)? as usize;
                let room = region.size().checked_sub(offset).filter(|&room| room > 0)?;
                region.get_slice(offset, length.min(room)).ok()
            });
        piece.ok_or_else(|| fault!(DmaAddress, "{address:#x} is not in the guest's memory"))
    }

    pub fn read(&self, address: u64, data: &mut [u8]) -> Checked {
        let mut done = 0;
        while done < data.len() {
            done += self
                .piece(address.wrapping_add(done as u64), data.len() - done)?
                .copy_to(&mut data[done..]);
        }
        Ok(())
    }

    pub fn array<const N: usize>(&self, address: u64) -> Checked<[u8; N]> {
        let mut bytes = [0; N];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    pub fn write(&self, address: u64, data: &[u8]) -> Checked {
        let mut done = 0;
        while done < data.len() {
            let piece = self.piece(address.wrapping_add(done as u64), data.len() - done)?;
            piece.copy_from(&data[done..]);
            done += piece.len();
        }
        Ok(())
    }

    /// Reads a big-endian word that the guest may be writing, before anything that is read later.
    pub fn acquire(&self, address: u64) -> Checked<u32> {
        let word = self.piece(address, 4)?.load(0, Ordering::Acquire);
        word.map(u32::from_be).map_err(|_| misaligned(address))
    }

    /// Writes a big-endian word after everything that was written before.
    pub fn release(&self, address: u64, value: u32) -> Checked {
        self.piece(address, 4)?
            .store(value.to_be(), 0, Ordering::Release)
            .map_err(|_| misaligned(address))
    }
}

fn misaligned(address: u64) -> Fault {
    fault!(DmaAddress, "the word at {address:#x} is not aligned")
}
