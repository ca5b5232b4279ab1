# shellcheck shell=bash
# Sourced by scripts that need Go.  They exit with 77 if this machine's is missing or too old.

require_go() {
	local wanted found
	wanted=$(sed -n 's/^go //p' "$(dirname "${BASH_SOURCE[0]}")/go.mod")
	found=$(cd / && go env GOVERSION 2>/dev/null) || found=none
	if [ "$found" = none ] || ! printf '%s\n' "go$wanted" "$found" | sort --check=quiet --version-sort; then
		echo "The Go package needs Go $wanted or later, and this machine has $found." >&2
		exit 77
	fi
}
