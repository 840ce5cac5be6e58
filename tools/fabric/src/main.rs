// SPDX-License-Identifier: MIT OR Apache-2.0

//! The fabric's command line.

use std::{path::PathBuf, process::ExitCode, thread, time::Duration};

use anyhow::Result;
use clap::{Args, Parser};
use ironband_fabric::{
    NodeSpec, Options,
    control::{Client, Fault},
    serve,
};
use signal_hook::{
    consts::{SIGINT, SIGTERM},
    iterator::Signals,
};

const EXAMPLE: &str = r#"To give a card to a guest of QEMU 10.1 or later:

  ironband-fabric serve --dir /tmp/fabric a=cx3 b=arbel &
  qemu-system-x86_64 -machine q35,memory-backend=ram \
      -object memory-backend-memfd,id=ram,share=on,size=2G \
      -device '{"driver":"vfio-user-pci","socket":{"type":"unix","path":"/tmp/fabric/a.vfio"}}' ...

Run OpenSM in one of the guests."#;

/// Register-level InfiniBand cards and a switch for QEMU guests.
#[derive(Parser)]
#[command(version, after_help = EXAMPLE)]
enum Command {
    /// Serve each node's card at DIR/NAME.vfio, and print "ready" once all sockets listen
    Serve {
        #[command(flatten)]
        fabric: Place,
        /// Record every packet that crosses a link, for Wireshark
        #[arg(long, value_name = "FILE")]
        pcap: Option<PathBuf>,
        /// Seed what the cards vary: some reserved counts, register offsets, delays
        #[arg(long, default_value_t = 0)]
        seed: u64,
        /// Add hosts without a guest, which answer ARP and pings from 198.18.0.1 on
        #[arg(long, value_name = "N", default_value_t = 0)]
        hosts: u16,
        /// Drop a datagram that finds no receive request at once, as a real card does
        #[arg(long)]
        drop_unposted: bool,
        /// Make each firmware command take at least this long
        #[arg(long, value_name = "MICROSECONDS", default_value_t = 0)]
        command_time: u32,
        /// CARD is cx3, cx2, tavor, tavor-hidden, arbel or sinai. On the first two, add
        /// ",port2=eth" to set a port to Ethernet; on cx3, ",port2=auto" makes it sense its type
        #[arg(required = true, value_name = "NAME=CARD")]
        nodes: Vec<NodeSpec>,
    },
    /// Plug or pull a cable
    Link {
        #[command(flatten)]
        fabric: Place,
        name: String,
        port: u8,
        #[arg(value_parser = ["up", "down"])]
        state: String,
    },
    /// Make a node's cables or card misbehave, or end that
    Fault {
        #[command(flatten)]
        fabric: Place,
        name: String,
        #[arg(help = Fault::KINDS)]
        kind: Fault,
    },
    /// Deliver the packets of a capture to a node's first port
    Inject {
        #[command(flatten)]
        fabric: Place,
        name: String,
        file: PathBuf,
    },
    /// Print a node's ports and totals as JSON
    Show {
        #[command(flatten)]
        fabric: Place,
        name: String,
    },
    /// List the rules that drivers have broken; fail if there are any
    Check(Place),
}

#[derive(Args)]
struct Place {
    /// Where the fabric's sockets are
    #[arg(long)]
    dir: PathBuf,
}

impl Place {
    fn connect(&self) -> Result<Client> {
        Client::connect(&self.dir)
    }
}

/// A signal makes it finish its capture and remove its sockets.
fn serve_until_signalled(options: &Options) -> Result<()> {
    let (mut signals, dir) = (Signals::new([SIGINT, SIGTERM])?, options.dir.clone());
    serve(options, || {
        thread::spawn(move || {
            signals.forever().next();
            Client::connect(dir)?.quit()
        });
        println!("ready");
    })
}

fn main() -> ExitCode {
    // Returning the error would bury a user's mistake under a backtrace, if those are on.
    run().unwrap_or_else(|error| {
        eprintln!("Error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run() -> Result<ExitCode> {
    let filter =
        env_logger::Env::new().filter_or("IRONBAND_FABRIC_LOG", "warn,ironband_fabric=info");
    env_logger::init_from_env(filter);
    match Command::parse() {
        Command::Serve {
            fabric: Place { dir },
            pcap,
            seed,
            hosts,
            drop_unposted,
            command_time,
            nodes,
        } => {
            serve_until_signalled(&Options {
                dir,
                pcap,
                seed,
                nodes,
                hosts,
                drop_unposted,
                command_time: Duration::from_micros(command_time.into()),
            })?;
        }
        Command::Link {
            fabric,
            name,
            port,
            state,
        } => {
            fabric.connect()?.link(&name, port, state == "up")?;
        }
        Command::Fault { fabric, name, kind } => fabric.connect()?.fault(&name, kind)?,
        Command::Inject { fabric, name, file } => fabric.connect()?.inject(&name, &file)?,
        Command::Show { fabric, name } => {
            let mut client = fabric.connect()?;
            let (ports, totals) = (client.ports(&name)?, client.stats(&name)?);
            println!(
                "{:#}",
                serde_json::json!({ "ports": ports, "totals": totals })
            );
        }
        Command::Check(fabric) => {
            let broken = fabric.connect()?.violations()?;
            broken.iter().for_each(|rule| println!("{rule}"));
            return Ok(u8::from(!broken.is_empty()).into());
        }
    }
    Ok(ExitCode::SUCCESS)
}
