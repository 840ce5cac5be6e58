// SPDX-License-Identifier: GPL-2.0

//! The segments of the WQEs that register and invalidate regions.

#![allow(unsafe_code)]

use ib_core::verbs::FastReg;
use ib_mellanox::{
    cells, flag,
    qp::wqe::{DataSeg, UNIT},
    ring::{overlay, Be32, Be64},
};

const LOCAL_READ: u32 = 1 << 27;
const LOCAL_WRITE: u32 = 1 << 28;
const REMOTE_READ: u32 = 1 << 29;
const REMOTE_WRITE: u32 = 1 << 30;
const REMOTE_ATOMIC: u32 = 1 << 31;

cells! {
    #[doc(alias = "mlx4_wqe_fmr_seg")]
    struct RegSeg[48] {
        rights: Be32,
        key: Be32,
        page_list: Be64,
        iova: Be64,
        len: Be64,
        _offset: Be32,
        log_page_size: Be32,
        _reserved: Be64,
    }

    #[doc(alias = "mlx4_wqe_local_inval_seg")]
    struct InvalidateSeg[32] {
        _reserved: Be64,
        key: Be32,
        _unused: [Be32; 5],
    }
}

/// Writes the body of a fast registration, and returns its size in units.
pub(super) fn write_reg(body: &[DataSeg], reg: &FastReg) -> Option<usize> {
    let (seg, _) = overlay::<RegSeg, _>(body)?;
    let remote = reg.access.remote;
    seg.rights.set(
        LOCAL_READ
            | flag(reg.access.local_write, LOCAL_WRITE)
            | flag(remote.read, REMOTE_READ)
            | flag(remote.write, REMOTE_WRITE)
            | flag(remote.atomic, REMOTE_ATOMIC),
    );
    seg.key.set(reg.key);
    seg.page_list.set(reg.page_list);
    seg.iova.set(reg.iova);
    seg.len.set(reg.len);
    seg._offset.set(0);
    seg.log_page_size.set(reg.log_page_size.into());
    seg._reserved.set(0);
    Some(size_of::<RegSeg>() / UNIT)
}

/// The same for a local invalidation.
pub(super) fn write_invalidate(body: &[DataSeg], rkey: u32) -> Option<usize> {
    let (seg, _) = overlay::<InvalidateSeg, _>(body)?;
    seg._reserved.set(0);
    seg.key.set(rkey);
    seg._unused.iter().for_each(|word| word.set(0));
    Some(size_of::<InvalidateSeg>() / UNIT)
}
