# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The build root: a Debian 13 tree with the compilers, QEMU and the stock kernel.

# The mirror that the host's apt uses for Debian, if it has one that the
# new root can reach too, as it cannot a file or a disc.
host_mirror() {
	# shellcheck disable=SC2016 # apt expands the format
	apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 2>/dev/null |
		grep -m1 -E '^https?://'
}

# bootstrap PACKAGES TARGET [OPTION...]: makes a Debian 13 system that has the backports.
bootstrap() {
	local mirror=${MIRROR:-$(host_mirror)} mode=unshare

	((UID != 0)) || mode=root
	# Not in /tmp, which Debian 13 keeps in memory.
	# shellcheck disable=SC2016 # mmdebstrap passes the new root as $1
	TMPDIR=${TMPDIR:-/var/tmp} mmdebstrap --mode=$mode --variant=apt --include="$1" \
		--aptopt='Acquire::Retries "3"' --dpkgopt=force-unsafe-io \
		--setup-hook='sed -n "/ trixie main/{s//\ trixie-backports main/p;q}" \
			"$1/etc/apt/sources.list" >"$1/etc/apt/sources.list.d/backports.list"' \
		"${@:3}" trixie "$2" ${mirror:+"$mirror"}
}

make_root() {
	find "$root" -mindepth 1 -delete
	# Through tar, so that the files belong to the caller and not to subordinate ids.
	# shellcheck disable=SC2016 # mmdebstrap passes the new root as $1
	bootstrap "$(sed 's/#.*//' "$checkout/scripts/setup/packages" | xargs)" - \
		--customize-hook="upload $checkout/scripts/setup/fetch-kernel /tmp/fetch-kernel" \
		--customize-hook='chroot "$1" sh /tmp/fetch-kernel' |
		tar -x -C "$root" --no-same-owner --no-same-permissions --exclude='./dev/*'
}

need_root() {
	# From inside, the host cannot be checked, and apt would act on the host's /var.
	[[ ${IRONBAND_ROOT:-} != "$root" ]] || return 0
	check_host
	check_sandbox
	step "$root" "Making the Debian 13 build root (about 2 minutes)" make_root
}
