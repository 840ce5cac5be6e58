// SPDX-License-Identifier: GPL-2.0

//! What becomes of mappings when their device loses its driver.

use super::{Bidirectional, Buffer, Lease, Mapped};
use crate::{
    kunit::{eventually, FakeDevice},
    new_worker,
    workqueue::OrderedQueue,
};
use kernel::{
    device::Device,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Acquire, Atomic, Release},
        Arc,
    },
};

fn bound_device() -> Result<(FakeDevice, ARef<Device>)> {
    let fake = FakeDevice::new()?;
    let device: &Device = fake.device();
    let device = device.into();
    Ok((fake, device))
}

fn buffer(device: &Device) -> Result<Buffer<Bidirectional>> {
    Buffer::new(device, 64, GFP_KERNEL)
}

#[kunit_tests(ironband_dma_binding)]
mod suite {
    use super::*;

    #[test]
    fn a_buffer_is_unmapped_with_the_binding_and_keeps_its_bytes() -> Result {
        let (fake, device) = bound_device()?;
        let mut kept = buffer(&device)?;
        kept.fill(7);
        assert!(!kept.mapping.has_ended());
        drop(fake);
        assert!(kept.mapping.has_ended());
        // The DMA API's checks would object to either, or to a second unmapping.
        kept.sync_for_device();
        kept.sync_for_cpu(64);
        assert!(*kept == [7; 64]);
        Ok(())
    }

    #[test]
    fn nothing_is_mapped_for_a_device_without_a_driver() -> Result {
        let (fake, device) = bound_device()?;
        drop(fake);
        assert_eq!(buffer(&device).err(), Some(ENODEV));
        Ok(())
    }

    #[test]
    fn unbinding_waits_for_a_lease() -> Result {
        let (fake, device) = bound_device()?;
        let lease = Lease::new(&device)?;
        let kept = buffer(&device)?;
        let is_unbound = Arc::new(Atomic::new(false), GFP_KERNEL)?;
        let mut unbinder = new_worker!(&OrderedQueue::new(c"unbind")?, "test::unbinder")?;
        let mut fake = Some(fake);
        let flag = is_unbound.clone();
        unbinder.start(move || {
            drop(fake.take());
            flag.store(true, Release);
        })?;
        assert!(eventually(|| Lease::new(&device).is_err()));
        let has_waited = !is_unbound.load(Acquire) && !kept.mapping.has_ended();
        drop(lease);
        assert!(has_waited);
        assert!(eventually(|| is_unbound.load(Acquire)));
        Ok(())
    }
}
