# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the host itself must provide. Root gets it installed; anyone else is
# told the one command that installs it.

archive_keys=/usr/share/keyrings/debian-archive-trixie-automatic

has_subordinate_ids() {
	grep -qsE "^($(id -un)|$UID):" /etc/subuid && grep -qsE "^($(id -un)|$UID):" /etc/subgid
}

# Prints the first subordinate id that nobody has.
free_subordinate_id() {
	cat /etc/subuid /etc/subgid 2>/dev/null |
		awk -F: 'BEGIN { id = 100000 } $2 + $3 > id { id = $2 + $3 } END { print id }'
}

# Prints the switches that keep this user from making a user namespace.
namespace_sysctls() {
	grep -qsx 0 /proc/sys/kernel/unprivileged_userns_clone &&
		echo kernel.unprivileged_userns_clone=1
	grep -qsx 0 /proc/sys/user/max_user_namespaces &&
		echo user.max_user_namespaces=10000
	grep -qsx 1 /proc/sys/kernel/apparmor_restrict_unprivileged_userns &&
		echo kernel.apparmor_restrict_unprivileged_userns=0
	return 0
}

check_host() {
	local packages=() cures=() command first setting

	[[ $(uname -sm) == "Linux x86_64" ]] || die "The lab needs an x86-64 Linux host."

	command -v bwrap >/dev/null || packages+=(bubblewrap)
	if [[ ! -e $root/.done ]]; then
		command -v mmdebstrap >/dev/null || packages+=(mmdebstrap)
		[[ -e /etc/ssl/certs/ca-certificates.crt ]] || packages+=(ca-certificates)
		compgen -G "$archive_keys.*" >/dev/null || packages+=(debian-archive-keyring)
		if ((UID != 0)); then
			command -v newuidmap >/dev/null || packages+=(uidmap)
			if ! has_subordinate_ids; then
				first=$(free_subordinate_id)
				cures+=("usermod -v $first-$((first + 65535)) -w $first-$((first + 65535)) $(id -un)")
			fi
		fi
	fi
	if ((UID != 0)); then
		for setting in $(namespace_sysctls); do
			cures+=("sysctl -w $setting")
		done
	fi

	if ((${#packages[@]})); then
		command -v apt-get >/dev/null ||
			die "This host lacks what Debian packages as: ${packages[*]}" \
				"${cures[@]/#/It also needs, as root: }"
		cures=("apt-get update" "apt-get install -y ${packages[*]}" "${cures[@]}")
	fi
	((${#cures[@]})) || return 0

	command=$(printf ' && %s' "${cures[@]}" | cut -c5-)
	((UID == 0)) || die "This host needs one privileged step. Run this, then try again:" \
		"  sudo sh -c '$command'"
	echo "==> Installing ${packages[*]}" >&2
	DEBIAN_FRONTEND=noninteractive sh -c "$command" >&2
}

check_sandbox() {
	bwrap --dev-bind / / true || die \
		"bubblewrap cannot make a sandbox here. In a container, allow it to create namespaces."
}
