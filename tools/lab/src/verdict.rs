// SPDX-License-Identifier: MIT OR Apache-2.0

//! Gathers what went wrong in a lab.

use std::{fs, time::Duration};

use crate::{
    config::Config,
    kernel_log::KernelLog,
    lab::{CRASHES, HOST_LOG, Lab},
    session,
};

const PATIENCE: Duration = Duration::from_secs(20);

/// Waits until all that a guest's kernel has logged has crossed its serial line.
pub fn flush_log(lab: &Lab, node: &str) -> anyhow::Result<()> {
    let start = std::time::Instant::now();
    let written = fs::metadata(lab.kernel_log(node))?.len() as usize;
    // At the highest level, since a test may have made the console quiet.
    let command = ["sh", "-c", "echo '<0>lab: end of log' >/dev/kmsg"];
    session::output(lab, node, &command, Some(PATIENCE))?;
    while start.elapsed() < PATIENCE {
        let log = fs::read(lab.kernel_log(node))?;
        if String::from_utf8_lossy(log.get(written..).unwrap_or_default()).contains("end of log") {
            break;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// The rules that drivers broke. Only a running fabric knows them.
pub fn broken_rules(lab: &Lab) -> Vec<String> {
    match lab.fabric().and_then(|mut fabric| fabric.violations()) {
        Ok(violations) => violations
            .iter()
            .map(|violation| format!("a rule of the model was broken on {violation}"))
            .collect(),
        Err(error) => vec![format!("{error:#}")],
    }
}

/// The host processes that crashed, with the last that any of them said.
pub fn crashes(lab: &Lab) -> Option<String> {
    let crashes = fs::read_to_string(lab.file(CRASHES)).ok()?;
    Some(crashes + &KernelLog::read(&lab.file(HOST_LOG)).tail(20))
}

/// The first report of each guest's kernel.
pub fn kernel_reports(lab: &Lab, config: &Config) -> Vec<String> {
    let report = |name: &String| {
        let report = KernelLog::read(&lab.kernel_log(name)).first_report()?;
        Some(format!(
            "the kernel of {name} reported a bug (`scripts/lab log {name}` shows all):\n{report}"
        ))
    };
    let names = config.nodes.iter().map(|node| &node.name);
    names.filter_map(report).collect()
}
