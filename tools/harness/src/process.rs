// SPDX-License-Identifier: MIT OR Apache-2.0

//! Child processes that cannot hold up their parent for ever, nor outlive it.

use std::{
    fmt,
    io::{BufRead, BufReader, Read, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::interrupted;

/// How long a child has to clean up after SIGTERM.
const GRACE: Duration = Duration::from_secs(20);

/// What a command printed, and how it ended.
#[derive(Default)]
pub struct Output {
    command: String,
    /// `None` if it was killed.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Returns stdout if the command succeeded.
    pub fn success(self) -> Result<String> {
        ensure!(self.code == Some(0), "{self}");
        Ok(self.stdout)
    }

    /// Returns stderr if the command exited with an error.
    pub fn failure(self) -> Result<String> {
        ensure!(
            self.code.is_some_and(|code| code != 0),
            "this should have failed: {self}"
        );
        Ok(self.stderr)
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` ", self.command)?;
        match self.code {
            Some(code) => write!(f, "exited with {code}")?,
            None => write!(f, "did not finish")?,
        }
        [self.stdout.trim_end(), self.stderr.trim_end()]
            .iter()
            .filter(|text| !text.is_empty())
            .try_for_each(|text| write!(f, "\n{text}"))
    }
}

enum Line {
    Out(String),
    Err(String),
}

/// A running command. Dropping it ends the command.
pub struct Process {
    child: Child,
    lines: Receiver<Line>,
    output: Output,
    interruptible: bool,
}

/// Runs `command` with no input.
pub fn run(command: &mut Command, limit: Duration) -> Result<Output> {
    Process::start(command)?.finish(limit)
}

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        Self::spawn(command.stderr(Stdio::piped()))
    }

    /// Leaves stderr, where builds show their progress, to the user.
    pub fn start_aloud(command: &mut Command) -> Result<Self> {
        Self::spawn(command.stderr(Stdio::inherit()))
    }

    fn spawn(command: &mut Command) -> Result<Self> {
        let words = [command.get_program()]
            .into_iter()
            .chain(command.get_args());
        let text = words
            .map(|word| word.to_string_lossy())
            .collect::<Vec<_>>()
            .join(" ");
        // In a group of its own, Ctrl-C does not reach it: this program decides what ends when.
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot run `{text}`"))?;
        let (sender, lines) = mpsc::channel();
        forward(child.stdout.take(), Line::Out, sender.clone());
        forward(child.stderr.take(), Line::Err, sender);
        let output = Output {
            command: text,
            ..Output::default()
        };
        Ok(Self {
            child,
            lines,
            output,
            interruptible: true,
        })
    }

    /// For cleaning up, which must go on after a signal.
    pub fn uninterruptible(mut self) -> Self {
        self.interruptible = false;
        self
    }

    pub fn write(&mut self, input: &str) -> Result<()> {
        let stdin = self.child.stdin.as_mut().context("stdin is closed")?;
        stdin
            .write_all(input.as_bytes())
            .with_context(|| self.output.to_string())
    }

    /// Waits for the next line on stdout.
    pub fn read_line(&mut self, limit: Duration) -> Result<String> {
        let line = self.next_line(Instant::now(), limit)?;
        line.with_context(|| format!("no more output: {}", self.output))
    }

    /// Closes stdin and waits for the end.
    pub fn finish(mut self, limit: Duration) -> Result<Output> {
        let start = Instant::now();
        self.child.stdin = None;
        while self.next_line(start, limit)?.is_some() {}
        loop {
            if let Some(status) = self.child.try_wait()? {
                self.output.code = status.code();
                return Ok(std::mem::take(&mut self.output));
            }
            self.may_wait(start, limit)?;
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Does what Ctrl-C does in a terminal.
    pub fn interrupt(&self) -> Result<()> {
        Ok(kill_process_group(
            Pid::from_child(&self.child),
            Signal::INT,
        )?)
    }

    fn next_line(&mut self, start: Instant, limit: Duration) -> Result<Option<String>> {
        loop {
            self.may_wait(start, limit)?;
            match self.lines.recv_timeout(Duration::from_millis(100)) {
                Ok(Line::Out(line)) => {
                    self.output.stdout += &line;
                    return Ok(Some(line));
                }
                Ok(Line::Err(line)) => self.output.stderr += &line,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(None),
            }
        }
    }

    fn may_wait(&self, start: Instant, limit: Duration) -> Result<()> {
        if self.interruptible && interrupted() {
            bail!("interrupted");
        }
        ensure!(start.elapsed() < limit, "after {limit:?}, {}", self.output);
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        for signal in [Signal::TERM, Signal::KILL] {
            let start = Instant::now();
            if matches!(self.child.try_wait(), Ok(None)) {
                let _ = kill_process_group(Pid::from_child(&self.child), signal);
            }
            while matches!(self.child.try_wait(), Ok(None)) && start.elapsed() < GRACE {
                thread::sleep(Duration::from_millis(20));
            }
        }
    }
}

fn forward(pipe: Option<impl Read + Send + 'static>, tag: fn(String) -> Line, to: Sender<Line>) {
    let Some(mut pipe) = pipe.map(BufReader::new) else {
        return;
    };
    thread::spawn(move || {
        let mut line = Vec::new();
        while pipe
            .read_until(b'\n', &mut line)
            .is_ok_and(|length| length > 0)
            && to
                .send(tag(String::from_utf8_lossy(&line).into_owned()))
                .is_ok()
        {
            line.clear();
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sh(script: &str, limit: Duration) -> Result<Output> {
        run(Command::new("sh").args(["-c", script]), limit)
    }

    #[test]
    fn a_failure_shows_the_status_and_both_streams() {
        let output = sh(
            "echo $((6 * 7)); echo $((7 * 8)) >&2; exit 3",
            crate::PATIENCE,
        )
        .unwrap();
        let message = output.success().unwrap_err().to_string();
        assert!(message.ends_with("exited with 3\n42\n56"), "{message}");
    }

    #[test]
    fn a_command_that_hangs_is_an_error() {
        let error = sh("sleep 1000", Duration::from_millis(10)).err().unwrap();
        assert!(error.to_string().contains("did not finish"), "{error}");
    }
}
