// SPDX-License-Identifier: MIT OR Apache-2.0

//! The program as the lab uses it: its sockets and its control requests.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use ironband_fabric::control::{Client, PortState, card_socket};

const CONFIG_REGION: u32 = 7;

fn fabric(dir: &Path, nodes: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ironband-fabric"));
    command.arg("serve").arg("--dir").arg(dir).args(nodes);
    command
}

/// A running fabric, which ends with the test.
struct Served {
    dir: PathBuf,
    child: Child,
}

impl Served {
    fn start(dir: PathBuf) -> Self {
        let mut command = fabric(&dir, &["a=cx3", "b=cx2,port2=eth"]);
        let mut child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let first_line = BufReader::new(child.stdout.take().unwrap()).lines().next();
        let served = Self { dir, child };
        assert_eq!(first_line.unwrap().unwrap(), "ready");
        served
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        fs::remove_dir_all(&self.dir).ok();
    }
}

fn scratch(test: &str) -> PathBuf {
    std::env::temp_dir().join(format!("ironband-fabric-{}-{test}", std::process::id()))
}

#[test]
fn cards_answer_over_vfio_user_and_report_broken_rules() {
    let served = Served::start(scratch("cards"));
    let mut control = Client::connect(&served.dir).unwrap();
    for (node, id) in [("a", 0x1003_15b3), ("b", 0x673c_15b3)] {
        let mut card = vfio_user::Client::new(&card_socket(&served.dir, node)).unwrap();
        let mut word = [0; 4];
        card.region_read(CONFIG_REGION, 0, &mut word).unwrap();
        assert_eq!(u32::from_le_bytes(word), id);
        card.region_write(0, 0x1234, &word).unwrap();
        assert_eq!(control.stats(node).unwrap().violations, 1);
    }
    let violations = control.violations().unwrap();
    assert_eq!(
        violations[1].to_string(),
        "b: register-map: a write of 4 bytes at 0x1234 in BAR 0"
    );
}

#[test]
fn control_requests_are_checked_and_quit_cleans_up() {
    let mut served = Served::start(scratch("control"));
    let mut control = Client::connect(&served.dir).unwrap();
    let port = control.ports("b").unwrap()[0];
    assert_eq!(
        (port.guid, port.lid, port.state),
        (0x0002_c903_0000_0201, 0, PortState::Down)
    );
    control.link("a", 2, false).unwrap();
    assert_eq!(
        control.link("a", 0, false).unwrap_err().to_string(),
        "node a has no port 0"
    );
    assert_eq!(
        control.stats("c").unwrap_err().to_string(),
        "no node is named \"c\""
    );
    control.quit().unwrap();
    assert!(served.child.wait().unwrap().success());
    assert_eq!(fs::read_dir(&served.dir).unwrap().count(), 0);
}

#[test]
fn the_command_line_controls_a_running_fabric() {
    let served = Served::start(scratch("commands"));
    let call = |line: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ironband-fabric"));
        let output = command
            .env("RUST_BACKTRACE", "1")
            .args(line.split(' '))
            .arg("--dir")
            .arg(&served.dir)
            .output()
            .unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (output.status.success(), text)
    };
    for line in ["check", "link a 2 down", "fault a drop=5", "fault a clear"] {
        assert_eq!(call(line), (true, String::new()), "{line}");
    }
    assert_eq!(
        call("link a 3 up"),
        (false, "Error: node a has no port 3\n".into())
    );

    let mut card = vfio_user::Client::new(&card_socket(&served.dir, "b")).unwrap();
    card.region_write(0, 0x1234, &[0; 4]).unwrap();
    let shown: serde_json::Value = serde_json::from_str(&call("show b").1).unwrap();
    assert_eq!(shown["totals"]["violations"], 1);
    assert_eq!(shown["ports"][0]["state"], "Down");
    let (is_clean, broken) = call("check");
    assert!(
        !is_clean && broken.starts_with("b: register-map: "),
        "{broken}"
    );
}

#[test]
fn an_interrupt_ends_it_in_good_order() {
    let mut served = Served::start(scratch("interrupt"));
    let kill = format!("kill -INT {}", served.child.id());
    assert!(
        Command::new("sh")
            .args(["-c", &kill])
            .status()
            .unwrap()
            .success()
    );
    assert!(served.child.wait().unwrap().success());
    assert_eq!(fs::read_dir(&served.dir).unwrap().count(), 0);
}

#[test]
fn a_directory_is_taken_over_only_from_a_dead_fabric() {
    let mut first = Served::start(scratch("takeover"));
    assert!(
        !fabric(&first.dir, &["a=cx3"])
            .output()
            .unwrap()
            .status
            .success()
    );
    Client::connect(&first.dir).unwrap().violations().unwrap();
    first.child.kill().unwrap();
    first.child.wait().unwrap();
    Served::start(first.dir.clone());
}

#[test]
fn bad_nodes_are_refused_with_a_reason() {
    for (nodes, reason) in [
        (&["a=cx9"][..], "the cards are cx3, cx2"),
        (&["a=cx3,port3=eth"], "unknown card setting"),
        (&["../a=cx3"], "is not NAME=CARD"),
        (&["a=cx3", "a=cx2"], "two nodes are named a"),
    ] {
        let output = fabric(&scratch("refused"), nodes).output().unwrap();
        assert!(!output.status.success());
        assert!(
            String::from_utf8_lossy(&output.stderr).contains(reason),
            "{output:?}"
        );
    }
}
