// SPDX-License-Identifier: MIT OR Apache-2.0

//! The guest's end of every session: runs commands as the host asks.

mod process;

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, BufReader, Read, Write},
    path::Path,
    thread,
    time::Duration,
};

use process::Process;

use crate::protocol::{CHUNK, Frame, Kind, PORT_NAME, Sender};

/// Opens the serial port to the host, which appears some time after its driver has loaded.
pub fn open_port() -> io::Result<File> {
    loop {
        for port in fs::read_dir("/sys/class/virtio-ports")?.flatten() {
            let name = fs::read_to_string(port.path().join("name")).unwrap_or_default();
            if name.trim_end() == PORT_NAME {
                let device = Path::new("/dev").join(port.file_name());
                return File::options().read(true).write(true).open(device);
            }
        }
        thread::sleep(Duration::from_millis(20));
    }
}

/// Serves the host until the port fails.
pub fn serve(from_host: impl Read, to_host: impl Write + Send + 'static) -> io::Result<()> {
    let mut from_host = BufReader::with_capacity(2 * CHUNK, from_host);
    let to_host = Sender::new(to_host);
    let mut processes = HashMap::new();
    to_host.send(Kind::Hello, &[]);

    loop {
        let frame = Frame::read(&mut from_host)?;
        match frame.kind {
            Kind::Start => {
                let sender = to_host.on_channel(frame.channel);
                match Process::start(&frame.payload, &sender) {
                    Ok(process) => drop(processes.insert(frame.channel, process)),
                    Err(error) => {
                        // The statuses that a shell gives.
                        let missing = error.kind() == io::ErrorKind::NotFound;
                        sender.send(Kind::Stderr, format!("lab: {error}\n").as_bytes());
                        sender.send(Kind::Exit, &[if missing { 127 } else { 126 }]);
                    }
                }
            }
            Kind::Hangup => drop(processes.remove(&frame.channel)),
            _ => {
                if let Some(process) = processes.get(&frame.channel) {
                    process.receive(frame);
                }
            }
        }
    }
}
