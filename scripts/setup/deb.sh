# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The Debian packages, from the parts in scripts/deb.

# Each commit has a higher one than those before it.
package_version() {
	local base time

	base=$(sed -n 's/^version = "\(.*\)"/\1/p' "$checkout/tools/Cargo.toml")
	time=$("$in_root" git -C "$checkout" log -1 --format=%ct 2>/dev/null) || time=$(date +%s)
	echo "$base+$(date -u -d "@$time" +%Y%m%d.%H%M%S)"
}

fill_in() {
	sed -e "s/@VERSION@/$version/g; s/@RELEASE@/$release/g; s/@MODULES@/${names[*]}/g" \
		-e "s/@KERNEL_VERSION@/$(<"$debian/version")/g" "$@"
}

# put FILE PATH: copies a file of the checkout to the package's tree, with its blanks filled in.
put() {
	local mode=644

	[[ ! -x $checkout/$1 ]] || mode=755
	fill_in "$checkout/$1" | install -D -m $mode /dev/stdin "$tree/$2"
}

# pack NAME DIR: makes a package of the tree, and empties that.
pack() {
	install -D -m 644 /dev/stdin "$tree/usr/share/doc/$1/copyright" <<-END
		Copyright The Ironband authors.
		Licensed under the GPL, version 2: see /usr/share/common-licenses/GPL-2.
	END
	{
		fill_in "$checkout/scripts/deb/control" | awk -v RS= -v name="$1" '$2 == name'
		cat <<-END
			Version: $version
			Maintainer: ${DEBFULLNAME:-The Ironband authors} <${DEBEMAIL:-root@localhost}>
			Section: kernel
			Priority: optional
			Installed-Size: $(du -sk "$tree/usr" | cut -f1)
		END
	} >"$tree/DEBIAN/control"
	chmod -R u=rwX,go=rX "$tree"
	"$in_root" dpkg-deb --root-owner-group --build "$tree" "$2" >/dev/null
	rm -r "$tree"
}

stage_common() {
	local page

	put scripts/deb/preinst DEBIAN/preinst
	put scripts/deb/refresh DEBIAN/postinst
	put scripts/deb/refresh DEBIAN/postrm
	put scripts/deb/modprobe.conf usr/lib/modprobe.d/ironband.conf
	put scripts/deb/switch usr/libexec/ironband/switch
	put scripts/deb/initramfs-hook usr/share/initramfs-tools/hooks/ironband
	put scripts/deb/dracut-module usr/lib/dracut/modules.d/90ironband/module-setup.sh
	put scripts/hw-report usr/sbin/ironband-hw-report
	for page in installing differences ipoib; do
		put Documentation/$page.md usr/share/doc/ironband/$page.md
	done
}

stage_modules() {
	put scripts/deb/refresh DEBIAN/postinst
	put scripts/deb/refresh DEBIAN/postrm
	install -D -m 644 -t "$tree/usr/lib/modules/$release/updates/ironband" "${modules[@]}"
}

stage_dkms() {
	local home=usr/src/ironband-$version

	put scripts/deb/dkms-hook DEBIAN/postinst
	put scripts/deb/dkms-hook DEBIAN/prerm
	put scripts/deb/dkms.conf "$home/dkms.conf"
	(cd "$checkout" && cp -r --parents -t "$tree/$home" Kbuild drivers include rust \
		scripts/{Kbuild.rust,kdir,deb/dkms-build,deb/refresh})
}

# make_packages DIR
make_packages() {
	local tree=$out/package version release modules names

	need_modules stock
	version=$(package_version) release=$(<"$kernel/release")
	modules=("$out"/stock/modules/*_rs.ko)
	names=("${modules[@]##*/}") names=("${names[@]%.ko}")
	mkdir -p "$1"
	rm -rf "$tree" "$1"/ironband*.deb
	stage_common
	pack ironband "$1"
	stage_modules
	pack "ironband-modules-$release" "$1"
	stage_dkms
	pack ironband-dkms "$1"
}
