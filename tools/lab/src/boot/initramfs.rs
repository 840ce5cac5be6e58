// SPDX-License-Identifier: MIT OR Apache-2.0

//! Packs the initramfs, which holds copies of all that a rebuild could change under a guest.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result};

use super::{modules::Modules, run};
use crate::{
    config::{Config, Kernel},
    lab::{self, Lab},
};

/// What `guest/init` lays over the build root is under `files/`.
const SCRIPTS: [(&str, &str); 5] = [
    ("init", include_str!("../../guest/init")),
    (
        "files/usr/local/bin/lab-addresses",
        include_str!("../../guest/lab-addresses"),
    ),
    (
        "files/usr/local/bin/lab-carrier",
        include_str!("../../guest/lab-carrier"),
    ),
    (
        "files/usr/local/bin/lab-load",
        include_str!("../../guest/lab-load"),
    ),
    (
        "files/usr/local/bin/lab-sm",
        include_str!("../../guest/lab-sm"),
    ),
];

const OPENSM_CONF: &str = "\
# The default of 200 ms is too short for an emulated CPU on a busy host.
transaction_timeout 2000
force_log_flush TRUE
";

/// Left out with light hosts, where an emulated CPU would do nothing but sweep.
const HEAVY_SWEEPS: &str = "\
# OpenSM ignores a switch that traps ten times in a row, as it does when a driver is reloaded
# again and again. A link that then comes up during a sweep is found only by a heavy one.
force_heavy_sweep TRUE
";

/// The image's name in the lab's directory.
pub fn image(kernel: Kernel) -> String {
    format!("initramfs.{}", kernel.name())
}

/// A link in the lab's directory to [`Modules::index`].
pub fn index(kernel: Kernel) -> String {
    format!("index.{}", kernel.name())
}

/// Fills the lab's directory with what its QEMUs need.
pub fn prepare(lab: &Lab, config: &Config) -> Result<()> {
    config
        .kernels()
        .try_for_each(|kernel| pack(lab, config, kernel))
}

fn pack(lab: &Lab, config: &Config, kernel: Kernel) -> Result<()> {
    let modules = Modules::find(config, kernel)?;
    let stage = lab.file("stage");
    let place = |name: &str| -> Result<_> {
        let path = stage.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&stage))?;
        Ok(path)
    };
    let copy = |from: &Path, name: &str| {
        fs::copy(from, place(name)?).with_context(|| format!("cannot copy {}", from.display()))
    };

    for (name, text) in SCRIPTS {
        fs::write(place(name)?, text)?;
        fs::set_permissions(place(name)?, fs::Permissions::from_mode(0o755))?;
    }
    let sweeps = if config.hosts == 0 { HEAVY_SWEEPS } else { "" };
    fs::write(
        place("files/etc/opensm/opensm.conf")?,
        [OPENSM_CONF, sweeps].concat(),
    )?;
    fs::write(place("files/etc/lab-hosts")?, format!("{}\n", config.hosts))?;
    copy(&lab::build_root()?.join("usr/bin/busybox"), "bin/busybox")?;
    symlink("busybox", place("bin/sh")?)?;
    copy(
        &lab::tool("ironband-agent")?,
        "files/usr/local/sbin/ironband-agent",
    )?;

    // The host unpacks these many times faster than an emulated CPU would.
    for (order, module) in modules.for_booting()?.iter().enumerate() {
        let unpacked = run(Command::new("xz").arg("-dcf").arg(module))?;
        fs::write(place(&format!("modules/{order:02}.ko"))?, unpacked)?;
    }
    if !modules.ironband.is_empty() {
        for module in &modules.ironband {
            let file = module.file_name().unwrap_or_default().to_string_lossy();
            copy(module, &format!("ironband/{file}"))?;
        }
        let blacklist = modules.c_stack()?.join("\nblacklist ");
        fs::write(place("c-stack.conf")?, format!("blacklist {blacklist}\n"))?;
        symlink(modules.index()?, lab.file(&index(kernel)))?;
    }

    let cpio = format!(
        "find . | cpio --quiet -o -H newc -R 0:0 >../{}",
        image(kernel)
    );
    run(Command::new("sh").args(["-c", &cpio]).current_dir(&stage))?;
    Ok(fs::remove_dir_all(stage)?)
}
