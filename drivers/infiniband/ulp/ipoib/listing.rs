// SPDX-License-Identifier: GPL-2.0

//! An interface's paths and groups, in the form that the C driver gives them in debugfs.

use ib_core::{
    sa::PathRecord,
    verbs::{AhAttr, LinkAddress},
};
use ib_wire::{Gid, Lid, Rate, ServiceLevel};
use kernel::{fmt, prelude::*, rbtree::RBTree, seq_file::SeqFile, seq_print, time::Jiffies};

/// The way to a port.
#[derive(Clone, Copy)]
pub(crate) struct Path {
    dlid: Lid,
    sl: ServiceLevel,
    rate: Rate,
}

impl Path {
    pub(crate) fn of(attr: &AhAttr) -> Self {
        let LinkAddress::InfiniBand { dlid, .. } = attr.link;
        Self {
            dlid,
            sl: attr.sl,
            rate: attr.static_rate,
        }
    }

    pub(crate) fn of_record(PathRecord::InfiniBand(path): &PathRecord) -> Self {
        Self {
            dlid: path.dlid,
            sl: path.sl,
            rate: path.rate,
        }
    }
}

/// A group that has been joined, or is being.
pub(crate) struct Group {
    pub(crate) created: Jiffies,
    /// How many packets wait for it.
    pub(crate) held: usize,
    pub(crate) is_joined: bool,
    pub(crate) is_send_only: bool,
}

/// What the control worker has found, when it was last asked.
#[derive(Default)]
pub(crate) struct Listing {
    paths: RBTree<Gid, Option<Path>>,
    groups: RBTree<Gid, Group>,
}

impl Listing {
    /// Datagrams and connections each have a path. A port is listed once, with one that was found.
    pub(crate) fn add_path(&mut self, gid: Gid, path: Option<Path>) -> Result {
        let path = self.paths.get(&gid).copied().flatten().or(path);
        self.paths.try_create_and_insert(gid, path, GFP_KERNEL)?;
        Ok(())
    }

    pub(crate) fn add_group(&mut self, mgid: Gid, group: Group) -> Result {
        self.groups.try_create_and_insert(mgid, group, GFP_KERNEL)?;
        Ok(())
    }

    pub(crate) fn print_paths(&self, out: &SeqFile) {
        for (&gid, path) in &self.paths {
            seq_print!(out, "GID: {}\n", InFull(gid));
            seq_print!(out, "  complete: {:>6}\n", yes_or_no(path.is_some()));
            if let Some(Path { dlid, sl, rate }) = path {
                let mbps = rate.mbps().unwrap_or(0);
                seq_print!(out, "  DLID:     {:#06x}\n", dlid.0);
                seq_print!(out, "  SL: {:12}\n", sl.get());
                seq_print!(out, "  rate: {:8}.{} Gb/sec\n", mbps / 1000, mbps % 1000);
            }
            seq_print!(out, "\n");
        }
    }

    pub(crate) fn print_groups(&self, out: &SeqFile) {
        for (&mgid, group) in &self.groups {
            seq_print!(out, "GID: {}\n", InFull(mgid));
            seq_print!(out, "  created: {:10}\n", group.created);
            seq_print!(out, "  queuelen: {:9}\n", group.held);
            seq_print!(out, "  complete: {:>9}\n", yes_or_no(group.is_joined));
            seq_print!(out, "  send_only: {:>8}\n\n", yes_or_no(group.is_send_only));
        }
    }
}

fn yes_or_no(is_so: bool) -> &'static str {
    if is_so {
        "yes"
    } else {
        "no"
    }
}

/// A GID with all eight of its numbers.
struct InFull(Gid);

impl fmt::Display for InFull {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = u128::from_be_bytes(self.0 .0);
        for index in (0..8).rev() {
            let separator = if index > 0 { ":" } else { "" };
            write!(out, "{:x}{separator}", (bits >> (16 * index)) as u16)?;
        }
        Ok(())
    }
}
