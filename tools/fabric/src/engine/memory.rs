// SPDX-License-Identifier: MIT OR Apache-2.0

//! The guest's RAM and the card's own, by bus address.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    ops::Range,
    os::unix::fs::MetadataExt,
    sync::{Arc, atomic::Ordering},
};

use vm_memory::{Bytes, FileOffset, MmapRegion, VolatileMemory, VolatileSlice};

use crate::rules::{Checked, Fault, fault};

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    ReadWrite,
}

#[derive(Default)]
pub struct Memory {
    /// Behind an IOMMU there is one for each page that the driver has mapped.
    regions: BTreeMap<u64, (MmapRegion, Access)>,
    /// The file of the last region, which the next may share, so that descriptors do not run out.
    file: Option<Arc<File>>,
    /// Memory on the card, while it is enabled.
    pub local: Option<(u64, MmapRegion)>,
}

impl Memory {
    pub fn map(
        &mut self,
        address: u64,
        size: u64,
        (file, offset): (File, u64),
        access: Access,
    ) -> io::Result<()> {
        let identity = |file: &File| file.metadata().map(|it| (it.dev(), it.ino()));
        let file = match self.file.take() {
            Some(last) if identity(&last)? == identity(&file)? => last,
            _ => Arc::new(file),
        };
        let place = FileOffset::from_arc(self.file.insert(file).clone(), offset);
        let region = MmapRegion::from_file(place, size as usize).map_err(io::Error::other)?;
        self.insert(address, region, access);
        Ok(())
    }

    pub fn insert(&mut self, address: u64, region: MmapRegion, access: Access) {
        self.regions.insert(address, (region, access));
    }

    pub fn unmap(&mut self, range: Range<u64>) {
        while let Some((&address, _)) = self.regions.range(range.clone()).next() {
            self.regions.remove(&address);
        }
    }

    /// As much of `length` bytes at `address` as lies in one region.
    fn piece(&self, address: u64, length: usize, wanted: Access) -> Checked<VolatileSlice<'_>> {
        let nearest = self.regions.range(..=address).next_back();
        let nearest = nearest.map(|(base, (region, access))| (base, region, *access));
        let local = self.local.iter();
        let (piece, access) = local
            .map(|(base, region)| (base, region, Access::ReadWrite))
            .chain(nearest)
            .find_map(|(base, region, access)| {
                let offset = address.checked_sub(*base)? as usize;
                let room = region.size().checked_sub(offset).filter(|&room| room > 0)?;
                Some((region.get_slice(offset, length.min(room)).ok()?, access))
            })
            .ok_or_else(|| fault!(DmaAddress, "{address:#x} is not in the guest's memory"))?;
        if (wanted, access) == (Access::ReadWrite, Access::Read) {
            return Err(fault!(
                DmaAddress,
                "{address:#x} is mapped only for reading"
            ));
        }
        Ok(piece)
    }

    pub fn read(&self, address: u64, data: &mut [u8]) -> Checked {
        let mut done = 0;
        while done < data.len() {
            done += self
                .piece(
                    address.wrapping_add(done as u64),
                    data.len() - done,
                    Access::Read,
                )?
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
            let piece = self.piece(
                address.wrapping_add(done as u64),
                data.len() - done,
                Access::ReadWrite,
            )?;
            piece.copy_from(&data[done..]);
            done += piece.len();
        }
        Ok(())
    }

    /// Reads a big-endian word that the guest may be writing, before anything that is read later.
    pub fn acquire(&self, address: u64) -> Checked<u32> {
        let word = self
            .piece(address, 4, Access::Read)?
            .load(0, Ordering::Acquire);
        word.map(u32::from_be).map_err(|_| misaligned(address))
    }

    /// Writes a big-endian word after everything that was written before.
    pub fn release(&self, address: u64, value: u32) -> Checked {
        self.piece(address, 4, Access::ReadWrite)?
            .store(value.to_be(), 0, Ordering::Release)
            .map_err(|_| misaligned(address))
    }
}

fn misaligned(address: u64) -> Fault {
    fault!(DmaAddress, "the word at {address:#x} is not aligned")
}
