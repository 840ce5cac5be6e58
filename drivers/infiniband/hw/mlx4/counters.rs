// SPDX-License-Identifier: GPL-2.0

//! The card's counters of transport errors.

use crate::caps::Caps;
use ib_mellanox::{
    command::{Commands, Request},
    commands,
    layout::Layout,
};
use ib_wire::PortNum;
use kernel::prelude::*;

const TRANSPORT_ERRORS: u8 = 2;

commands! {
    /// Port 0 stands for the whole card.
    struct DiagRprt { port: u8 } = (0x030, "DIAG_RPRT") -> [u8; 0x200],
        |this| Request::NONE.in_modifier(this.port.into()).op_modifier(TRANSPORT_ERRORS);
}

macro_rules! counters {
    ($($offset:literal => $name:ident,)*) => {
        const NAMES: &[&str] = &[$(stringify!($name)),*];
        const OFFSETS: &[usize] = &[$($offset),*];
    };
}

/// How many of the first counters exist only for the whole card.
const CARD_ONLY: usize = 2;
/// How many of the last counters exist only on cards that count for each port.
const NEWER: usize = 2;

counters! {
    0x1a0 => num_cqovf,
    0x118 => rq_num_udsdprd,
    0x000 => rq_num_lle,
    0x004 => sq_num_lle,
    0x008 => rq_num_lqpoe,
    0x00c => sq_num_lqpoe,
    0x018 => rq_num_lpe,
    0x01c => sq_num_lpe,
    0x020 => rq_num_wrfe,
    0x024 => sq_num_wrfe,
    0x02c => sq_num_mwbe,
    0x034 => sq_num_bre,
    0x044 => sq_num_rire,
    0x048 => rq_num_rire,
    0x04c => sq_num_rae,
    0x050 => rq_num_rae,
    0x054 => sq_num_roe,
    0x05c => sq_num_tree,
    0x064 => sq_num_rree,
    0x068 => rq_num_rnr,
    0x06c => sq_num_rnr,
    0x100 => rq_num_oos,
    0x104 => sq_num_oos,
    0x130 => rq_num_dup,
    0x134 => sq_num_to,
}

/// The part of the list that the card, or one of its ports, has.
fn present<T>(list: &'static [T], caps: &Caps, port: Option<PortNum>) -> &'static [T] {
    match (port, caps.counts_errors_per_port()) {
        (None, true) => list,
        (None, false) => &list[..list.len() - NEWER],
        (Some(_), true) => &list[CARD_ONLY..],
        (Some(_), false) => &[],
    }
}

pub(crate) fn names(caps: &Caps, port: Option<PortNum>) -> &'static [&'static str] {
    present(NAMES, caps, port)
}

/// Fills `values` in the order of [`names`].
pub(crate) fn read(
    commands: &Commands,
    caps: &Caps,
    port: Option<PortNum>,
    values: &mut [u64],
) -> Result {
    let number = port.map_or(0, PortNum::get);
    let report = commands.execute(&DiagRprt { port: number })?;
    for (value, &offset) in values.iter_mut().zip(present(OFFSETS, caps, port)) {
        *value = u32::decode_at(&report, offset).into();
    }
    Ok(())
}
