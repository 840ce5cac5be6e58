// SPDX-License-Identifier: GPL-2.0

//! Devices and their ports.

use super::{
    c,
    client::ClientData,
    handle::{checked, output, to_status},
    post::MAX_SEGMENTS,
};
use crate::device::{Description, Device, Port, PortAttr};
use core::{mem::offset_of, ptr};
use ib_wire::{LinkSpeed, Mtu, PortNum, PortState};
use kernel::{
    ffi::c_int,
    prelude::*,
    sync::{Arc, ArcBorrow},
    types::Opaque,
};

// These codes pass to C as they are.
static_assert!(PortState::Down as u32 == c::IB_PORT_DOWN);
static_assert!(PortState::Active as u32 == c::IB_PORT_ACTIVE);
static_assert!(Mtu::Bytes256 as u32 == c::IB_MTU_256);
static_assert!(Mtu::Bytes4096 as u32 == c::IB_MTU_4096);
static_assert!(LinkSpeed::Edr as u32 == 32);
static_assert!(crate::driver::GRH_LEN == c::IB_GRH_BYTES as usize);

/// What C knows of a device. It is part of the [`Device`], so whatever holds that holds this.
#[pin_data]
pub(crate) struct DeviceView {
    #[pin]
    public: Opaque<c::ib_device>,
    #[pin]
    pub(super) client_data: ClientData,
}

// SAFETY: Nothing writes `public`, whose one pointer is to a device that any thread may use.
unsafe impl Send for DeviceView {}
// SAFETY: As above.
unsafe impl Sync for DeviceView {}

impl DeviceView {
    pub(crate) fn new(public: c::ib_device) -> impl PinInit<Self> {
        pin_init!(Self {
            public: Opaque::new(public),
            client_data <- ClientData::new(),
        })
    }
}

/// Fills in the public part of a new device.
pub(crate) fn describe(name: &CStr, description: &Description<'_>) -> c::ib_device {
    let attr = &description.attr;
    let int = |limit: u32| c_int::try_from(limit).unwrap_or(c_int::MAX);
    let short = |limit: u32| u16::try_from(limit).unwrap_or(u16::MAX);
    let moderation = attr.max_cq_moderation.unwrap_or_default();
    let checksums = u32::from(attr.features.checksum_offload) * c::IB_DEVICE_UD_IP_CSUM;

    let mut public = c::ib_device {
        name: [0; c::IB_DEVICE_NAME_MAX as usize],
        // CAST: A `kernel::device::Device` is a transparent wrapper of a `struct device`.
        dma_device: ptr::from_ref(description.parent).cast_mut().cast(),
        attrs: c::ib_device_attr {
            sys_image_guid: attr.system_image_guid.0.to_be(),
            device_cap_flags: checksums.into(),
            hw_ver: attr.hardware_revision,
            max_qp_wr: int(attr.max_queue_depth),
            max_send_sge: int(attr.max_send_segments.min(MAX_SEGMENTS)),
            max_recv_sge: int(attr.max_recv_segments.min(MAX_SEGMENTS)),
            max_cqe: int(attr.max_cq_entries),
            cq_caps: c::ib_cq_caps {
                max_cq_moderation_count: short(moderation.count),
                max_cq_moderation_period: short(moderation.period_us),
            },
        },
        node_guid: attr.node_guid.0.to_be(),
        phys_port_cnt: description.ports.last().map_or(0, |port| port.get().into()),
        num_comp_vectors: int(attr.completion_vectors),
    };
    let [text @ .., _terminator] = &mut public.name;
    for (to, from) in text.iter_mut().zip(name.to_bytes()) {
        *to = *from;
    }
    public
}

const PUBLIC_OFFSET: usize = offset_of!(Device, c_view) + offset_of!(DeviceView, public);

/// The pointer by which C knows `device`.
pub(super) fn to_c(device: &Arc<Device>) -> *mut c::ib_device {
    let start = Arc::as_ptr(device).cast_mut();
    start.wrapping_byte_add(PUBLIC_OFFSET).cast()
}

/// Undoes [`to_c`], or fails with `EINVAL` for NULL or an error pointer.
///
/// # Safety
///
/// Any other `public` must come from [`to_c`], and something must hold the device during `'a`.
pub(super) unsafe fn from_c<'a>(public: *const c::ib_device) -> Result<ArcBorrow<'a, Device>> {
    let start = checked(public.cast_mut())?
        .as_ptr()
        .wrapping_byte_sub(PUBLIC_OFFSET);
    // SAFETY: `to_c` had this pointer from an `Arc`, which lives for `'a`.
    Ok(unsafe { ArcBorrow::from_raw(start.cast()) })
}

pub(super) fn port_number(port: u32) -> Result<PortNum> {
    PortNum::new(port.try_into()?).ok_or(EINVAL)
}

/// A port whose cache is still being kept true.
fn present_port(device: &Device, port: u32) -> Result<&Port> {
    device.ops()?;
    device.port(port_number(port)?)
}

impl From<PortAttr> for c::ib_port_attr {
    fn from(attr: PortAttr) -> Self {
        Self {
            state: attr.state.code().into(),
            max_mtu: attr.max_mtu.code().into(),
            active_mtu: attr.active_mtu.code().into(),
            port_cap_flags: attr.capabilities,
            lid: attr.lid.0.into(),
            sm_lid: attr.sm_lid.0.into(),
            gid_tbl_len: attr.gid_table_len.into(),
            pkey_tbl_len: attr.pkey_table_len,
            active_speed: attr.speed.code().into(),
            active_width: attr.width.code(),
            phys_state: attr.physical_state,
            lmc: attr.lmc,
            sm_sl: attr.sm_sl.get(),
            subnet_timeout: attr.subnet_timeout,
        }
    }
}

c_functions! {
    fn ironband_is_port_valid(device: *const c::ib_device, port: u32) -> bool {
        // SAFETY: By the contract.
        let device = unsafe { from_c(device) };
        device.and_then(|device| device.port(port_number(port)?).map(drop)).is_ok()
    }

    fn ironband_query_port(
        device: *mut c::ib_device,
        port: u32,
        attr: *mut c::ib_port_attr,
    ) -> c_int {
        to_status(|| {
            // SAFETY: By the contract.
            let device = unsafe { from_c(device) }?;
            let query = || Ok(device.query_port(port_number(port)?)?.into());
            // SAFETY: By the contract.
            unsafe { output(attr, query) }
        })
    }

    fn ironband_query_gid(
        device: *mut c::ib_device,
        port: u32,
        index: c_int,
        gid: *mut c::ib_gid,
    ) -> c_int {
        to_status(|| {
            // SAFETY: By the contract.
            let device = unsafe { from_c(device) }?;
            let query = || {
                let found = present_port(&device, port)?.gid(index.try_into()?)?;
                (found.guid().0 != 0).then_some(c::ib_gid { raw: found.0 }).ok_or(ENOENT)
            };
            // SAFETY: By the contract.
            unsafe { output(gid, query) }
        })
    }

    fn ironband_query_pkey(
        device: *mut c::ib_device,
        port: u32,
        index: u16,
        pkey: *mut u16,
    ) -> c_int {
        to_status(|| {
            // SAFETY: By the contract.
            let device = unsafe { from_c(device) }?;
            let query = || Ok(present_port(&device, port)?.pkey(index)?.0);
            // SAFETY: By the contract.
            unsafe { output(pkey, query) }
        })
    }
}
