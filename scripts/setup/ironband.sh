# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Builds of this checkout: the modules and the host tools.

# kbuild_modules DIR ARGS...: runs Kbuild on the checkout, with its output in DIR.
kbuild_modules() {
	local dir=$1
	shift

	mkdir -p "$dir"
	MAKEFLAGS='' flock "$dir.lock" "$in_root" make -C "$kernel/build" M="$checkout" MO="$dir" \
		-j"$(nproc)" --no-print-directory "${toolchain[@]}" "$@" >&2
}

need_modules() {
	local tests=n build built module

	need_kernel "$1"
	build=$out/$1/build-${kernel##*-}
	[[ $1 != debug ]] || tests=y
	kbuild_modules "$build" IRONBAND_KUNIT=$tests CONFIG_DEBUG_INFO_BTF_MODULES= modules

	# Guests get the modules without debug information, which is most of their size.
	mkdir -p "$out/$1/modules"
	while read -r built; do
		built=$build/${built%.o}.ko
		module=$out/$1/modules/${built##*/}
		[[ $module -nt $built ]] || "$in_root" strip --strip-debug -o "$module" "$built"
	done <"$build/modules.order"
}

# check_modules KERNEL [ARGS...]
check_modules() {
	need_kernel "$1"
	kbuild_modules "$out/$1/check-${kernel##*-}" IRONBAND_KUNIT=y IRONBAND_CHECK=y CLIPPY=1 W=e \
		"${@:2}" modules
}

make_rustdoc() {
	[[ -e $out/rustdoc/index.html ]] || rm -f "$out"/stock/check-*/*.doc
	check_modules stock IRONBAND_DOC="$out/rustdoc"
	echo "The API reference is $out/rustdoc/index.html" >&2
}

make_rust_project() {
	local build

	need_modules stock
	build=$out/stock/build-${kernel##*-}
	kbuild_modules "$build" rust-analyzer
	"$in_root" perl "$checkout/scripts/setup/rust-project.pl" "$checkout" "$build" "$root" \
		>"$checkout/rust-project.json"
	echo "Wrote rust-project.json" >&2
}

need_tools() {
	local quiet=()

	need_root
	if [[ -e $out/tools/release/ironband-lab ]]; then
		quiet=(--quiet)
	else
		echo "==> Building the host tools (about 3 minutes)" >&2
	fi
	"$in_root" cargo build --manifest-path "$checkout/tools/Cargo.toml" --release --locked \
		"${quiet[@]}" >&2
}

remove_builds() {
	local lock lab

	for lock in "$out"/labs/*.lock; do
		lab=$(basename "$lock" .lock)
		flock -n "$lock" true || die "A lab is running. Stop it: LAB=$lab scripts/lab down"
	done
	rm -rf "$out" "$checkout"/{build,ironband.patch,rust-project.json}
}
