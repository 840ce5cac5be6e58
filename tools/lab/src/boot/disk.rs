// SPDX-License-Identifier: MIT OR Apache-2.0

//! A node that boots the Debian system of `scripts/prepare disk`, with systemd and udev.

use std::{fs, process::Command};

use anyhow::{Result, ensure};

use super::{modules::Modules, qemu::escaped, run};
use crate::{
    config::{Config, Stack},
    lab::{self, Lab},
};

/// Names in the lab's directory.
const KERNEL: &str = "disk.vmlinuz";
const INITRAMFS: &str = "disk.initramfs";
const AGENT: &str = "disk.agent";

pub const KERNEL_ARGUMENTS: &str = "root=/dev/vda rw systemd.show_status=error";

/// Does a boot loader's part, and lays the agent out for the disk's own service to run.
pub fn prepare(lab: &Lab, config: &Config) -> Result<()> {
    let node = config.nodes.iter().find(|node| node.stack == Stack::Disk);
    let Some((node, disk)) = node.zip(config.disk.as_ref()) else {
        return Ok(());
    };
    let modules = Modules::find(config, config.kernel_of(node))?;
    for (stem, copy) in [("vmlinuz", KERNEL), ("initrd.img", INITRAMFS)] {
        let path = format!("/boot/{stem}-{}", modules.release);
        let mut debugfs = Command::new("debugfs");
        let contents = run(debugfs.args(["-R", &format!("cat {path}")]).arg(disk))?;
        ensure!(!contents.is_empty(), "{} has no {path}", disk.display());
        fs::write(lab.file(copy), contents)?;
    }
    fs::copy(lab::tool("ironband-agent")?, lab.file(AGENT))?;
    Ok(())
}

/// QEMU's options for it.
pub fn options(config: &Config) -> Vec<(&'static str, String)> {
    let drive = config.disk.iter().map(|disk| {
        let drive = "id=disk,if=none,format=raw,cache=unsafe";
        ("-drive", format!("{drive},file={}", escaped(disk)))
    });
    let rest = [
        ("-device", "virtio-blk-pci,drive=disk,addr=3".into()),
        ("-fw_cfg", format!("name=opt/ironband/agent,file={AGENT}")),
        ("-kernel", KERNEL.into()),
        ("-initrd", INITRAMFS.into()),
    ];
    drive.chain(rest).collect()
}
