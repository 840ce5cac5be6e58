// SPDX-License-Identifier: MIT OR Apache-2.0

//! Sockets, threads and the clock around a [`Fabric`].
//!
//! Each card, each control connection and the timer has a thread. They share one lock, and the
//! thread that brings a stimulus does all the work that follows from it, so a packet crosses the
//! fabric without a thread switch and an idle fabric sleeps.

mod control;
mod vfio;

use std::{
    fs, io,
    os::unix::{
        fs::FileTypeExt,
        net::{UnixListener, UnixStream},
    },
    path::PathBuf,
    sync::{Arc, Condvar, Mutex, MutexGuard, mpsc},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};

use crate::{
    NodeSpec,
    capture::Capture,
    control::{card_socket, control_socket},
    fabric::Fabric,
};

/// What to serve, and where.
pub struct Options {
    pub dir: PathBuf,
    pub pcap: Option<PathBuf>,
    pub seed: u64,
    pub nodes: Vec<NodeSpec>,
    /// How many light hosts there are beside the nodes.
    pub hosts: u16,
    /// Whether a packet that finds no receive request is dropped at once.
    pub drop_unposted: bool,
    /// How long a firmware command takes at least.
    pub command_time: Duration,
}

struct State {
    fabric: Fabric,
    /// When the timer thread will next wake by itself.
    alarm: Option<Instant>,
}

struct Shared {
    state: Mutex<State>,
    alarm_moved: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state
            .lock()
            .expect("another thread of the fabric panicked")
    }

    /// Applies a stimulus and lets the fabric settle.
    fn with<T>(&self, stimulus: impl FnOnce(&mut Fabric, Instant) -> T) -> T {
        let mut state = self.lock();
        let now = Instant::now();
        let result = stimulus(&mut state.fabric, now);
        if let Some(due) = state.fabric.settle(now) {
            if state.alarm.is_none_or(|alarm| due < alarm) {
                state.alarm = Some(due);
                self.alarm_moved.notify_one();
            }
        }
        result
    }

    fn keep_time(&self) -> Result<()> {
        let mut state = self.lock();
        loop {
            state.alarm = state.fabric.settle(Instant::now());
            state = match state.alarm {
                Some(alarm) => {
                    let wait = alarm.saturating_duration_since(Instant::now());
                    self.alarm_moved
                        .wait_timeout(state, wait)
                        .ok()
                        .map(|(state, _)| state)
                }
                None => self.alarm_moved.wait(state).ok(),
            }
            .context("another thread of the fabric panicked")?;
        }
    }
}

/// The sockets' paths, which are removed when the fabric ends.
#[derive(Default)]
struct Sockets(Vec<PathBuf>);

impl Sockets {
    fn bind(&mut self, path: PathBuf) -> Result<UnixListener> {
        // A fabric that was killed leaves sockets on which nobody listens.
        if UnixStream::connect(&path)
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
        {
            ensure!(
                fs::metadata(&path)?.file_type().is_socket(),
                "{} is in the way",
                path.display()
            );
            fs::remove_file(&path)?;
        }
        let listener = UnixListener::bind(&path)
            .with_context(|| format!("cannot listen at {}", path.display()))?;
        self.0.push(path);
        Ok(listener)
    }
}

impl Drop for Sockets {
    fn drop(&mut self) {
        for path in &self.0 {
            if let Err(error) = fs::remove_file(path) {
                log::warn!("cannot remove {}: {error}", path.display());
            }
        }
    }
}

/// Runs `work` on a thread whose end, for whatever reason, ends the fabric.
fn spawn_vital(end: &mpsc::Sender<Result<()>>, work: impl FnOnce() -> Result<()> + Send + 'static) {
    let end = end.clone();
    thread::spawn(move || {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        end.send(outcome.unwrap_or_else(|_| Err(anyhow!("the model panicked"))))
            .ok();
    });
}

/// Serves a fabric until a control client says to quit, and calls `ready` once its sockets listen.
/// Its threads last as long as the process, which should exit when this returns.
pub fn serve(options: &Options, ready: impl FnOnce()) -> Result<()> {
    let mut fabric = Fabric::new(&options.nodes, options.hosts, options.seed, Instant::now())?;
    if options.drop_unposted {
        fabric.drop_unposted();
    }
    fabric.set_command_time(options.command_time);
    let mut sockets = Sockets::default();
    fs::create_dir_all(&options.dir)
        .with_context(|| format!("cannot create {}", options.dir.display()))?;
    let control = sockets.bind(control_socket(&options.dir))?;
    if let Some(path) = &options.pcap {
        fabric.capture = Some(
            Capture::create(path).with_context(|| format!("cannot write {}", path.display()))?,
        );
    }

    let shared = Arc::new(Shared {
        state: Mutex::new(State {
            fabric,
            alarm: None,
        }),
        alarm_moved: Condvar::new(),
    });
    let (end, ended) = mpsc::channel();
    for (index, node) in options.nodes.iter().enumerate() {
        let listener = sockets.bind(card_socket(&options.dir, &node.name))?;
        let shared = shared.clone();
        spawn_vital(&end, move || vfio::serve(&shared, index, listener));
    }
    let (for_timer, for_control, quit) = (shared.clone(), shared.clone(), end.clone());
    spawn_vital(&end, move || for_timer.keep_time());
    spawn_vital(&end, move || control::serve(&for_control, &control, &quit));
    log::info!(
        "serving {} nodes with seed {}",
        options.nodes.len(),
        options.seed
    );
    ready();

    ended.recv()??;
    let capture = shared.lock().fabric.capture.take();
    capture
        .map_or(Ok(()), Capture::finish)
        .context("the capture is incomplete")
}
