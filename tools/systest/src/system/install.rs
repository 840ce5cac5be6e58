// SPDX-License-Identifier: MIT OR Apache-2.0

//! `make test-install`: the packages on Debian's own system, and the fabric by itself.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use ironband_harness::{
    BUILD_LIMIT, Lab, Node, NodeSpec, PATIENCE, Stack, checkout, out, run, wait_for,
};

use super::{LoneTest, guest, modules, own_kernel::scratch, verbs};
use crate::check;

pub const TESTS: &[LoneTest] = &[
    ("install/refusals", |_| refusals()),
    ("install/dkms", |_| dkms()),
    ("install/prebuilt", |_| prebuilt()),
    ("install/fabric", |_| fabric()),
];

const COMMON: &str = "/share/ironband_*.deb";
/// The names that udev gives to the card and to its first port.
const PERSISTENT_NAME: &str = "ibp0s1";
const SITE_OPTIONS: &str = "options ib_ipoib recv_queue_size=4000 debug_level=0
options ib_core netns_mode=0";

fn share_files(lab: &Lab, directory: &Path) -> Result<()> {
    for file in fs::read_dir(directory)? {
        let file = file?;
        fs::copy(file.path(), lab.share().join(file.file_name()))?;
    }
    Ok(())
}

fn refusals() -> Result<()> {
    let mut lab = Lab::new("test")?;
    share_files(&lab, &out()?.join("packages"))?;
    let nodes = [
        NodeSpec::new("a", Stack::C, "cx3"),
        NodeSpec::new("b", Stack::C, "cx3,port2=eth"),
    ];
    lab.up(&[], &nodes)?;
    let (plain, with_ethernet) = (lab.nodes()[0], lab.nodes()[1]);
    let install = format!("dpkg -i {COMMON}");
    let is_refused = |node: Node, reason| {
        guest::refuses(node, &install, reason)?;
        node.sh("test ! -e /usr/lib/modprobe.d/ironband.conf")
    };

    is_refused(with_ethernet, "port 2 of 0000:00:01.0 is an Ethernet port")?;
    with_ethernet.sh(&format!("IRONBAND_FORCE=1 {install}; dpkg -P ironband"))?;

    // What counts is how the next boot will set the machine up.
    let set = |options| format!("echo options mlx4_core {options} >/etc/modprobe.d/site.conf");
    with_ethernet.sh(&format!(
        "{}; {install}; dpkg -P ironband",
        set("port_type_array=1,1")
    ))?;
    // But not for a port that is in use, or that is Ethernet in spite of that option.
    const CARD: &str = "/sys/bus/pci/devices/0000:00:01.0";
    for setting in [
        // The model cannot serve mlx4_en, so a dummy stands in for the port's interface.
        format!(
            "ip link add en0 type dummy; ip address add 198.51.100.1/24 dev en0
            mount -t tmpfs none {CARD}/net; mkdir {CARD}/net/en0; echo 1 >{CARD}/net/en0/dev_port"
        ),
        format!(
            "umount {CARD}/net; ip link del en0; modprobe -r mlx4_en mlx4_ib; modprobe mlx4_core
            echo eth >{CARD}/mlx4_port2"
        ),
    ] {
        with_ethernet.sh(&setting)?;
        is_refused(with_ethernet, "port 2 of 0000:00:01.0 is an Ethernet port")?;
    }
    for (setting, reason) in [
        (set("port_type_array=1,2"), "port_type_array makes port 2"),
        (set("port-type-array=0x2"), "port_type_array makes port 1"),
        (set("num_vfs=0,4"), "num_vfs asks for SR-IOV"),
        (
            "echo server:/ /home nfs rw,proto=rdma >/etc/fstab".into(),
            "mounts /home over RDMA",
        ),
    ] {
        plain.sh(&setting)?;
        is_refused(plain, reason)?;
        plain.sh("rm -f /etc/modprobe.d/site.conf /etc/fstab")?;
    }

    plain.sh("ip link add soft type dummy; rdma link add rxe0 type rxe netdev soft")?;
    is_refused(plain, "the RDMA device rxe0 is neither")?;
    plain.sh("rdma link delete rxe0; modprobe -a ib_srpt ib_iser rpcrdma
        mount -t configfs none /sys/kernel/config; mkdir /sys/kernel/config/target/srpt")?;
    is_refused(plain, "the module ib_srpt is using the C stack")?;
    // The others are only loaded, as rdma-core has them on every machine.
    plain.sh(&format!(
        "rmdir /sys/kernel/config/target/srpt; rmmod ib_srpt; {install}"
    ))?;
    lab.down()?.success().map(drop)
}

/// `scripts/prepare dkms` has installed and removed the package.
fn dkms() -> Result<()> {
    let result = |name: &str| anyhow::Ok(fs::read_to_string(out()?.join("dkms").join(name))?);
    let (installed, removed) = (result("installed")?, result("removed")?);
    check::contains(&installed, ": installed\n")?;
    for part in [
        "initramfs: usr/libexec/ironband/switch",
        "updates/dkms/mlx4_rs.ko",
    ] {
        let mut of_initramfs = installed
            .lines()
            .filter(|line| line.starts_with("initramfs"));
        ensure!(
            of_initramfs.any(|line| line.contains(part)),
            "the initramfs lacks {part}"
        );
    }
    check::contains(&removed, "/mlx4_core.ko")?;
    check::lacks(&removed, "ironband")?;
    check::lacks(&removed, "_rs.ko")?;

    let other = result("other-kernel")?;
    check::contains(&other, "BUILD_EXCLUSIVE")?;
    check::contains(&other, "\nstatus 0\n")
}

/// Boots the disk beside a C node, runs `test` on both, and shuts down in good order.
fn boot(arguments: &str, test: impl FnOnce(Node, Node) -> Result<()>) -> Result<()> {
    let mut lab = Lab::new("test")?;
    share_files(&lab, &out()?.join("packages"))?;
    share_files(&lab, &out()?.join("dkms"))?;
    let nodes = [
        NodeSpec::new("a", Stack::C, "cx3"),
        NodeSpec::new("b", Stack::Disk, "cx3"),
    ];
    let disk = out()?.join("disk");
    lab.up(
        &["--disk", &disk.to_string_lossy(), "--append", arguments],
        &nodes,
    )?;
    let (peer, node) = (lab.nodes()[0], lab.nodes()[1]);
    test(node, peer).with_context(|| node.log_tail().unwrap_or_default())?;

    node.sh("exec systemctl reboot --when=+1s")?;
    wait_for("the reboot", || {
        check::contains(&node.log_tail()?, "reboot: Restarting")
    })?;
    lab.down()?.success().map(drop)
}

fn pings(node: Node, peer: Node) -> Result<()> {
    wait_for("the interface", || {
        node.sh(&format!("exec ip link show {PERSISTENT_NAME}"))
    })?;
    node.sh(&format!(
        "ip address add {}/24 dev {PERSISTENT_NAME}; ip link set {PERSISTENT_NAME} up",
        node.ipv4()
    ))?;
    guest::wait_for_answer(node, &peer.ipv4(), "")
}

/// With nothing typed but the address, `node` works and has the modules of `stack` alone.
fn works(node: Node, peer: Node, stack: Stack) -> Result<()> {
    pings(node, peer)?;
    let ask = format!("ibv_rc_pingpong -c -d {PERSISTENT_NAME} {}", peer.ipv4());
    let listens = || guest::wait_for_listener(peer, 18515);
    let [_, report] = verbs::meet((peer, "ibv_rc_pingpong -c"), listens, (node, &ask))?;
    check::contains(&report, "1000 iters")?;

    node.sh("systemctl is-system-running --wait || ! systemctl --failed
        systemctl is-active --quiet rdma-ndd; ls /dev/infiniband/umad0 /dev/infiniband/rdma_cm")?;
    let description = format!("/sys/class/infiniband/{PERSISTENT_NAME}/node_desc");
    guest::wait_for_file(node, &description, &format!("debian {PERSISTENT_NAME}"))?;
    let loaded = modules::loaded(node)?;
    let is_of_stack = |name: &String| name.ends_with("_rs") == (stack == Stack::Rust);
    ensure!(
        loaded.iter().all(is_of_stack),
        "{loaded:?} are not all of {stack}"
    );
    Ok(())
}

/// The size of IPoIB's receive queue shows in that of its CQ.
fn has_long_queues(node: Node) -> Result<bool> {
    let listing = node.sh("rdma resource show cq | grep -o ' cqe [0-9]*' | cut -c6-")?;
    Ok(listing
        .lines()
        .any(|size| size.parse().is_ok_and(|size: u32| size >= 4000)))
}

fn initramfs_has_ironband(node: Node) -> Result<bool> {
    let files = node.sh("lsinitramfs /boot/initrd.img-*")?;
    check::contains(&files, "/mlx4_core.ko")?;
    Ok(files.contains("/mlx4_rs.ko"))
}

fn loads_on_demand(node: Node, peer: Node) -> Result<()> {
    ensure!(has_long_queues(node)?, "the site's option is lost at boot");
    check::contains(&node.sh("exec rdma system")?, "netns exclusive")?;
    for (command, is_long) in [
        ("modprobe ib_ipoib", true),
        ("modprobe ib_ipoib recv_queue_size=64", false),
        ("modprobe ib_ipoib_rs", true),
        ("! ip link add orphan type ipoib", true),
    ] {
        node.sh(&format!(
            "modprobe -r ib_ipoib; test ! -e /sys/module/ib_ipoib_rs; {command}"
        ))?;
        pings(node, peer)?;
        check::equal(command, has_long_queues(node)?, is_long)?;
    }

    let unload = || {
        node.sh("systemctl stop rdma-ndd; udevadm settle")?;
        node.sh(&format!("exec rmmod {}", modules::loaded(node)?.join(" ")))
    };
    node.sh("rmmod ib_uverbs_rs; ibv_devinfo")?;
    unload()?;
    node.sh("exec rdma dev")?;
    check::equal(
        "the modules",
        modules::loaded(node)?.join(" "),
        "ib_core_rs",
    )?;
    unload()?;

    // Those that DKMS has built. The driver is last, so that udev finds no other missing.
    node.sh("cd /share
        for module in ib_core ib_mellanox ib_cm ib_ipoib ib_umad ib_uverbs rdma_cm mlx4; do
            insmod ${module}_rs.ko*
        done")?;
    works(node, peer, Stack::Rust).context("with the modules of DKMS")
}

fn prebuilt() -> Result<()> {
    boot("", |node, peer| {
        works(node, peer, Stack::C)?;
        node.sh(&format!(
            "echo '{SITE_OPTIONS}' >/etc/modprobe.d/site.conf
            apt-get install -y --no-install-recommends {COMMON} /share/ironband-modules-*.deb"
        ))?;
        check::equal(
            "Ironband in the initramfs",
            initramfs_has_ironband(node)?,
            true,
        )
    })
    .context("when installing")?;

    boot("", |node, peer| {
        works(node, peer, Stack::Rust)?;
        loads_on_demand(node, peer)
    })
    .context("with the package")?;

    boot("ironband=off", |node, peer| {
        works(node, peer, Stack::C)?;
        ensure!(has_long_queues(node)?, "the site's option is lost");
        node.sh(
            "test -e /sys/module/rpcrdma; modprobe -r ib_ipoib; test ! -e /sys/module/ib_ipoib
            dpkg -r ironband-modules-$(uname -r)",
        )?;
        check::equal(
            "Ironband in the initramfs",
            initramfs_has_ironband(node)?,
            false,
        )
    })
    .context("when switched off")?;

    boot("", |node, peer| {
        works(node, peer, Stack::C)?;
        check::lacks(
            &node.sh("dpkg -r ironband >&2; lsinitramfs /boot/initrd.img-*")?,
            "ironband",
        )
    })
    .context("on a kernel without the modules")?;

    boot("", |node, peer| works(node, peer, Stack::C)).context("after removal")
}

/// What has been committed, through a git URL.
fn fabric() -> Result<()> {
    let (root, url) = (
        scratch("cargo")?,
        format!("file://{}", checkout()?.display()),
    );
    let mut cargo = Command::new("cargo");
    cargo.args([
        "install",
        "--locked",
        "--git",
        &url,
        "ironband-fabric",
        "--root",
    ]);
    // Cargo would move the lab's own fabric out of the shared directory.
    cargo.env_remove("CARGO_TARGET_DIR");
    run(cargo.arg(&root), BUILD_LIMIT)?.success()?;
    let mut program = Command::new(root.join("bin/ironband-fabric"));
    let help = run(program.env_clear().arg("--help"), PATIENCE)?.success()?;
    check::contains(&help, "vfio-user-pci")
}
