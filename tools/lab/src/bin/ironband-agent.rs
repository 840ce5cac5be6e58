// SPDX-License-Identifier: MIT OR Apache-2.0

//! The program that a guest's init starts.

use ironband_lab::agent;

fn main() -> std::io::Result<()> {
    let port = agent::open_port()?;
    agent::serve(port.try_clone()?, port)
}
