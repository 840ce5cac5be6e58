// SPDX-License-Identifier: MIT OR Apache-2.0

//! A kernel's modules and Ironband's, and the index that lets `modprobe` find both.

use std::{
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use rustix::fs::{FlockOperation, flock};

use super::run;
use crate::{
    config::{Config, Kernel},
    lab,
};

/// Every C RDMA module depends on one of these.
pub const C_FOUNDATIONS: &str = "ib_core,mlx4_core";

pub struct Modules {
    /// What `scripts/prepare` built for this kernel.
    out: PathBuf,
    /// Holds `vmlinuz` and `lib/modules`.
    pub kernel: PathBuf,
    pub release: String,
    /// Empty if no node needs them.
    pub ironband: Vec<PathBuf>,
}

/// The name of the module in a file.
pub fn name(path: &Path) -> String {
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    file.split('.').next().unwrap_or_default().replace('-', "_")
}

impl Modules {
    pub fn find(config: &Config, kind: Kernel) -> Result<Self> {
        let out = lab::out()?.join(kind.name());
        let kernel = out.join("kernel").canonicalize();
        let kernel = kernel.with_context(|| format!("{} has no kernel", out.display()))?;
        let release = fs::read_to_string(kernel.join("release"))?.trim().into();
        let mut ironband = Vec::new();
        if config.needs_ironband(kind) {
            let files = fs::read_dir(out.join("modules")).into_iter().flatten();
            ironband.extend(files.flatten().map(|file| file.path()));
            ironband.retain(|path| path.extension().is_some_and(|e| e == "ko"));
            ironband.sort();
            ensure!(!ironband.is_empty(), "{} has no modules", out.display());
        }
        Ok(Self {
            out,
            kernel,
            release,
            ironband,
        })
    }

    /// The names of the modules that make up Ironband, without examples and tests.
    pub fn stack(&self) -> impl Iterator<Item = String> {
        let names = self.ironband.iter().map(|path| name(path));
        names.filter(|name| name.ends_with("_rs"))
    }

    fn tree_in(&self, base: &Path) -> PathBuf {
        base.join("lib/modules").join(&self.release)
    }

    /// The kernel's own `/lib/modules/RELEASE`.
    pub fn tree(&self) -> PathBuf {
        self.tree_in(&self.kernel)
    }

    /// The modules that mounting the root takes, in loading order. Built-in ones are left out.
    pub fn for_booting(&self) -> Result<Vec<PathBuf>> {
        let wanted = [
            "virtio_pci",
            "virtio_console",
            "9pnet_virtio",
            "9p",
            "overlay",
        ];
        let mut paths = Vec::new();
        for (module, needs) in self.dependencies()? {
            if wanted.contains(&name(&module).as_str()) {
                for path in needs.iter().rev().chain([&module]) {
                    let path = self.tree().join(path);
                    if !paths.contains(&path) {
                        paths.push(path);
                    }
                }
            }
        }
        Ok(paths)
    }

    /// Each of the kernel's modules with all that it needs, the most basic last.
    fn dependencies(&self) -> Result<Vec<(PathBuf, Vec<PathBuf>)>> {
        let index = fs::read_to_string(self.tree().join("modules.dep"))?;
        let paths = |list: &str| list.split_whitespace().map(PathBuf::from).collect();
        let entries = index.lines().filter_map(|line| line.split_once(':'));
        Ok(entries
            .map(|(module, needs)| (module.into(), paths(needs)))
            .collect())
    }

    /// The names of the C RDMA modules.
    pub fn c_stack(&self) -> Result<Vec<String>> {
        let dirs = [
            "kernel/drivers/infiniband",
            "kernel/drivers/net/ethernet/mellanox/mlx4",
        ];
        let mut modules = self.dependencies()?;
        modules.retain(|(path, _)| dirs.iter().any(|dir| path.starts_with(dir)));
        Ok(modules.iter().map(|(path, _)| name(path)).collect())
    }

    /// A directory that adds Ironband's modules when it is laid over [`Self::tree`].
    ///
    /// depmod takes seconds, so the result is kept for as long as the modules' names, aliases and
    /// dependencies stay the same.
    pub fn index(&self) -> Result<PathBuf> {
        let mut key = DefaultHasher::new();
        (&self.kernel, &self.ironband).hash(&mut key);
        for field in ["alias", "depends", "softdep"] {
            let mut modinfo = Command::new("modinfo");
            run(modinfo.args(["-F", field]).args(&self.ironband))?.hash(&mut key);
        }
        let index = self.out.join(format!("index-{:016x}", key.finish()));

        let lock = File::create(self.out.join("index.lock"))?;
        flock(&lock, FlockOperation::LockExclusive)?;
        if !index.exists() {
            self.make_index(&index)?;
        }
        Ok(index)
    }

    fn make_index(&self, index: &Path) -> Result<()> {
        let scratch = self.out.join("index.new");
        let _ = fs::remove_dir_all(&scratch);
        let tree = self.tree_in(&scratch);
        fs::create_dir_all(&tree)?;
        symlink(self.tree().join("kernel"), tree.join("kernel"))?;
        symlink(self.out.join("modules"), tree.join("updates"))?;
        for file in ["order", "builtin", "builtin.modinfo"].map(|f| format!("modules.{f}")) {
            // Debian's kernel comes without them.
            let _ = fs::copy(self.tree().join(&file), tree.join(&file));
        }
        run(Command::new("depmod")
            .arg("-b")
            .arg(&scratch)
            .arg(&self.release))?;

        fs::remove_file(tree.join("kernel"))?;
        fs::remove_file(tree.join("updates"))?;
        symlink("/ironband", tree.join("updates"))?;
        fs::rename(tree, index)?;
        Ok(fs::remove_dir_all(scratch)?)
    }
}
