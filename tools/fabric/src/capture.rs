// SPDX-License-Identifier: MIT OR Apache-2.0

//! A pcap file of the packets on the links.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use byteorder::BigEndian;
use pcap_file::{
    DataLink, Endianness, TsResolution,
    pcap::{PcapHeader, PcapPacket, PcapReader},
    pcapng::{Block, PcapNgReader, blocks::SECTION_HEADER_BLOCK},
};

use crate::{fields::Fields, link::Packet};

const HEADER: PcapHeader = PcapHeader {
    version_major: 2,
    version_minor: 4,
    ts_correction: 0,
    ts_accuracy: 0,
    snaplen: 65535,
    datalink: DataLink::ERF,
    ts_resolution: TsResolution::MicroSecond,
    endianness: Endianness::Big,
};

const ERF_TYPE_INFINIBAND: u8 = 21;
/// In the type, and in the first byte of each extension: an extension header follows.
const ERF_EXTENDED: u8 = 0x80;
const ERF_EXTENSION: usize = 8;
const ERF_VARYING_LENGTH: u8 = 0x04;
const ERF_HEADER: usize = 16;

/// Packets are wrapped in ERF records, as in the captures that ibdump takes on real cards.
pub struct Capture {
    /// Not in a `PcapWriter`, which cannot be flushed.
    file: BufWriter<File>,
    /// The first failure. It ends the capture, and [`Self::finish`] returns it.
    outcome: io::Result<()>,
}

impl Capture {
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut file = BufWriter::with_capacity(1 << 17, File::create(path)?);
        HEADER.write_to(&mut file).map_err(io::Error::other)?;
        file.flush()?;
        Ok(Self {
            file,
            outcome: Ok(()),
        })
    }

    pub fn record(&mut self, packet: &Packet) {
        if self.outcome.is_ok() {
            let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            self.outcome = self.write(time, packet.bytes());
        }
    }

    fn write(&mut self, time: Duration, packet: &[u8]) -> io::Result<()> {
        let erf = wrap_record(time, packet);
        // In one piece, so that a full buffer never leaves half a record in the file.
        let mut record = Vec::new();
        PcapPacket::new(time, erf.len() as u32, &erf)
            .write_to::<_, BigEndian>(&mut record, HEADER.ts_resolution, HEADER.snaplen)
            .map_err(io::Error::other)?;
        self.file.write_all(&record)
    }

    /// Keeps the file readable while the fabric runs, and whole if it is killed.
    pub fn flush(&mut self) {
        if self.outcome.is_ok() {
            self.outcome = self.file.flush();
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.flush();
        self.outcome
    }
}

/// Shows `visit` each packet of a file such as [`Capture`] writes, or as Wireshark saves it.
pub fn read(path: &Path, mut visit: impl FnMut(Packet) -> Result<()>) -> Result<()> {
    let mut number = 0;
    let mut visit_record = |record: Result<&[u8]>| {
        number += 1;
        record
            .and_then(|record| unwrap_record(record).context("it is not a whole InfiniBand packet"))
            .and_then(&mut visit)
            .with_context(|| format!("packet {number}"))
    };
    let mut read = || {
        let mut file = BufReader::new(File::open(path)?);
        if file
            .fill_buf()?
            .starts_with(&SECTION_HEADER_BLOCK.to_be_bytes())
        {
            read_pcapng(file, &mut visit_record)
        } else {
            read_pcap(file, &mut visit_record)
        }
    };
    read().with_context(|| path.display().to_string())
}

fn read_pcap(file: impl Read, mut visit: impl FnMut(Result<&[u8]>) -> Result<()>) -> Result<()> {
    let mut reader = PcapReader::new(file).context("it is not a pcap file, nor a pcapng file")?;
    check_link(reader.header().datalink)?;
    while let Some(record) = reader.next_raw_packet() {
        match record {
            Ok(record) => visit(Ok(&record.data))?,
            Err(error) => visit(Err(error).context("it is cut short"))?,
        }
    }
    Ok(())
}

fn read_pcapng(file: impl Read, mut visit: impl FnMut(Result<&[u8]>) -> Result<()>) -> Result<()> {
    let mut reader = PcapNgReader::new(file).context("its header is damaged")?;
    while let Some(block) = reader.next_block() {
        match block {
            Ok(Block::InterfaceDescription(interface)) => check_link(interface.linktype)?,
            Ok(Block::EnhancedPacket(packet)) => visit(Ok(&packet.data))?,
            Ok(Block::SimplePacket(packet)) => visit(Ok(&packet.data))?,
            Ok(Block::Packet(packet)) => visit(Ok(&packet.data))?,
            Ok(_) => {}
            Err(error) => visit(Err(error).context("it is damaged or cut short"))?,
        }
    }
    Ok(())
}

fn check_link(link: DataLink) -> Result<()> {
    ensure!(link == DataLink::ERF, "it holds no ERF records");
    Ok(())
}

fn wrap_record(time: Duration, packet: &[u8]) -> Vec<u8> {
    let fraction = (u64::from(time.subsec_nanos()) << 32) / 1_000_000_000;
    let mut record = vec![0; ERF_HEADER];
    record.put(0, &((time.as_secs() << 32) | fraction).to_le_bytes());
    record.put(8, &[ERF_TYPE_INFINIBAND, ERF_VARYING_LENGTH]);
    record.put16(10, (ERF_HEADER + packet.len()) as u16);
    record.put16(14, packet.len() as u16);
    record.extend_from_slice(packet);
    record
}

fn unwrap_record(record: &[u8]) -> Option<Packet> {
    let (header, mut rest) = record.split_at_checked(ERF_HEADER)?;
    let mut announcer = header[8];
    (announcer & !ERF_EXTENDED == ERF_TYPE_INFINIBAND).then_some(())?;
    while announcer & ERF_EXTENDED != 0 {
        (announcer, rest) = (*rest.first()?, rest.get(ERF_EXTENSION..)?);
    }
    Packet::from_wire(rest.get(..header.be16(14).into())?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capture_is_big_endian_pcap_with_erf_records() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut capture = Capture::create(file.path()).unwrap();
        capture.write(Duration::from_millis(7500), b"abc").unwrap();
        capture.finish().unwrap();
        let header = [0xa1b2_c3d4, 0x0002_0004, 0, 0, 65535, 197].map(u32::to_be_bytes);
        let record = [7, 500_000, 19, 19].map(u32::to_be_bytes);
        let erf = [0, 0, 0, 0x80, 7, 0, 0, 0, 21, 4, 0, 19, 0, 0, 0, 3];
        assert_eq!(
            std::fs::read(file.path()).unwrap(),
            [header.as_flattened(), record.as_flattened(), &erf, b"abc"].concat()
        );
    }
}
