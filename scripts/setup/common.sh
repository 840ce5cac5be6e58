# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Where the checkout and the cache are, and how a cached step is run.

checkout=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
cache=$(realpath -m "${IRONBAND_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ironband}")

die() {
	printf '%s\n' "$@" >&2
	exit 1
}

# Names a cache entry after its inputs, which come on stdin.
digest() {
	sha256sum | cut -c1-12
}

for path in "$checkout" "$cache"; do
	[[ $path != *[[:space:]:,\#\$%]* ]] ||
		die "Kbuild cannot work in '$path': use a path without spaces or any of :,#\$%"
done

# shellcheck disable=SC2034 # not every script needs it
root=$cache/root-$(cat "$checkout"/scripts/setup/{packages,fetch-kernel} | digest)
# What is built from this checkout.
out=$cache/out-$(digest <<<"$checkout")

# Shows the time taken and the log's last line until process $1 ends.
show_progress() {
	local pid=$1 log=$2 start=$SECONDS shown=0 elapsed last

	while kill -0 "$pid" 2>/dev/null; do
		elapsed=$((SECONDS - start))
		last=$(tail -n1 "$log" | tr -cd '[:print:]' | cut -c1-60)
		if [[ -t 2 ]]; then
			printf '\r\e[K    %d:%02d %s' $((elapsed / 60)) $((elapsed % 60)) "$last" >&2
		elif ((elapsed >= shown + 60)); then
			shown=$elapsed
			printf '    %d min: %s\n' $((elapsed / 60)) "$last" >&2
		fi
		sleep 0.5
	done
}

end_step() {
	local dir=$1 title=$2 progress=$3

	kill "$progress" 2>/dev/null || true
	[[ ! -t 2 ]] || printf '\r\e[K' >&2
	[[ ! -e $dir/.done ]] || return 0
	tail -n30 "$dir.log" >&2
	echo "Not finished: $title. The log is $dir.log, and the next run resumes." >&2
}

# step DIR TITLE COMMAND...: fills DIR with COMMAND, unless that was done.
# DIR counts as done only once COMMAND has succeeded, so that an interrupted
# step is run again, and two callers never run it at once.
step() (
	dir=$1 title=$2 self=$BASHPID
	shift 2
	[[ ! -e $dir/.done ]] || exit 0

	mkdir -p "$dir"
	exec 9>"$dir.lock"
	flock -n 9 || { echo "==> Waiting for another process: $title" >&2 && flock 9; }
	[[ ! -e $dir/.done ]] || exit 0

	echo "==> $title" >&2
	: >"$dir.log"
	show_progress "$self" "$dir.log" 9>&- &
	progress=$!
	trap 'end_step "$dir" "$title" "$progress"' EXIT
	("$@") >"$dir.log" 2>&1
	touch "$dir/.done"
)
