// SPDX-License-Identifier: MIT OR Apache-2.0

//! Sessions through a real relay to a real agent, which runs its commands on the host.

use std::{io::Cursor, net::Shutdown, os::unix::net::UnixListener, path::Path, time::Instant};

use tempfile::TempDir;

use super::*;
use crate::{agent, relay};

struct Guest {
    lab: Lab,
    port: UnixStream,
    _cache: TempDir,
}

impl Guest {
    fn new() -> Self {
        let cache = tempfile::tempdir().unwrap();
        let lab = Lab::open(cache.path(), "test").unwrap();
        let listener = UnixListener::bind(lab.socket(&socket_name("a"))).unwrap();
        let (host, port) = UnixStream::pair().unwrap();
        let (from_host, to_host) = (port.try_clone().unwrap(), port.try_clone().unwrap());
        thread::spawn(move || relay::serve(host, listener));
        thread::spawn(move || agent::serve(from_host, to_host));
        Self {
            lab,
            port,
            _cache: cache,
        }
    }

    /// Starts a script in the lab's directory.
    fn start(&self, script: &str) -> Session {
        let dir = self.lab.dir().to_str().unwrap();
        Session::start(
            &self.lab,
            "a",
            &["env", "-C", dir, "sh", "-c", script],
            None,
        )
        .unwrap()
    }

    fn wait_for_file(&self, name: &str) -> String {
        let read = || std::fs::read_to_string(self.lab.file(name)).unwrap_or_default();
        eventually(|| read().ends_with('\n'));
        read().trim().into()
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.port.shutdown(Shutdown::Both).unwrap();
    }
}

fn eventually(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(
            start.elapsed() < Duration::from_secs(60),
            "it never happened"
        );
        thread::sleep(Duration::from_millis(10));
    }
}

fn finish(session: Session) -> (u8, Vec<u8>, Vec<u8>) {
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let status = session.wait(&mut stdout, &mut stderr).unwrap();
    (status, stdout, stderr)
}

#[test]
fn streams_and_status_pass_through() {
    let guest = Guest::new();
    let result = finish(guest.start("echo out; echo err >&2; exit 7"));
    assert_eq!(result, (7, b"out\n".into(), b"err\n".into()));
    assert_eq!(finish(guest.start("kill -9 $$")).0, 137);
}

#[test]
fn a_missing_program_is_named() {
    let guest = Guest::new();
    let error = output(&guest.lab, "a", &["no-such-program"], None).unwrap_err();
    let error = error.to_string();
    assert!(
        error.contains("no-such-program") && error.contains("127"),
        "{error}"
    );
}

#[test]
fn concurrent_sessions_carry_binary_data() {
    let guest = Guest::new();
    thread::scope(|scope| {
        for seed in 0..16u32 {
            let session = guest.start("cat");
            scope.spawn(move || {
                let data: Vec<u8> = (0..1 << 20).map(|i| (i % 257 + seed) as u8).collect();
                session.feed(Cursor::new(data.clone()));
                assert!(finish(session) == (0, data, vec![]));
            });
        }
    });
}

#[test]
fn a_stalled_session_holds_up_no_other() {
    let guest = Guest::new();
    let stalled = guest.start("exec yes");
    stalled.feed(io::repeat(0));
    let (status, stdout, _) = finish(guest.start("head -c 5000000 /dev/zero"));
    assert_eq!((status, stdout.len()), (0, 5_000_000));
}

#[test]
fn a_command_dies_with_its_session() {
    let guest = Guest::new();
    let session = guest.start("echo $$ >pid; exec sleep 600");
    session.feed(io::repeat(0));
    let process = Path::new("/proc").join(guest.wait_for_file("pid"));
    assert!(process.exists());
    drop(session);
    eventually(|| !process.exists());
}

#[test]
fn a_daemon_outlives_its_session_and_can_still_print() {
    let guest = Guest::new();
    let daemon = "until [ -e go ]; do sleep 0.1; done; seq 100000 && echo alive >proof";
    let result = finish(guest.start(&format!("timeout 60 sh -c '{daemon}' & echo started")));
    assert_eq!(result, (0, b"started\n".into(), vec![]));
    std::fs::write(guest.lab.file("go"), "").unwrap();
    assert_eq!(guest.wait_for_file("proof"), "alive");
}

#[test]
fn a_terminal_has_the_size_that_was_asked_for() {
    let guest = Guest::new();
    let size = Terminal {
        rows: 33,
        columns: 99,
    };
    let argv = ["stty", "-F", "/dev/tty", "size"];
    let session = Session::start(&guest.lab, "a", &argv, Some(size)).unwrap();
    assert_eq!(finish(session), (0, b"33 99\r\n".into(), vec![]));
}

#[test]
fn sessions_fail_when_the_guest_stops() {
    let guest = Guest::new();
    let session = guest.start("echo $$ >pid; exec sleep 600");
    guest.wait_for_file("pid");
    guest.port.shutdown(Shutdown::Write).unwrap();
    let error = session.wait(&mut io::sink(), &mut io::sink()).unwrap_err();
    assert_eq!(error.to_string(), "the guest has stopped");
    assert!(output(&guest.lab, "a", &["true"], None).is_err());
}
