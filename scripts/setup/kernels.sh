# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The two kernels. Each has a directory that holds:
#   build/                a tree that modules can be built against
#   vmlinuz               the image
#   release               what uname -r says
#   lib/modules/RELEASE/  its own modules, indexed by depmod

debian=$root/usr/lib/ironband
in_root=$checkout/scripts/in-root

# KASAN and kmemleak record a stack at every allocation, which is half of the debug kernel's work.
# The code that walks the stack touches no driver's memory, so KASAN need not check it too.
unchecked_unwinder=(KASAN_SANITIZE_{unwind_frame,stacktrace,extable,tree_lookup}.o=n)
unwinder_header=$checkout/scripts/setup/unwinder.h

unpack_source() {
	# What is left out is a third of the tree, and neither kernel builds it.
	tar -xf "$debian/linux.tar.xz" -C "$source" --strip-components=1 --no-same-owner \
		--use-compress-program='xz -T0' \
		--exclude='*/drivers/gpu/drm/amd/include' --exclude='*/arch/*/boot/dts'
}

# Debian ships the image and its modules but no Rust metadata, which is remade here.
make_stock_kernel() {
	local release headers modules

	release=$(<"$debian/release")
	headers=$debian/stock/usr/src/linux-headers-$release
	modules=$debian/stock/usr/lib/modules/$release
	mkdir -p "$kernel/build" "$kernel/lib/modules/$release"
	cp "$headers/.config" "$headers/Module.symvers" "$kernel/build"
	kbuild olddefconfig
	kbuild modules_prepare

	cp -rlf "$modules/kernel" "$kernel/lib/modules/$release"
	cp "$modules/vmlinuz.unsigned" "$kernel/vmlinuz"
	"$in_root" depmod -b "$kernel" "$release"
	echo "$release" >"$kernel/release"
}

make_debug_kernel() {
	local wanted=$checkout/scripts/setup/debug.config config=$kernel/build/.config

	if [[ ! -e $kernel/.configured ]]; then
		kbuild tinyconfig
		"$in_root" "$source/scripts/kconfig/merge_config.sh" -m -O "$kernel/build" \
			"$config" "$wanted"
		kbuild olddefconfig
		! grep ^CONFIG_ "$wanted" | grep -vxFf "$config" || die "Kconfig dropped the above."
		touch "$kernel/.configured"
	fi
	cp "$unwinder_header" "$kernel"
	kbuild "${unchecked_unwinder[@]}" CFLAGS_unwind_frame.o="-include $kernel/unwinder.h" \
		bzImage modules
	kbuild modules_install INSTALL_MOD_PATH="$kernel"
	cp "$kernel/build/arch/x86/boot/bzImage" "$kernel/vmlinuz"
	cp "$kernel/build/include/config/kernel.release" "$kernel/release"
}

# Runs make in the kernel that need_kernel chose.
kbuild() {
	MAKEFLAGS='' "$in_root" make -C "$source" O="$kernel/build" -j"$(nproc)" \
		--no-print-directory "${toolchain[@]}" "$@"
}

# need_kernel stock|debug: sets source, kernel and toolchain.
need_kernel() {
	local compilers

	need_root
	source=$cache/linux-$(<"$debian/version")
	source=${source//[~+]/_}
	step "$source" "Unpacking the kernel's source" unpack_source

	compilers=$(awk '/^Package: (rustc|clang|gcc|bindgen)$/ { on = 1 }
		on && /^Version:/ { print; on = 0 }' "$root/var/lib/dpkg/status")
	case $1 in
	stock)
		kernel=$cache/stock-$(digest <<<"$source $compilers")
		toolchain=("KERNELRELEASE=$(<"$debian/release")" CC=x86_64-linux-gnu-gcc-14)
		step "$kernel" "Preparing the stock kernel for Rust modules (about 2 minutes)" \
			make_stock_kernel
		;;
	debug)
		kernel=$cache/debug-$({ echo "$source $compilers ${unchecked_unwinder[*]}" &&
			grep CONFIG_ "$checkout/scripts/setup/debug.config" &&
			cat "$unwinder_header"; } | digest)
		toolchain=(LLVM=1)
		step "$kernel" "Building the debug kernel (about 20 minutes on 2 cores)" \
			make_debug_kernel
		;;
	*) die "There is no kernel '$1': choose stock or debug." ;;
	esac
	mkdir -p "$out/$1"
	ln -sfn "$kernel" "$out/$1/kernel"
}
