// SPDX-License-Identifier: MIT OR Apache-2.0

//! A node that boots Debian's iPXE, which drives the card with code of its own.

use std::fs;

use anyhow::Result;

use crate::{
    config::{Config, Stack},
    lab::{self, Lab},
};

/// The script's name in the lab's directory.
const SCRIPT_FILE: &str = "script.ipxe";

/// Gets a lease, says so, and stays to answer pings.
const SCRIPT: &str = "\
#!ipxe
:ask
dhcp net0 || goto ask
echo leased: ${net0/ip} on net0
:stay
sleep 3600
goto stay
";

pub fn prepare(lab: &Lab, config: &Config) -> Result<()> {
    if config.nodes.iter().any(|node| node.stack == Stack::Ipxe) {
        fs::write(lab.file(SCRIPT_FILE), SCRIPT)?;
    }
    Ok(())
}

/// QEMU's options for it.
pub fn options() -> Result<Vec<(&'static str, String)>> {
    let image = lab::build_root()?.join("usr/lib/ipxe/ipxe.lkrn");
    Ok(vec![
        ("-kernel", image.to_string_lossy().into()),
        ("-initrd", SCRIPT_FILE.into()),
        // iPXE prints through the BIOS, which this turns to the serial line.
        ("-machine", "graphics=off".into()),
    ])
}
