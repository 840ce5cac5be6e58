# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Two plain Debian 13 systems with the stock kernel, to install the packages on.

# Debian's signed image may lag behind the kernel that the build root has.
kernel_packages() {
	local release

	release=$(<"$debian/release")
	echo linux-base/trixie-backports "linux-modules-$release" "linux-binary-unsigned-$release"
}

make_disk() {
	# shellcheck disable=SC2016 # mmdebstrap passes the new root as $1
	bootstrap "$(kernel_packages) dbus ibverbs-utils ibverbs-providers initramfs-tools \
		iproute2 iputils-ping rdma-core systemd-sysv udev" "$disk/root.tar" \
		--customize-hook="upload $checkout/scripts/setup/finish-disk /tmp/finish-disk" \
		--customize-hook='chroot "$1" sh /tmp/finish-disk'
	rm -f "$disk/image"
	"$in_root" mke2fs -q -t ext4 -d "$disk/root.tar" "$disk/image" 2G
	rm "$disk/root.tar"
}

# Gives OUT/disk a fresh copy of a system with systemd and udev, for the lab's "disk" node.
need_disk() {
	local disk

	need_kernel stock
	disk=$cache/disk-$(cat "$debian/version" "$checkout"/scripts/setup/{systems.sh,finish-disk} | digest)
	step "$disk" "Making a Debian 13 disk (about 2 minutes)" make_disk
	cp --sparse=always "$disk/image" "$out/disk"
}

install_dkms_package() {
	# shellcheck disable=SC2016 # mmdebstrap passes the new root as $1
	bootstrap "$(kernel_packages) dracut systemd-sysv linux-headers-$(<"$debian/release") \
		linux-source-7.3=$(<"$debian/version")" /dev/null --format=null \
		--customize-hook="copy-in $out/packages $checkout/scripts/setup/try-dkms /tmp" \
		--customize-hook='chroot "$1" sh /tmp/try-dkms' \
		--customize-hook="sync-out /tmp/results $results"
}

# Leaves in OUT/dkms what try-dkms finds with the packages in OUT/packages.
need_dkms_trial() {
	local results

	need_kernel stock
	results=$out/dkms-$({ cat "$checkout"/scripts/setup/{systems.sh,try-dkms} &&
		for package in "$out"/packages/*.deb; do
			"$in_root" dpkg-deb --ctrl-tarfile "$package" | tar -xO
			"$in_root" dpkg-deb --fsys-tarfile "$package" | tar -xO --exclude='*.md'
		done; } | digest)
	step "$results" "Installing the DKMS package in a new root (about 7 minutes)" \
		install_dkms_package
	ln -sfn "$results" "$out/dkms"
}
