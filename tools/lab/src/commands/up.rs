// SPDX-License-Identifier: MIT OR Apache-2.0

//! `up`.

use std::{
    env,
    fs::{self, File},
    io::Write,
    process::{Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::{
    boot::{disk, initramfs, ipxe, modules::Modules},
    config::{Config, Node, Stack},
    kernel_log::KernelLog,
    lab::{CRASHES, HOST_LOG, Lab, UNJUDGED},
    session, verdict,
};

const C_MODULES: [&str; 6] = [
    "mlx4_ib",
    "ib_mthca",
    "ib_umad",
    "ib_uverbs",
    "rdma_ucm",
    "ib_ipoib",
];
const POLL: Duration = Duration::from_millis(50);

/// Refuses what `up` would refuse, and prints what `scripts/prepare` must build for it.
pub fn needs(lab: &Lab, config: Config) -> Result<()> {
    let config = config.checked()?;
    lab.claim()?;
    for kernel in config.kernels() {
        let target = if config.needs_ironband(kernel) {
            "modules"
        } else {
            "kernel"
        };
        println!("{target} {}", kernel.name());
    }
    Ok(())
}

/// Boots the nodes, and returns once they can reach each other.
pub fn up(lab: Lab, config: Config) -> Result<()> {
    let config = config.checked()?;
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, interrupted.clone())?;
    }

    let lock = lab.claim()?;
    lab.reset(&config)?;
    let supervisor = initramfs::prepare(&lab, &config)
        .and_then(|()| ipxe::prepare(&lab, &config))
        .and_then(|()| disk::prepare(&lab, &config))
        .and_then(|()| start_supervisor(&lab, lock))
        .inspect_err(|_| drop(lab.remove_all_but_logs()))?;
    let mut boot = Boot {
        lab: Arc::new(lab),
        config,
        supervisor,
        interrupted,
        began: Instant::now(),
    };

    let result = boot.run();
    let interrupted = boot.interrupted.load(Relaxed);
    if interrupted {
        boot.lab.stop()?;
        bail!("interrupted");
    }
    let Err(error) = result else {
        return boot.release();
    };
    let mut report = vec![format!("{error:#}")];
    match verdict::crashes(&boot.lab) {
        Some(crashes) => report.push(crashes),
        None => report.extend(verdict::broken_rules(&boot.lab)),
    }
    if boot.config.keep && boot.release().is_ok() {
        report.push("it is left running: try `scripts/lab log NAME`, `shell NAME`, `down`".into());
    } else {
        boot.lab.stop()?;
    }
    bail!(report.join("\nlab: "))
}

fn start_supervisor(lab: &Lab, lock: File) -> Result<Child> {
    Ok(Command::new(env::current_exe()?)
        .arg("supervise")
        .current_dir(lab.dir())
        .stdin(Stdio::piped())
        .stdout(lock)
        .stderr(File::create(lab.file(HOST_LOG))?)
        .spawn()?)
}

struct Boot {
    lab: Arc<Lab>,
    config: Config,
    supervisor: Child,
    interrupted: Arc<AtomicBool>,
    began: Instant,
}

/// A command for a node.
type Job = (String, Vec<String>);

fn job(node: &Node, argv: &[impl AsRef<str>]) -> Job {
    let argv = argv.iter().map(|word| word.as_ref().into());
    (node.name.clone(), argv.collect())
}

impl Boot {
    fn run(&mut self) -> Result<()> {
        let config = self.config.clone();
        let on_networked = |argv: &[&str]| config.networked_nodes().map(|n| job(n, argv)).collect();
        let load = |node: &Node| {
            let mut argv = vec!["lab-load".to_owned()];
            match node.stack {
                Stack::C => argv.extend(C_MODULES.map(String::from)),
                _ => argv.extend(Modules::find(&config, config.kernel_of(node))?.stack()),
            }
            Ok(job(node, &argv))
        };

        self.wait_for_qemus()?;
        let everywhere = config.linux_nodes().map(|node| job(node, &["true"]));
        self.step("booting", everywhere.collect())?;
        self.step(
            "loading the drivers",
            config.driven_nodes().map(load).collect::<Result<_>>()?,
        )?;
        self.step("setting up ib0", on_networked(&["lab-addresses"]))?;
        if let Some(node) = config.sm_node() {
            self.step("starting OpenSM", vec![job(node, &["lab-sm", "start"])])?;
            self.step("waiting for carrier", on_networked(&["lab-carrier"]))?;
            self.wait_for_hosts()?;
        }
        self.progress("up");
        Ok(())
    }

    fn progress(&self, text: &str) {
        let seconds = self.began.elapsed().as_secs_f32();
        let _ = writeln!(std::io::stderr(), "[{seconds:5.1} s] {text}");
    }

    fn check_host(&mut self) -> Result<()> {
        ensure!(!self.interrupted.load(Relaxed), "interrupted");
        ensure!(!self.lab.file(CRASHES).exists(), "a process failed");
        ensure!(self.supervisor.try_wait()?.is_none(), "the lab was stopped");
        Ok(())
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(self.config.timeout.into())
    }

    fn wait_for_qemus(&mut self) -> Result<()> {
        let last = self.config.nodes.last().context("no nodes")?;
        let socket = self.lab.file(&session::socket_name(&last.name));
        while !socket.exists() {
            self.check_host().context("starting the fabric")?;
            ensure!(self.began.elapsed() < self.timeout(), "the fabric hangs");
            thread::sleep(POLL);
        }
        Ok(())
    }

    fn wait_for_hosts(&mut self) -> Result<()> {
        let (hosts, deadline) = (self.config.hosts, Instant::now() + self.timeout());
        if hosts == 0 {
            return Ok(());
        }
        self.progress(&format!("waiting for {hosts} hosts to join"));
        let mut fabric = self.lab.fabric()?;
        loop {
            let joined = fabric.joined_hosts()?;
            if joined == hosts {
                return Ok(());
            }
            self.check_host()?;
            ensure!(
                Instant::now() < deadline,
                "only {joined} of {hosts} hosts have joined"
            );
            thread::sleep(POLL);
        }
    }

    /// Runs the jobs at once, and gives up at the first sign of trouble.
    fn step(&mut self, title: &str, jobs: Vec<Job>) -> Result<()> {
        let mut pending: Vec<_> = jobs.iter().map(|(node, _)| node.clone()).collect();
        if !pending.is_empty() {
            self.progress(&format!("{title}: {}", pending.join(", ")));
        }
        let (done, results) = mpsc::channel();
        for (node, argv) in jobs {
            let (lab, done) = (self.lab.clone(), done.clone());
            thread::spawn(move || {
                let result = session::output(&lab, &node, &argv, None);
                let _ = done.send((node, result));
            });
        }

        let deadline = Instant::now() + self.timeout();
        while let Some(slowest) = pending.first().cloned() {
            let result = results.recv_timeout(POLL);
            self.check_host().context(title.to_owned())?;
            if let Some(node) = self.crashed_node() {
                return Err(self.failure(node, title, "its kernel crashed"));
            }
            match result {
                Ok((node, Ok(_))) => pending.retain(|name| *name != node),
                Ok((node, Err(error))) => {
                    return Err(self.failure(&node, title, &error.to_string()));
                }
                Err(_) if Instant::now() > deadline => {
                    let reason = format!("not done after {} s", self.config.timeout);
                    return Err(self.failure(&slowest, title, &reason));
                }
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn crashed_node(&self) -> Option<&str> {
        let mut names = self.config.nodes.iter().map(|node| node.name.as_str());
        names.find(|name| KernelLog::read(&self.lab.kernel_log(name)).has_crashed())
    }

    fn failure(&self, node: &str, step: &str, reason: &str) -> anyhow::Error {
        // Lets the rest of a report arrive, and the supervisor see that a process has ended.
        let (mut size, limit) = (None, Instant::now() + Duration::from_secs(5));
        while Instant::now() < limit {
            thread::sleep(10 * POLL);
            let now = fs::metadata(self.lab.kernel_log(node)).map_or(0, |log| log.len());
            if size.replace(now) == Some(now) {
                break;
            }
        }
        let log = KernelLog::read(&self.lab.kernel_log(node));
        if log.text().is_empty() {
            let said = KernelLog::read(&self.lab.file(HOST_LOG)).tail(30);
            return anyhow!("node {node} failed before its kernel started: {reason}\n{said}");
        }
        let excerpt = log.first_report().unwrap_or_else(|| log.tail(30));
        anyhow!(
            "node {node} failed while {step}: {reason}\n\
             From its kernel log (`scripts/lab log {node}` shows all):\n{excerpt}"
        )
    }

    /// Lets the lab outlive this process.
    fn release(&mut self) -> Result<()> {
        let lifeline = self.supervisor.stdin.as_mut().context("no pipe")?;
        lifeline.write_all(b"\n").context("the lab was stopped")?;
        Ok(fs::write(self.lab.file(UNJUDGED), "")?)
    }
}
