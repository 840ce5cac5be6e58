// SPDX-License-Identifier: MIT OR Apache-2.0

//! `status`, `stats`, `profile`, `log`, `link`, `fault` and `inject`.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    os::unix::net::UnixStream,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use ironband_fabric::control::Fault;
use serde_json::{Map, Value};

use crate::{boot::qemu, config::Stack, kernel_log::KernelLog, lab::Lab, session};

const PATIENCE: Duration = Duration::from_secs(20);
/// Modules lie above this, and without KASLR the kernel's image lies below.
const MODULES_START: u64 = 0xffff_ffff_a000_0000;

/// Prints a table with a row for each port.
pub fn status(lab: &Lab) -> Result<()> {
    let config = lab.config()?;
    let mut fabric = lab.fabric()?;
    let titles = [
        "NODE",
        "STACK",
        "CARD",
        "PORT",
        "GUID",
        "LID",
        "STATE",
        "LINK",
        "ADDRESSES",
    ];
    let mut rows = vec![titles.map(String::from)];
    for node in &config.nodes {
        let listing = ["ip", "-brief", "address", "show", "scope", "global"];
        let listing = match node.stack {
            Stack::Ipxe => Ok(String::new()),
            _ => session::output(lab, &node.name, &listing, Some(PATIENCE)),
        };
        for port in fabric.ports(&node.name)? {
            rows.push([
                node.name.clone(),
                node.stack.name().into(),
                node.card.to_string(),
                port.port.to_string(),
                format!("{:#018x}", port.guid),
                port.lid.to_string(),
                port.state.to_string(),
                port.physical_state.to_string(),
                match &listing {
                    Ok(listing) => addresses(listing, &format!("ib{}", port.port - 1)),
                    Err(error) => format!("({error})"),
                },
            ]);
        }
    }
    Ok(io::stdout().write_all(table(&rows).as_bytes())?)
}

/// Picks the addresses of one interface from what `ip -brief address` printed.
fn addresses(listing: &str, interface: &str) -> String {
    let mut lines = listing.lines().map(|line| line.split_whitespace());
    let line = lines.find(|words| words.clone().next() == Some(interface));
    let addresses: Vec<_> = line.into_iter().flatten().skip(2).collect();
    addresses.join(" ")
}

fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let mut text = String::new();
    for row in rows {
        let cells: [_; N] = std::array::from_fn(|i| format!("{:1$}", row[i], width(i)));
        text += cells.join("  ").trim_end();
        text.push('\n');
    }
    text
}

/// Prints a node's totals as JSON. The guest does nothing for this.
pub fn stats(lab: &Lab, node: &str) -> Result<()> {
    let config = lab.config()?;
    config.node(node)?;
    let stats = serde_json::to_value(lab.fabric()?.stats(node)?)?;
    let mut totals: Map<String, Value> = serde_json::from_value(stats)?;
    if config.count_instructions {
        let blocks = instructions(lab, node)?;
        for (name, start) in [
            ("kernel_instructions", 0),
            ("module_instructions", MODULES_START),
        ] {
            let total: u64 = blocks.range(start..).map(|(_, count)| count).sum();
            totals.insert(name.into(), total.into());
        }
    }
    Ok(writeln!(io::stdout(), "{:#}", Value::Object(totals))?)
}

/// Prints a line for each block of kernel code that has run: its address, and its instructions.
pub fn profile(lab: &Lab, node: &str) -> Result<()> {
    let config = lab.config()?;
    config.node(node)?;
    ensure!(
        config.count_instructions,
        "the lab was started without --count-instructions"
    );
    let mut output = io::BufWriter::new(io::stdout());
    for (address, count) in instructions(lab, node)? {
        writeln!(output, "{address:x} {count}")?;
    }
    Ok(output.flush()?)
}

/// How many the kernel has run, by the address of their block.
fn instructions(lab: &Lab, node: &str) -> Result<BTreeMap<u64, u64>> {
    let counter = UnixStream::connect(lab.socket(&qemu::counter_socket(node)))
        .with_context(|| format!("{node} has stopped"))?;
    counter.set_read_timeout(Some(PATIENCE))?;
    Ok(serde_json::from_reader(io::BufReader::new(counter))?)
}

/// Prints a node's kernel log, even after the node or the lab has stopped.
pub fn log(lab: &Lab, node: &str) -> Result<()> {
    lab.last_config()?.node(node)?;
    let log = KernelLog::read(&lab.kernel_log(node));
    Ok(io::stdout().write_all(log.text().as_bytes())?)
}

/// Plugs or pulls a cable.
pub fn link(lab: &Lab, node: &str, port: u8, up: bool) -> Result<()> {
    lab.config()?.node(node)?;
    lab.fabric()?.link(node, port, up)
}

/// Starts a fault, or ends them all.
pub fn fault(lab: &Lab, node: &str, fault: Fault) -> Result<()> {
    lab.config()?.node(node)?;
    lab.fabric()?.fault(node, fault)
}

pub fn inject(lab: &Lab, node: &str, file: &Path) -> Result<()> {
    lab.config()?.node(node)?;
    lab.fabric()?.inject(node, file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_interface_gets_its_own_addresses() {
        let listing = "lo UNKNOWN\nib0   UP   192.0.2.1/24 2001:db8::1/64 \nib1 DOWN\n";
        assert_eq!(addresses(listing, "ib0"), "192.0.2.1/24 2001:db8::1/64");
        assert_eq!(addresses(listing, "ib1"), "");
    }

    #[test]
    fn columns_line_up() {
        let rows = [["NODE", "LID"], ["a", "1"], ["second", ""]].map(|row| row.map(String::from));
        assert_eq!(table(&rows), "NODE    LID\na       1\nsecond\n");
    }
}
