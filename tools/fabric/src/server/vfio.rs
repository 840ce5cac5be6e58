// SPDX-License-Identifier: MIT OR Apache-2.0

//! A card as a vfio-user device.

use std::{fs::File, io, os::unix::net::UnixListener};

use anyhow::Result;
use vfio_bindings::bindings::vfio::{
    VFIO_IRQ_INFO_AUTOMASKED, VFIO_IRQ_INFO_EVENTFD, VFIO_IRQ_INFO_MASKABLE,
    VFIO_IRQ_SET_ACTION_MASK, VFIO_IRQ_SET_ACTION_UNMASK, VFIO_PCI_CONFIG_REGION_INDEX,
    VFIO_PCI_ERR_IRQ_INDEX, VFIO_PCI_INTX_IRQ_INDEX, VFIO_PCI_MSIX_IRQ_INDEX, VFIO_PCI_NUM_IRQS,
    VFIO_PCI_NUM_REGIONS, VFIO_REGION_INFO_FLAG_READ, VFIO_REGION_INFO_FLAG_WRITE,
    vfio_region_info,
};
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, Server, ServerBackend, ServerRegion};

use super::Shared;
use crate::engine::{Access, CONFIG_SIZE, Card, PciLayout};

struct Backend<'a> {
    shared: &'a Shared,
    index: usize,
    layout: PciLayout,
}

/// Serves one QEMU after another.
pub fn serve(shared: &Shared, index: usize, listener: UnixListener) -> Result<()> {
    let layout = shared.with(|fabric, now| fabric.card(index, now).host().config.layout());
    let mut backend = Backend {
        shared,
        index,
        layout,
    };
    let irqs = (0..VFIO_PCI_NUM_IRQS)
        .map(|index| backend.irq(index))
        .collect();
    let regions = (0..VFIO_PCI_NUM_REGIONS)
        .map(|index| backend.region(index))
        .collect();
    let server = Server::from_owned_fd(listener.into(), true, irqs, regions);
    loop {
        match server.run(&mut backend) {
            Err(error @ vfio_user::Error::SocketAccept(_)) => return Err(error.into()),
            Err(error) => log::info!("lost a guest: {error}"),
            Ok(()) => {}
        }
        backend.card(|card| {
            card.power_on();
            card.host().disconnect();
        });
    }
}

impl Backend<'_> {
    fn card<T>(&self, stimulus: impl FnOnce(&mut dyn Card) -> T) -> T {
        self.shared
            .with(|fabric, now| stimulus(fabric.card(self.index, now)))
    }

    fn irq(&self, index: u32) -> IrqInfo {
        let (flags, count) = match index {
            VFIO_PCI_INTX_IRQ_INDEX => (
                VFIO_IRQ_INFO_EVENTFD | VFIO_IRQ_INFO_MASKABLE | VFIO_IRQ_INFO_AUTOMASKED,
                1,
            ),
            VFIO_PCI_MSIX_IRQ_INDEX => (VFIO_IRQ_INFO_EVENTFD, self.layout.vectors.into()),
            // Never raised, but QEMU warns of a PCI Express device without it.
            VFIO_PCI_ERR_IRQ_INDEX => (VFIO_IRQ_INFO_EVENTFD, 1),
            _ => (0, 0),
        };
        IrqInfo {
            index,
            flags,
            count,
        }
    }

    fn region_size(&self, index: u32) -> u64 {
        match index {
            VFIO_PCI_CONFIG_REGION_INDEX => CONFIG_SIZE as u64,
            _ => self.layout.bar_size(index),
        }
    }

    fn region(&self, index: u32) -> ServerRegion {
        let size = self.region_size(index);
        let flags = if size == 0 {
            0
        } else {
            VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE
        };
        let argsz = size_of::<vfio_region_info>() as u32;
        // No region is mappable: that would make QEMU stop posting writes.
        ServerRegion {
            region_info: vfio_region_info {
                argsz,
                flags,
                index,
                size,
                ..Default::default()
            },
            sparse_areas: Vec::new(),
            mmap_fd: None,
        }
    }

    fn check_range(&self, region: u32, offset: u64, length: usize) -> io::Result<()> {
        match offset.checked_add(length as u64) {
            Some(end) if end <= self.region_size(region) => Ok(()),
            _ => Err(io::ErrorKind::InvalidInput.into()),
        }
    }
}

impl ServerBackend for Backend<'_> {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        self.check_range(region, offset, data.len())?;
        self.card(|card| match region {
            VFIO_PCI_CONFIG_REGION_INDEX => card.host().read_config(offset as usize, data),
            bar => card.read(bar, offset, data),
        });
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        self.check_range(region, offset, data.len())?;
        self.card(|card| match region {
            VFIO_PCI_CONFIG_REGION_INDEX => card.host().write_config(offset as usize, data),
            bar => card.write(bar, offset, data),
        });
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        // QEMU also announces ROMs and registers, which have no file. No card may touch them.
        let Some(file) = file else { return Ok(()) };
        let access = match flags.contains(DmaMapFlags::READ_WRITE) {
            true => Access::ReadWrite,
            false => Access::Read,
        };
        self.card(|card| {
            card.host()
                .memory
                .map(address, size, (file, offset), access)
        })
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        let all = flags.contains(DmaUnmapFlags::UNMAP_ALL);
        let range = if all {
            0..u64::MAX
        } else {
            address..address.saturating_add(size)
        };
        self.card(|card| card.host().memory.unmap(range));
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.card(|card| card.power_on());
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        files: Vec<File>,
    ) -> io::Result<()> {
        self.card(|card| {
            let interrupts = &mut card.host().interrupts;
            match index {
                VFIO_PCI_INTX_IRQ_INDEX if flags & VFIO_IRQ_SET_ACTION_MASK != 0 => {
                    interrupts.mask_pin(true)
                }
                VFIO_PCI_INTX_IRQ_INDEX if flags & VFIO_IRQ_SET_ACTION_UNMASK != 0 => {
                    interrupts.mask_pin(false)
                }
                VFIO_PCI_INTX_IRQ_INDEX => interrupts.connect_pin(files.into_iter().next()),
                VFIO_PCI_MSIX_IRQ_INDEX if count == 0 => interrupts.disconnect_vectors(),
                VFIO_PCI_MSIX_IRQ_INDEX => {
                    interrupts.connect_vectors(start as usize, count as usize, files)
                }
                _ => {}
            }
        });
        Ok(())
    }
}
