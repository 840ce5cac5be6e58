// SPDX-License-Identifier: MIT OR Apache-2.0

//! QEMU's command line. It runs in the lab's directory, with the agent's socket as its stdin.

use std::{fs, path::Path};

use anyhow::Result;
use ironband_fabric::control::card_socket;
use serde_json::json;

use super::{
    clock, disk, initramfs, ipxe,
    modules::{C_FOUNDATIONS, Modules},
};
use crate::{
    config::{Config, Node, Stack},
    lab,
    protocol::PORT_NAME,
};

const KERNEL_ARGUMENTS: [&str; 5] = [
    "console=ttyS0,115200 ignore_loglevel log_buf_len=4M printk.devkmsg=on",
    // A crash ends QEMU, and with it every command that would otherwise hang.
    "oops=panic panic=-1",
    // A busy host makes these checks of the timers fail.
    "no_timer_check tsc=reliable",
    // The instruction counter tells modules by their address.
    "nokaslr",
    "kunit.enable=0 cryptomgr.notests",
];

/// The name of the socket on which the plugin gives the instruction counts of `node`.
pub fn counter_socket(node: &str) -> String {
    format!("{node}.icount")
}

fn kernel_command_line(config: &Config, node: &Node) -> String {
    let number = 1 + config.nodes.iter().take_while(|n| *n != node).count();
    // The kernel hands init the words that it does not know as its environment.
    let mut words = vec![
        KERNEL_ARGUMENTS.join(" "),
        format!("tsc_early_khz={}", *clock::TSC_KHZ),
        format!("lab_name={} lab_number={number}", node.name),
        format!("lab_stack={}", node.stack.name()),
    ];
    if config.share.is_some() {
        words.push("lab_share=1".into());
    }
    if node.stack == Stack::Rust {
        words.push(format!("module_blacklist={C_FOUNDATIONS}"));
    }
    if node.stack == Stack::Disk {
        words.push(disk::KERNEL_ARGUMENTS.into());
    }
    if config.root_port {
        words.push("pcie_ports=native".into());
    }
    if config.iommu {
        words.push("intel_iommu=on iommu.strict=1".into());
    }
    words.extend(config.append.iter().cloned());
    words.join(" ")
}

/// Without it, a `/dev/kvm` that opens is a paravirtual one, which cannot run these kernels.
fn has_hardware_virtualisation() -> bool {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    cpus.split_whitespace()
        .any(|flag| matches!(flag, "vmx" | "svm"))
}

/// A path as the value of a property.
pub(super) fn escaped(path: &Path) -> String {
    path.to_string_lossy().replace(',', ",,")
}

pub fn arguments(config: &Config, node: &Node) -> Result<Vec<String>> {
    let mut options = machine_options(config, &node.name)?;
    options.extend(match node.stack {
        Stack::Ipxe => ipxe::options()?,
        _ => linux_options(config, node)?,
    });
    let flags = ["-nodefaults", "-no-reboot"].map(String::from);
    let words = options
        .into_iter()
        .flat_map(|(option, value)| [option.into(), value]);
    Ok(flags.into_iter().chain(words).collect())
}

/// A computer with a card and a serial line.
fn machine_options(config: &Config, name: &str) -> Result<Vec<(&'static str, String)>> {
    let mut options = Vec::new();
    let mut add = |option, value: &str| options.push((option, value.into()));

    add("-name", name);
    add("-display", "none");
    add(
        "-machine",
        "q35,memory-backend=ram,sata=off,smbus=off,i8042=off",
    );
    if config.count_instructions {
        let plugin = escaped(&lab::tool("libironband_icount.so")?);
        add(
            "-plugin",
            &format!("{plugin},socket={}", counter_socket(name)),
        );
    } else if has_hardware_virtualisation() {
        add("-accel", "kvm");
    }
    add("-accel", "tcg");
    // Wide vectors are slow to emulate. RDRAND seeds the kernel's generator at once. Its CRCs use
    // PCLMULQDQ as on any real CPU, and take the two older extensions for granted with it.
    add(
        "-cpu",
        "qemu64,+rdrand,+smep,+smap,+pclmulqdq,+ssse3,+sse4.1",
    );
    add("-smp", &config.cpus.to_string());
    // The fabric maps the guest's memory.
    let memory = config.memory;
    add(
        "-object",
        &format!("memory-backend-memfd,id=ram,share=on,size={memory}M"),
    );

    if config.iommu {
        // In caching mode the guest announces each new mapping, which QEMU then passes on.
        add("-device", "intel-iommu,caching-mode=on,intremap=off");
    }

    add("-serial", &format!("file:{name}.log"));
    let (bus, address) = if config.root_port {
        // Under ACPI's hot-plug a root port never reports its link as up, so no reset succeeds.
        add(
            "-global",
            "ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off",
        );
        add("-device", &root_port(1));
        ("port1", "0")
    } else {
        ("pcie.0", "1")
    };
    let card = json!({
        "driver": "vfio-user-pci",
        "bus": bus,
        "addr": address,
        "socket": { "type": "unix", "path": card_socket(Path::new("."), name) },
        "x-no-posted-writes": config.no_posted_writes,
        "x-msg-timeout": 60_000,
    });
    add("-device", &card.to_string());

    Ok(options)
}

fn root_port(slot: u8) -> String {
    format!("pcie-root-port,id=port{slot},chassis={slot},addr={slot},hotplug=off")
}

/// Only below a root port can a device keep its state through a suspend, as the guest's root must.
fn virtio_device(config: &Config, device: &str, slot: u8) -> Vec<String> {
    if config.root_port {
        let below = format!("{device},bus=port{slot},addr=0,x-pcie-pm-no-soft-reset=on");
        vec![root_port(slot), below]
    } else {
        vec![format!("{device},addr={slot}")]
    }
}

/// The kernel, its file systems, and the agent's port.
fn linux_options(config: &Config, node: &Node) -> Result<Vec<(&'static str, String)>> {
    let kind = config.kernel_of(node);
    let modules = Modules::find(config, kind)?;
    let (mut options, mut exports) = (Vec::new(), Vec::new());
    if node.stack == Stack::Disk {
        options.extend(disk::options(config));
    } else {
        let kernel = modules.kernel.join("vmlinuz").to_string_lossy().into();
        options.extend([("-kernel", kernel), ("-initrd", initramfs::image(kind))]);
        exports.push(("root", lab::build_root()?, "on"));
        exports.push(("modules", modules.tree(), "on"));
    }
    if matches!(node.stack, Stack::Rust | Stack::None) {
        exports.push(("index", initramfs::index(kind).into(), "on"));
    }
    exports.extend(config.share.clone().map(|path| ("share", path, "off")));

    let mut add = |option, value: &str| options.push((option, value.into()));

    add("-append", &kernel_command_line(config, node));
    add("-chardev", "socket,id=agent,fd=0");
    for device in virtio_device(config, "virtio-serial-pci,max_ports=2", 2) {
        add("-device", &device);
    }
    add(
        "-device",
        &format!("virtserialport,chardev=agent,name={PORT_NAME}"),
    );

    for (slot, (tag, path, readonly)) in (4..).zip(exports) {
        let access = format!("security_model=none,multidevs=remap,readonly={readonly}");
        add(
            "-fsdev",
            &format!("local,id={tag},path={},{access}", escaped(&path)),
        );
        let device = format!("virtio-9p-pci,fsdev={tag},mount_tag={tag}");
        for device in virtio_device(config, &device, slot) {
            add("-device", &device);
        }
    }
    Ok(options)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::parse;

    #[test]
    fn the_command_line_describes_the_node_and_ends_with_the_users_words() {
        let config = parse("--append kunit.enable=1 a=c:cx3 b=rust:cx2").unwrap();
        let [a, b] = [0, 1].map(|index| kernel_command_line(&config, &config.nodes[index]));
        assert!(a.contains("lab_name=a lab_number=1") && !a.contains("blacklist"));
        assert!(b.contains("lab_name=b lab_number=2") && b.contains("module_blacklist=ib_core,"));
        assert!(b.contains("kunit.enable=0") && b.ends_with("kunit.enable=1"));
    }
}
