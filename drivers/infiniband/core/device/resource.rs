// SPDX-License-Identifier: GPL-2.0

//! What an administrator is told of a verbs object.

use crate::verbs::{QpAttr, QpType};
use kernel::{sync::aref::ARef, task::Task};

/// The program that an object belongs to.
#[derive(Clone)]
pub(crate) struct Owner {
    pub(crate) process: ARef<Task>,
    /// The number of its context.
    pub(crate) context: u32,
}

/// An object.
pub(crate) struct Resource {
    /// No other of its kind has this number while it lives.
    pub(crate) number: u32,
    /// `None` for the kernel's own.
    pub(crate) owner: Option<Owner>,
    pub(crate) details: Details,
}

/// What kind of object it is, and what there is to know of that kind.
pub(crate) enum Details {
    Context,
    CmId(super::cm::CmIdInfo),
    Pd {
        users: usize,
    },
    Cq {
        entries: u32,
        users: usize,
    },
    Mr {
        pd: u32,
        len: u64,
        lkey: u32,
        rkey: u32,
    },
    Srq {
        pd: u32,
        xrc_cq: Option<u32>,
    },
    Qp {
        pd: u32,
        srq: Option<u32>,
        qp_type: QpType,
        attr: QpAttr,
    },
}

/// How much trouble a description is worth.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Freshness {
    /// What the core remembers will do.
    Cached,
    /// The card is asked.
    Queried,
}
