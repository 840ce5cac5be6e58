// SPDX-License-Identifier: MIT OR Apache-2.0

//! Packets from a file.

use std::{fs, path::Path};

use anyhow::Result;
use pcap_file::{
    DataLink,
    pcap::PcapReader,
    pcapng::{
        PcapNgWriter,
        blocks::{
            enhanced_packet::EnhancedPacketBlock, interface_description::InterfaceDescriptionBlock,
        },
    },
};

use super::rig::*;
use crate::{
    Packet,
    capture::{self, Capture},
};

fn packets_of(file: &Path) -> Result<Vec<Packet>> {
    let mut packets = Vec::new();
    capture::read(file, |packet| {
        packets.push(packet);
        Ok(())
    })?;
    Ok(packets)
}

/// Records a datagram from the second port to the first.
fn record(Subnet { rig, a, b, .. }: &mut Subnet, file: &Path) {
    rig.fabric.capture = Some(Capture::create(file).unwrap());
    rig.receive(a);
    rig.send(b, a, b"hello");
    rig.fabric.capture.take().unwrap().finish().unwrap();
}

#[test]
fn a_captured_packet_can_be_delivered_again() {
    let (file, mut subnet) = (tempfile::NamedTempFile::new().unwrap(), Subnet::cx3());
    record(&mut subnet, file.path());
    let [packet] = &packets_of(file.path()).unwrap()[..] else {
        panic!("one packet was sent");
    };
    let Subnet { rig, a, .. } = &mut subnet;
    let payload = rig.receive(a);
    assert!(rig.fabric.inject("a", packet.bytes()).unwrap());
    rig.settle();
    assert_eq!(&rig.peek(payload), b"hello");

    // With no receive posted, the port's buffer fills.
    assert!(!(0..100).all(|_| rig.fabric.inject("a", packet.bytes()).unwrap()));
    rig.fabric.plug("a", 1, false).unwrap();
    rig.settle();
    let error = rig.fabric.inject("a", packet.bytes()).unwrap_err();
    assert_eq!(error.to_string(), "port 1 of node a is in the state Down");
}

#[test]
fn junk_of_any_length_is_refused_or_dropped() {
    let Subnet { rig, .. } = &mut Subnet::cx3();
    let before = rig.stats().rx_dropped;
    for length in 0..100 {
        assert_eq!(
            rig.fabric.inject("a", &vec![3; length]).is_ok(),
            length >= 10
        );
        rig.settle();
    }
    assert!(rig.fabric.inject("a", &[3; 9000]).is_err());
    assert_eq!(rig.stats().rx_dropped - before, 90);
}

#[test]
fn a_file_that_is_cut_short_is_an_error() {
    let file = tempfile::NamedTempFile::new().unwrap();
    record(&mut Subnet::cx3(), file.path());
    let whole = fs::read(file.path()).unwrap();
    for length in (0..whole.len()).filter(|&length| length != 24) {
        fs::write(file.path(), &whole[..length]).unwrap();
        assert!(packets_of(file.path()).is_err(), "{length}");
    }
}

/// The packets of a pcap file, in a pcapng file whose interface has this link type.
fn as_pcapng(pcap: &[u8], link: DataLink) -> Vec<u8> {
    let mut writer = PcapNgWriter::new(Vec::new()).unwrap();
    writer
        .write_pcapng_block(InterfaceDescriptionBlock::new(link, 0))
        .unwrap();
    let mut reader = PcapReader::new(pcap).unwrap();
    while let Some(packet) = reader.next_packet() {
        let packet = packet.unwrap();
        let block = EnhancedPacketBlock {
            interface_id: 0,
            timestamp: packet.timestamp,
            original_len: packet.orig_len,
            data: packet.data,
            options: Vec::new(),
        };
        writer.write_pcapng_block(block).unwrap();
    }
    writer.into_inner()
}

#[test]
fn a_pcapng_file_gives_the_same_packets() {
    let file = tempfile::NamedTempFile::new().unwrap();
    record(&mut Subnet::cx3(), file.path());
    let pcap = fs::read(file.path()).unwrap();
    let read = |contents: &[u8]| {
        fs::write(file.path(), contents).unwrap();
        let packets = packets_of(file.path()).map_err(|error| format!("{error:#}"))?;
        Ok::<_, String>(Vec::from_iter(
            packets.iter().map(|packet| packet.bytes().to_vec()),
        ))
    };
    let whole = as_pcapng(&pcap, DataLink::ERF);
    assert_eq!(read(&whole).unwrap(), read(&pcap).unwrap());

    let error = read(&as_pcapng(&pcap, DataLink::ETHERNET)).unwrap_err();
    assert!(error.ends_with("it holds no ERF records"), "{error}");
    // A file may end after its header, or after the interface.
    let readable = (0..whole.len()).filter_map(|length| read(&whole[..length]).ok());
    assert_eq!(
        Vec::from_iter(readable.map(|packets| packets.len())),
        [0, 0]
    );
}
