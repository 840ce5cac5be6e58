// SPDX-License-Identifier: GPL-2.0

//! Devices and their ports.

use super::{
    c,
    client::ClientData,
    handle::{input, output, to_status},
    post::MAX_SGE,
};
use crate::device::{Device, Port, PortAttr};
use core::ptr;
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

/// What C knows of a device. It is attached for good, so whatever holds the device holds this.
///
/// # Invariants
///
/// `device` is from [`Arc::as_ptr`] of the device that this is attached to.
#[repr(C)]
#[pin_data]
pub(super) struct DeviceView {
    /// Stands first, so that a pointer to it is one to the view.
    #[pin]
    public: Opaque<c::ib_device>,
    device: *const Device,
    #[pin]
    pub(super) client_data: ClientData,
}

// SAFETY: Nothing writes `public` or `device`, which point to devices that any thread may use.
unsafe impl Send for DeviceView {}
// SAFETY: As above.
unsafe impl Sync for DeviceView {}

/// Gives a new device its view, before any client sees it.
pub(crate) fn attach(device: &Arc<Device>) -> Result {
    // INVARIANT: The view is attached to `device` below.
    let view = pin_init!(DeviceView {
        public: Opaque::new(describe(device)),
        device: Arc::as_ptr(device),
        client_data <- ClientData::new(),
    });
    device.attachments.insert(Arc::pin_init(view, GFP_KERNEL)?)
}

/// Fills in the public part of a new device.
fn describe(device: &Device) -> c::ib_device {
    let attr = device.attr();
    let int = |limit: u32| c_int::try_from(limit).unwrap_or(c_int::MAX);
    let short = |limit: u32| u16::try_from(limit).unwrap_or(u16::MAX);
    let moderation = attr.max_cq_moderation.unwrap_or_default();
    let checksums = u32::from(attr.features.checksum_offload) * c::IB_DEVICE_UD_IP_CSUM;

    let mut public = c::ib_device {
        name: [0; c::IB_DEVICE_NAME_MAX as usize],
        // CAST: A `kernel::device::Device` is a transparent wrapper of a `struct device`.
        dma_device: ptr::from_ref(device.parent()).cast_mut().cast(),
        attrs: c::ib_device_attr {
            sys_image_guid: attr.sys_image_guid.0.to_be(),
            device_cap_flags: checksums.into(),
            hw_ver: attr.hw_ver,
            max_qp_wr: int(attr.max_qp_wr),
            max_send_sge: int(attr.max_send_sge.min(MAX_SGE)),
            max_recv_sge: int(attr.max_recv_sge.min(MAX_SGE)),
            max_cqe: int(attr.max_cqe),
            cq_caps: c::ib_cq_caps {
                max_cq_moderation_count: short(moderation.count),
                max_cq_moderation_period: short(moderation.period_us),
            },
        },
        node_guid: attr.node_guid.0.to_be(),
        phys_port_cnt: device.last_port().into(),
        num_comp_vectors: int(attr.num_comp_vectors),
    };
    let [text @ .., _terminator] = &mut public.name;
    for (to, from) in text.iter_mut().zip(device.name().to_bytes()) {
        *to = *from;
    }
    public
}

/// The pointer by which C knows `device`. Every device that has been registered has one.
pub(super) fn to_c(device: &Device) -> *mut c::ib_device {
    let view = device.attachments.get::<DeviceView>();
    view.map_or(ptr::null_mut(), |view| Arc::as_ptr(&view).cast_mut().cast())
}

/// Undoes [`to_c`], or fails with `EINVAL` for NULL or an error pointer.
///
/// # Safety
///
/// Any other `public` must come from [`to_c`], and something must hold the device during `'a`.
pub(super) unsafe fn from_c<'a>(public: *const c::ib_device) -> Result<ArcBorrow<'a, Device>> {
    // SAFETY: `to_c` points to a view, which its device keeps during `'a`.
    let view = unsafe { input(public.cast::<DeviceView>()) }?;
    // SAFETY: By the view's invariant this pointer is from an `Arc`, which lives for `'a`.
    Ok(unsafe { ArcBorrow::from_raw(view.device) })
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
