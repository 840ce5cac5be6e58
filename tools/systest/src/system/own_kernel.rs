// SPDX-License-Identifier: MIT OR Apache-2.0

//! `make KDIR=DIR` and `make modules_install`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use ironband_harness::{BUILD_LIMIT, Output, PATIENCE, checkout, out, prepare, run};

use super::LoneTest;
use crate::check;

pub const TESTS: &[LoneTest] = &[("build/kdir-refusals", |_| refusals())];

pub const FULL_TESTS: &[LoneTest] = &[
    ("build/kdir-gcc", |_| build_and_install("stock")),
    ("build/kdir-clang", |_| build_and_install("debug")),
];

const VERSION: &str = "include/generated/uapi/linux/version.h";
const CONFIG: &str = "include/config/auto.conf";
const METADATA: &str = "rust/libkernel.rmeta";
const SYMBOLS: &str = "Module.symvers";

/// Runs the checkout's make with nothing of the caller's environment.
fn make(args: &[&str]) -> Result<Output> {
    let mut command = Command::new("make");
    command.env_clear().env("PATH", "/usr/bin");
    run(command.args(args).current_dir(checkout()?), BUILD_LIMIT)
}

/// An empty directory in the checkout's part of the cache.
pub fn scratch(name: &str) -> Result<PathBuf> {
    let path = out()?.join("scratch").join(name);
    let _ = fs::remove_dir_all(&path);
    fs::create_dir_all(&path)?;
    Ok(path)
}

pub fn assign(variable: &str, path: &Path) -> String {
    format!("{variable}={}", path.display())
}

/// The names of the modules in and below a directory, in order.
pub fn modules_in(directory: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            names.extend(modules_in(&entry.path())?);
        }
        let file = entry.file_name().to_string_lossy().into_owned();
        let plain = file.strip_suffix(".xz").unwrap_or(&file);
        names.extend(plain.strip_suffix(".ko").map(String::from));
    }
    names.sort();
    Ok(names)
}

/// What is wrong with a tree, or with the command.
enum Flaw<'a> {
    Lacks(&'a str),
    /// In a file, the first text is replaced by the second.
    Differs(&'a str, &'a str, &'a str),
    Argument(&'a str),
}

/// Returns what make says to a copy of the stock tree's few telling files that has `flaw`.
fn refusal(flaw: &Flaw) -> Result<String> {
    let (stock, tree) = (out()?.join("stock/kernel/build"), scratch("kdir")?);
    for file in [VERSION, CONFIG, METADATA, "rust/libmacros.so", SYMBOLS] {
        let path = tree.join(file);
        fs::create_dir_all(path.with_file_name(""))?;
        match *flaw {
            Flaw::Lacks(missing) if missing == file => {}
            Flaw::Differs(changed, from, to) if changed == file => {
                let text = fs::read_to_string(stock.join(file))?;
                check::contains(&text, from)?;
                fs::write(path, text.replace(from, to))?;
            }
            _ => std::os::unix::fs::symlink(stock.join(file), path)?,
        }
    }
    let output = tree.join("output");
    let (kdir, mo) = (assign("KDIR", &tree), assign("MO", &output));
    let said = match *flaw {
        Flaw::Argument(argument) => make(&[&kdir, &mo, argument]),
        _ => make(&[&kdir, &mo]),
    };
    ensure!(!output.exists(), "the build began");
    said?.failure()
}

fn refusals() -> Result<()> {
    use Flaw::{Argument, Differs, Lacks};

    prepare("kernel", "stock")?;
    for (flaw, cause, cure) in [
        (Lacks(CONFIG), "is not the tree of", "Build the kernel"),
        (
            Differs(VERSION, "PATCHLEVEL 3", "PATCHLEVEL 30"),
            "is Linux 7.30",
            "Use a Linux 7.3 tree",
        ),
        (
            Differs(CONFIG, "CONFIG_RUST=y\n", ""),
            "lacks CONFIG_RUST.",
            "Enable CONFIG_RUST and",
        ),
        (
            Differs(CONFIG, "CONFIG_PAGE_POOL=y\n", ""),
            "lacks CONFIG_PAGE_POOL",
            "Enable CONFIG_VETH",
        ),
        (
            Differs(CONFIG, "CONFIG_INFINIBAND=m", "CONFIG_INFINIBAND=y"),
            "has CONFIG_INFINIBAND=y",
            "set it to m",
        ),
        (
            Differs(
                CONFIG,
                "CONFIG_RUST=y\n",
                "CONFIG_RUST=y\nCONFIG_SECURITY_INFINIBAND=y\n",
            ),
            "has CONFIG_SECURITY_INFINIBAND=y",
            "Turn it off",
        ),
        (Lacks(METADATA), "no Rust metadata", "make modules_prepare"),
        (Lacks(SYMBOLS), "no Module.symvers", "copy that file"),
        (
            Differs(CONFIG, "TEXT=rustc 1.", "TEXT=rustc 0."),
            "The kernel's: rustc 0.",
            "RUSTC=",
        ),
        (Argument("RUSTC=absent"), "Yours:        none", "RUSTC="),
        (Argument("BINDGEN=absent"), "no absent", "Install it"),
        (Argument("CC=absent"), "absent is missing", "Install gcc 14"),
        (Argument("LLVM=1"), "clang is another", "Install gcc 14"),
        (Argument("KDIR=/a b"), "cannot work in", "without spaces"),
    ] {
        let said = refusal(&flaw).with_context(|| format!("where {cause:?} is due"))?;
        check::contains(&said, cause)?;
        check::contains(&said, cure)?;
    }
    let unbuilt = make(&["modules_install", &assign("MO", &scratch("kdir")?)])?;
    check::contains(&unbuilt.failure()?, "make KDIR=DIR")
}

fn build_and_install(kernel: &'static str) -> Result<()> {
    prepare("kernel", kernel)?;
    let cached = out()?.join(kernel).join("kernel");
    let output = out()?.join(kernel).join("kdir");
    let mo = assign("MO", &output);
    let build = make(&[&assign("KDIR", &cached.join("build")), &mo])?;
    check::lacks(&build.stderr, "warning")?;
    build.success()?;

    let root = scratch("install")?;
    let prefix = assign("INSTALL_MOD_PATH", &root);
    make(&["modules_install", &mo, &prefix, "INSTALL_MOD_STRIP=1"])?.success()?;

    let release = fs::read_to_string(cached.join("release"))?;
    let release = release.trim();
    let (wanted, samples): (Vec<_>, Vec<_>) = modules_in(&output)?
        .into_iter()
        .partition(|name| name.ends_with("_rs"));
    ensure!(!samples.is_empty(), "there was nothing to leave out");
    let installed = modules_in(&root.join("lib/modules").join(release).join("updates"))?;
    check::equal("what was installed", installed, wanted)?;

    let mut modprobe = Command::new("modprobe");
    modprobe.args(["--show-depends", "--set-version", release, "--dirname"]);
    let steps = run(modprobe.arg(&root).arg("mlx4_rs"), PATIENCE)?.success()?;
    check::contains(&steps, "updates/ib_core_rs.ko")
}
