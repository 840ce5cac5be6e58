# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The stock kernel's source with Ironband's patch, for the tests. Its directory holds:
#   source/   hard links to the pristine files, which patch replaces and never writes to
#   build/    the stock configuration, with Ironband as modules
#   kunit/    what kunit.py builds

in_tree=drivers/infiniband/ironband

# Brings the tree to what patch $1 makes of the pristine one.
apply_patch() {
	local file

	! cmp -s "$1" "$patched/applied" || return 0
	rm -f "$patched/applied"
	[[ -e $patched/source ]] || { cp -alT "$source" "$patched/source.new" &&
		mv "$patched/source.new" "$patched/source"; }
	rm -rf "${patched:?}/source/$in_tree"
	while read -r file; do
		rm -f "$patched/source/$file"
		[[ ! -e $source/$file ]] || ln "$source/$file" "$patched/source/$file"
	done < <(sed -n 's|^+++ b/||p' "$1")
	"$in_root" patch -d "$patched/source" -p1 --silent --fuzz=0 --no-backup-if-mismatch <"$1"
	cp "$1" "$patched/applied"
}

kbuild_patched() {
	MAKEFLAGS='' "$in_root" make -C "$patched/source" O="$patched/build" -j"$(nproc)" \
		--no-print-directory "${toolchain[@]}" "$@"
}

patch_source() {
	"$checkout/scripts/kernel-patch" "$out/patched/ironband.patch"
	apply_patch "$out/patched/ironband.patch"
}

build_patched() {
	local modules module

	mapfile -t modules < <(grep -oP '^[$][(]call rust-module,\K\w+' "$checkout/Kbuild")
	patch_source
	mkdir -p "$patched/build"
	{ cat "$kernel/build/.config" && printf 'CONFIG_%s=m\n' "${modules[@]^^}"; } \
		>"$patched/build/.config"
	kbuild_patched olddefconfig
	# With no vmlinux to check them against, the imports are left for insmod to check.
	modules=("${modules[@]/%/.ko}")
	kbuild_patched KBUILD_MODPOST_WARN=1 CONFIG_DEBUG_INFO_BTF_MODULES= "${modules[@]/#/$in_tree/}"
	for module in "${modules[@]}"; do
		"$in_root" strip --strip-debug -o "$out/patched/$module" "$patched/build/$in_tree/$module"
	done
}

# in_patched_tree TITLE COMMAND: the tree is shared by all checkouts, and each
# brings it up to date in turn.
in_patched_tree() {
	need_kernel stock
	patched=$cache/patched-${kernel##*-}
	mkdir -p "$patched" "$out/patched"
	ln -sfn "$patched" "$out/patched/tree"
	(
		flock 8
		rm -f "$patched/.done"
		step "$patched" "$@"
	) 8>"$patched.turn"
}

need_patched_source() {
	in_patched_tree "Patching the kernel's source" patch_source
}

need_patched_modules() {
	in_patched_tree "Building Ironband in a patched kernel (about 5 minutes at first)" \
		build_patched
}
