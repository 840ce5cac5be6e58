// SPDX-License-Identifier: GPL-2.0

//! Addresses and ports, which need no device.

use crate::{
    ports::{Binding, Ports},
    Address, IbAddress, Space,
};
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use ib_wire::Gid;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::net::ip::Namespace;

const PORT: u16 = 7174;
const HOST: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const BROADCAST: Gid = Gid(0xff12_401b_8001_0000_0000_0000_ffff_ffff_u128.to_be_bytes());

fn at(host: impl Into<IpAddr>, port: u16) -> Address {
    Address::Ip(SocketAddr::new(host.into(), port))
}

fn binding(namespace: &Arc<Namespace>, id: u32, address: Address) -> Binding {
    let namespace = namespace.clone();
    Binding {
        id,
        namespace,
        address,
        is_reusable: false,
        is_family_only: true,
        inbox: None,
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
        for (address, space, mgid) in [
            (
                at(group, 0),
                Space::Ipoib,
                0xff12_401b_8001_0000_0000_0000_0f01_0203_u128,
            ),
            (
                at(group, 0),
                Space::Udp,
                0xff12_4001_8001_0000_0000_0000_0f01_0203,
            ),
            (
                at(group.to_ipv6_mapped(), 0),
                Space::Udp,
                0xff12_6001_8001_0000_0000_ffff_ef01_0203,
            ),
        ] {
            assert_eq!(address.group(space, BROADCAST), Gid(mgid.to_be_bytes()));
        }
    }

    #[test]
    fn an_address_has_one_holder_in_each_space() -> Result {
        let (mut ports, net) = (Ports::default(), Namespace::current()?);
        let key = ports.bind(Space::Tcp, binding(&net, 1, at(HOST, PORT)))?;
        let mut bind = |space, address| ports.bind(space, binding(&net, 2, address)).map(drop);
        assert_eq!(bind(Space::Tcp, at(HOST, PORT)), Err(EADDRINUSE));
        assert_eq!(
            bind(Space::Tcp, at(Ipv4Addr::UNSPECIFIED, PORT)),
            Err(EADDRNOTAVAIL)
        );
        assert_eq!(bind(Space::Tcp, at(Ipv6Addr::UNSPECIFIED, PORT)), Ok(()));
        assert_eq!(bind(Space::Udp, at(HOST, PORT)), Ok(()));
        ports.release(key, 1);
        assert_eq!(
            ports.bind(Space::Tcp, binding(&net, 3, at(HOST, PORT))),
            Ok(key)
        );
        Ok(())
    }

    #[test]
    fn any_port_is_a_free_local_one() -> Result {
        let (mut ports, net) = (Ports::default(), Namespace::current()?);
        let (_, first) = ports.bind(Space::Tcp, binding(&net, 1, at(HOST, 0)))?;
        let (_, second) = ports.bind(Space::Tcp, binding(&net, 2, at(HOST, 0)))?;
        assert!(first != second && net.local_ports().contains(&first));
        Ok(())
    }
}
