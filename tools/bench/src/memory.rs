// SPDX-License-Identifier: MIT OR Apache-2.0

//! The kernel's memory, and what a card takes of it with `ib0` up.

use anyhow::Result;
use ironband_harness::Node;

/// Prints the pages that are not the kernel's own. Some frees are deferred by a second or so.
const OTHER_PAGES: &str = "sleep 2; echo 3 >/proc/sys/vm/drop_caches; cat /proc/sys/vm/stat_refresh
    exec awk '$1 ~ /^(nr_free_pages|count:|nr_file_pages|nr_anon_pages)$/ { pages += $2 }
        END { print pages }' /proc/zoneinfo";
const KIB_PER_PAGE: f64 = 4.0;

/// The KiB that the kernel is not using for itself.
pub fn spare(node: Node) -> Result<f64> {
    Ok(node.sh(OTHER_PAGES)?.parse::<f64>()? * KIB_PER_PAGE)
}

/// Unbinds the card and binds it again, and returns the KiB that come into use by that.
pub fn measure(node: Node, peer: Node) -> Result<f64> {
    let (driver, slot) = (node.driver_path(), node.slot()?);
    node.sh(&format!("echo {slot} >{driver}/unbind"))?;
    let unbound = spare(node)?;
    node.sh(&format!(
        "echo {slot} >{driver}/bind; lab-addresses; lab-carrier; exec ping -c1 -w60 {}",
        peer.ipv4()
    ))?;
    Ok(unbound - spare(node)?)
}
