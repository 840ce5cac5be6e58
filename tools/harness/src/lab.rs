// SPDX-License-Identifier: MIT OR Apache-2.0

//! A lab that is taken down when it goes out of scope.

use std::{
    collections::BTreeSet,
    env, fmt, fs,
    path::{Path, PathBuf},
    process::Command,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result};

use crate::{Card, Node, Output, Process, checkout, out, prepare, run};

/// For any one command: a boot, or a large transfer on the debug kernel.
const COMMAND_LIMIT: Duration = Duration::from_secs(600);

/// Which modules a node loads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stack {
    Rust,
    C,
    None,
    Ipxe,
    Disk,
}

impl fmt::Display for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rust => "rust",
            Self::C => "c",
            Self::None => "none",
            Self::Ipxe => "ipxe",
            Self::Disk => "disk",
        })
    }
}

/// A node, as `lab up` takes it.
#[derive(Clone, Debug)]
pub struct NodeSpec {
    pub name: &'static str,
    pub stack: Stack,
    pub card: String,
}

impl NodeSpec {
    pub fn new(name: &'static str, stack: Stack, card: &str) -> Self {
        Self {
            name,
            stack,
            card: card.into(),
        }
    }
}

impl fmt::Display for NodeSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}:{}", self.name, self.stack, self.card)
    }
}

/// The names of this process's labs.
fn names_in_use() -> MutexGuard<'static, BTreeSet<String>> {
    static NAMES: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    NAMES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `stem`, or else the first of `stem2`, `stem3` and so on that is free.
fn claim_name(stem: &str) -> String {
    let mut names = names_in_use();
    let (mut name, mut number) = (stem.to_owned(), 1);
    while !names.insert(name.clone()) {
        number += 1;
        name = format!("{stem}{number}");
    }
    name
}

pub struct Lab {
    name: String,
    script: PathBuf,
    /// What the script runs.
    program: PathBuf,
    share: PathBuf,
    nodes: Vec<(NodeSpec, &'static Card)>,
}

impl Lab {
    /// Claims the lab called `purpose`, behind the user's `LAB` if there is one. A number
    /// follows if that lab is in use here. Nothing boots yet.
    pub fn new(purpose: &str) -> Result<Self> {
        let name = match env::var("LAB") {
            Ok(prefix) if !prefix.is_empty() => claim_name(&format!("{prefix}-{purpose}")),
            _ => claim_name(purpose),
        };
        let lab = Self {
            script: checkout()?.join("scripts/lab"),
            program: out()?.join("tools/release/ironband-lab"),
            share: out()?.join("shares").join(&name),
            name,
            nodes: Vec::new(),
        };
        // A run that was killed outright leaves its lab up. That lab's verdict is of no interest.
        lab.down()?;
        let _ = fs::remove_dir_all(&lab.share);
        fs::create_dir_all(&lab.share)?;
        let load = env::current_exe()?.with_file_name("ironband-load");
        fs::copy(&load, lab.share.join("ironband-load"))
            .with_context(|| format!("cannot copy {}", load.display()))?;
        Ok(lab)
    }

    /// The value of `LAB` that selects this lab.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The directory that guests see as `/share`. It is deleted with the lab.
    pub fn share(&self) -> &Path {
        &self.share
    }

    /// Compiles a verbs program of `tools/TOOL/guest` into `/share`, unless it is there. A name
    /// that ends in `.so` makes a library.
    pub fn share_program(&self, tool: &str, name: &str) -> Result<()> {
        let program = self.share().join(name);
        if program.exists() {
            return Ok(());
        }
        let mut gcc = Command::new("gcc");
        let library = name.strip_suffix(".so");
        gcc.args(library.map_or(&[][..], |_| &["-shared", "-fPIC"]));
        let name = library.unwrap_or(name);
        gcc.args(["-Wall", "-Wextra", "-Werror", "-o"])
            .arg(program)
            .arg(checkout()?.join(format!("tools/{tool}/guest/{name}.c")))
            .args(["-Wl,--as-needed", "-libverbs", "-lrdmacm"]);
        run(&mut gcc, COMMAND_LIMIT)?.success().map(drop)
    }

    /// `scripts/lab` with `args`, for this lab.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.script);
        command
            .args(args)
            .env("LAB", &self.name)
            .env("LAB_PREPARED", "1");
        command
    }

    /// Like [`Self::call`] for a lab that is up, but without the script, which costs twenty times
    /// as much as its program.
    pub(crate) fn ask(&self, args: &[&str]) -> Result<Output> {
        let mut command = Command::new(&self.program);
        run(command.args(args).env("LAB", &self.name), COMMAND_LIMIT)
    }

    /// Runs `scripts/lab` with `args`.
    pub fn call(&self, args: &[&str]) -> Result<Output> {
        run(&mut self.command(args), COMMAND_LIMIT)
    }

    /// Boots `nodes`.
    pub fn up(&mut self, options: &[&str], nodes: &[NodeSpec]) -> Result<()> {
        let only_c = nodes
            .iter()
            .all(|node| matches!(node.stack, Stack::C | Stack::Ipxe | Stack::Disk));
        let target = if only_c { "kernel" } else { "modules" };
        let has_debug = options.contains(&"debug");
        if has_debug {
            prepare(target, "debug")?;
        }
        if !has_debug || options.contains(&"--stock") {
            prepare(target, "stock")?;
        }
        let mut command = self.command(&["up"]);
        command.args(options).arg("--share").arg(&self.share);
        command.args(nodes.iter().map(NodeSpec::to_string));
        run(&mut command, COMMAND_LIMIT)?.success()?;
        let known = |spec: &NodeSpec| Some((spec.clone(), Card::spelled(&spec.card)?));
        let nodes = nodes.iter().map(known).collect::<Option<_>>();
        self.nodes = nodes.context("the lab has a card that its users do not know")?;
        Ok(())
    }

    /// Stops the guests. The output is the lab's verdict on their kernels and drivers.
    pub fn down(&self) -> Result<Output> {
        Process::start(&mut self.command(&["down"]))?
            .uninterruptible()
            .finish(COMMAND_LIMIT)
    }

    /// The nodes, in the order that `up` was given them.
    pub fn nodes(&self) -> Vec<Node<'_>> {
        (1..)
            .zip(&self.nodes)
            .map(|(number, (spec, card))| Node::new(self, spec, card, number))
            .collect()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if let Err(error) = self.down() {
            eprintln!("The lab {} may still be up: {error:#}", self.name);
        }
        let _ = fs::remove_dir_all(&self.share);
        names_in_use().remove(&self.name);
    }
}
