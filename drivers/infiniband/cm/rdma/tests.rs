// SPDX-License-Identifier: GPL-2.0

//! Addresses and ports, which need no device.

use crate::{
    ports::{bind, shuffled, Binding, Ports},
    Address, IbAddress, PortSpace,
};
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use ib_wire::Gid;
use kernel::{new_mutex, prelude::*, sync::Mutex};
use kernel_ext::net::ip::Namespace;

const PORT: u16 = 7174;
const HOST: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const BROADCAST: Gid = Gid(0xff12_401b_8001_0000_0000_0000_ffff_ffff_u128.to_be_bytes());

fn at(host: impl Into<IpAddr>, port: u16) -> Address {
    Address::Ip(SocketAddr::new(host.into(), port))
}

fn no_ports() -> Result<Pin<KBox<Mutex<Ports>>>> {
    KBox::pin_init(new_mutex!(Ports::default(), "rdma_cm::test"), GFP_KERNEL)
}

fn binding(id: u32, address: Address) -> Binding {
    Binding {
        id,
        address,
        dst_addr: None,
        reuseaddr: false,
        afonly: true,
        listen_queue: None,
    }
}

#[kunit_tests(ironband_rdma_cm)]
mod suite {
    use super::*;

    #[test]
    fn a_socket_address_is_read_as_it_is_written() {
        let ib = Address::Ib(IbAddress {
            gid: BROADCAST,
            service_id: 9,
            ..IbAddress::default()
        });
        for address in [at(HOST, PORT), at(Ipv6Addr::LOCALHOST, PORT), ib] {
            let bytes = address.to_bytes();
            assert_eq!(Address::parse(&bytes), Ok(address));
            assert_eq!(Address::parse(&bytes[..address.size() - 1]), Err(EINVAL));
        }
        assert_eq!(at(HOST, PORT).to_bytes()[2..8], [0x1c, 0x06, 192, 0, 2, 1]);
        assert_eq!(Address::parse(&[0; 48]), Err(EINVAL));
    }

    #[test]
    fn a_group_is_in_its_links_partition_and_its_own_space() {
        let group = Ipv4Addr::new(239, 1, 2, 3);
        for (address, ps, mgid) in [
            (
                at(group, 0),
                PortSpace::Ipoib,
                0xff12_401b_8001_0000_0000_0000_0f01_0203_u128,
            ),
            (
                at(group, 0),
                PortSpace::Udp,
                0xff12_4001_8001_0000_0000_0000_0f01_0203,
            ),
            (
                at(group.to_ipv6_mapped(), 0),
                PortSpace::Udp,
                0xff12_6001_8001_0000_0000_ffff_ef01_0203,
            ),
        ] {
            assert_eq!(address.mgid(ps, BROADCAST), Gid(mgid.to_be_bytes()));
        }
    }

    #[test]
    fn an_address_has_one_holder_in_each_space() -> Result {
        let ports = no_ports()?;
        let net = Namespace::current()?;
        let take = |id, ps, address| bind(&ports, &net, ps, binding(id, address));
        let key = take(1, PortSpace::Tcp, at(HOST, PORT))?;
        assert_eq!(take(2, PortSpace::Tcp, at(HOST, PORT)), Err(EADDRINUSE));
        assert_eq!(
            take(2, PortSpace::Tcp, at(Ipv4Addr::UNSPECIFIED, PORT)),
            Err(EADDRNOTAVAIL)
        );
        assert!(take(2, PortSpace::Tcp, at(Ipv6Addr::UNSPECIFIED, PORT)).is_ok());
        assert!(take(2, PortSpace::Udp, at(HOST, PORT)).is_ok());
        ports.lock().release(key, 1);
        assert_eq!(take(3, PortSpace::Tcp, at(HOST, PORT)), Ok(key));
        Ok(())
    }

    #[test]
    fn any_port_is_a_free_local_one() -> Result {
        let ports = no_ports()?;
        let net = Namespace::current()?;
        let first = bind(&ports, &net, PortSpace::Tcp, binding(1, at(HOST, 0)))?;
        let second = bind(&ports, &net, PortSpace::Tcp, binding(2, at(HOST, 0)))?;
        assert!(first != second && net.local_ports().contains(&first.port));
        Ok(())
    }

    #[test]
    fn a_search_tries_every_port_once() {
        for len in 1..=64 {
            let mut tried = 0_u64;
            for port in shuffled(u16::MAX - (len - 1)..=u16::MAX) {
                tried ^= 1 << (u16::MAX - port);
            }
            assert_eq!(tried, u64::MAX >> (64 - len));
        }
    }
}
