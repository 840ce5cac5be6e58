// SPDX-License-Identifier: MIT OR Apache-2.0

//! A pcap file of the packets on the links.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    path::Path,
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};
use pcap_file::{
    DataLink,
    pcap::PcapReader,
    pcapng::{Block, PcapNgReader, blocks::SECTION_HEADER_BLOCK},
};

use crate::{fields::Fields, link::Packet};

const PCAP_MAGIC: u32 = 0xa1b2_c3d4;
const LINKTYPE_ERF: u32 = 197;
const ERF_TYPE_INFINIBAND: u8 = 21;
/// In the type, and in the first byte of each extension: an extension header follows.
const ERF_EXTENDED: u8 = 0x80;
const ERF_EXTENSION: usize = 8;
const ERF_VARYING_LENGTH: u8 = 0x04;
const ERF_HEADER: usize = 16;

/// Packets are wrapped in ERF records, as in the captures that ibdump takes on real cards.
pub struct Capture {
    file: BufWriter<File>,
    /// The first failure. It ends the capture, and [`Self::finish`] returns it.
    outcome: io::Result<()>,
}

impl Capture {
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut header = [0; 24];
        header.put32(0, PCAP_MAGIC);
        header.put16(4, 2);
        header.put16(6, 4);
        header.put32(16, u16::MAX.into());
        header.put32(20, LINKTYPE_ERF);
        let mut file = File::create(path)?;
        file.write_all(&header)?;
        Ok(Self {
            file: BufWriter::with_capacity(1 << 17, file),
            outcome: Ok(()),
        })
    }

    pub fn record(&mut self, packet: &Packet) {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let fraction = (u64::from(time.subsec_nanos()) << 32) / 1_000_000_000;
        let bytes = packet.bytes();
        let length = ERF_HEADER + bytes.len();
        let mut record = vec![0; 16 + ERF_HEADER];
        record.put32(0, time.as_secs() as u32);
        record.put32(4, time.subsec_micros());
        record.put32(8, length as u32);
        record.put32(12, length as u32);
        record.put(16, &((time.as_secs() << 32) | fraction).to_le_bytes());
        record.put(24, &[ERF_TYPE_INFINIBAND, ERF_VARYING_LENGTH]);
        record.put16(26, length as u16);
        record.put16(30, bytes.len() as u16);
        record.extend_from_slice(bytes);
        if self.outcome.is_ok() {
            self.outcome = self.file.write_all(&record);
        }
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

fn unwrap_record(record: &[u8]) -> Option<Packet> {
    let (header, mut rest) = record.split_at_checked(ERF_HEADER)?;
    let mut announcer = header[8];
    (announcer & !ERF_EXTENDED == ERF_TYPE_INFINIBAND).then_some(())?;
    while announcer & ERF_EXTENDED != 0 {
        (announcer, rest) = (*rest.first()?, rest.get(ERF_EXTENSION..)?);
    }
    Packet::from_wire(rest.get(..header.be16(14).into())?.into())
}
