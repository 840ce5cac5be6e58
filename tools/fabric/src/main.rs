// SPDX-License-Identifier: MIT OR Apache-2.0

//! The fabric's command line.

use std::path::PathBuf;

use clap::Parser;
use ironband_fabric::{NodeSpec, Options, serve};

/// Register-level InfiniBand cards and a switch for QEMU guests.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Serves each node's card at DIR/NAME.vfio, and prints "ready" once all sockets listen.
    Serve {
        /// Where the sockets go.
        #[arg(long)]
        dir: PathBuf,
        /// Records every packet that crosses a link.
        #[arg(long, value_name = "FILE")]
        pcap: Option<PathBuf>,
        /// Chooses what the cards vary: reserved counts, entry sizes, register offsets, delays.
        #[arg(long, default_value_t = 0)]
        seed: u64,
        /// CARD is cx3, cx2, tavor, tavor-hidden, arbel or sinai. On the first two, add
        /// ",port2=eth" to set a port to Ethernet.
        #[arg(required = true, value_name = "NAME=CARD")]
        nodes: Vec<NodeSpec>,
    },
}

fn main() -> anyhow::Result<()> {
    let filter =
        env_logger::Env::new().filter_or("IRONBAND_FABRIC_LOG", "warn,ironband_fabric=info");
    env_logger::init_from_env(filter);
    let Command::Serve {
        dir,
        pcap,
        seed,
        nodes,
    } = Command::parse();
    serve(
        &Options {
            dir,
            pcap,
            seed,
            nodes,
        },
        || println!("ready"),
    )
}
