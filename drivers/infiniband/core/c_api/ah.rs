// SPDX-License-Identifier: GPL-2.0

//! Address handles.

use super::{
    c, device,
    handle::{input, output, to_pointer, to_status, Handle, Object},
};
use crate::verbs::{Ah, AhAttr, LinkAddress, Pd, RawAhAttr, RawGlobalRoute};
use kernel::{ffi::c_int, new_spinlock_irq, prelude::*, sync::SpinLockIrq};

/// An address handle that one CPU may modify while another posts with it.
///
/// Lock order: a send queue's spinlock, this lock, the device's table of address handles.
#[pin_data]
pub(super) struct Address {
    #[pin]
    pub(super) ah: SpinLockIrq<Ah>,
}

impl Object for Address {
    type Public = c::ib_ah;
}

impl TryFrom<&c::ib_ah_attr> for AhAttr {
    type Error = Error;

    fn try_from(attr: &c::ib_ah_attr) -> Result<Self> {
        let grh = (attr.grh_flag != 0).then_some(&attr.grh);
        Self::try_from(RawAhAttr {
            dlid: attr.dlid,
            sl: attr.sl,
            src_path_bits: attr.src_path_bits,
            static_rate: attr.static_rate,
            port: attr.port,
            grh: grh.map(|grh| RawGlobalRoute {
                // SAFETY: Both members of the union are 16 bytes of integers.
                dgid: unsafe { grh.dgid.raw },
                flow_label: grh.flow_label,
                sgid_index: grh.sgid_index,
                hop_limit: grh.hop_limit,
                traffic_class: grh.traffic_class,
            }),
        })
    }
}

impl From<AhAttr> for c::ib_ah_attr {
    fn from(attr: AhAttr) -> Self {
        let LinkAddress::InfiniBand {
            dlid,
            src_path_bits,
        } = attr.link;
        let grh = attr.grh.unwrap_or_default();
        Self {
            grh: c::ib_global_route {
                dgid: c::ib_gid { raw: grh.dgid.0 },
                flow_label: grh.flow_label.get(),
                sgid_index: grh.sgid_index,
                hop_limit: grh.hop_limit,
                traffic_class: grh.traffic_class,
            },
            dlid: dlid.0,
            sl: attr.sl.get(),
            src_path_bits: src_path_bits.get(),
            static_rate: attr.static_rate.code(),
            grh_flag: attr.grh.is_some().into(),
            port: attr.port.get(),
        }
    }
}

/// To C, a verb on address handles that the driver lacks is `ENOSYS`.
fn missing_verb(error: Error) -> Error {
    if error == EOPNOTSUPP {
        ENOSYS
    } else {
        error
    }
}

c_functions! {
    fn ib_create_ah(pd: *mut c::ib_pd, attr: *const c::ib_ah_attr) -> *mut c::ib_ah {
        to_pointer(|| {
            // SAFETY: By the contract.
            let (domain, attr) = unsafe { (Handle::<Pd>::get(pd)?, input(attr)?) };
            let ah = Ah::new(domain, &attr.try_into()?, GFP_ATOMIC)?;
            let device = device::to_c(domain.device());
            let address = try_pin_init!(Address {
                ah <- new_spinlock_irq!(ah, "ib_core::c_address"),
            });
            Handle::create(c::ib_ah { device, pd }, GFP_ATOMIC, |_| address)
        })
    }

    fn ib_modify_ah(ah: *mut c::ib_ah, attr: *const c::ib_ah_attr) -> c_int {
        to_status(|| {
            // SAFETY: By the contract.
            let (address, attr) = unsafe { (Handle::<Address>::get(ah)?, input(attr)?) };
            let attr = attr.try_into()?;
            address.ah.lock().modify(&attr, GFP_ATOMIC).map_err(missing_verb)
        })
    }

    fn ib_query_ah(ah: *mut c::ib_ah, attr: *mut c::ib_ah_attr) -> c_int {
        to_status(|| {
            // SAFETY: By the contract.
            let address = unsafe { Handle::<Address>::get(ah) }?;
            let query = || Ok(address.ah.lock().query().map_err(missing_verb)?.into());
            // SAFETY: By the contract.
            unsafe { output(attr, query) }
        })
    }

    fn ib_destroy_ah(ah: *mut c::ib_ah) -> c_int {
        // SAFETY: By the contract.
        to_status(|| unsafe { Handle::<Address>::destroy(ah, |_| Ok(())) })
    }
}
