# shellcheck shell=bash
# Shared by the scripts, which source it. It moves nowhere, and sets $root to the checkout.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

say() {
    echo "$(basename "$0"): $*" >&2
}

# Installs those of the named Debian packages that are missing, and says which.
need_packages() {
    if ! command -v dpkg-query >/dev/null; then
        say "not a Debian system; assuming that the equivalents of these are installed: $*"
        return
    fi

    local package missing=()
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
            missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0

    say "installing ${missing[*]}"
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq -o DPkg::Lock::Timeout=300 --no-install-recommends "${missing[@]}" >&2
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Makes sure that a virtual environment holds a list of packages. Both are paths from $root.
need_environment() {
    local venv=$root/$1 wanted=$root/$2
    cmp -s "$wanted" "$venv/installed.txt" && return

    need_packages ca-certificates python3 python3-venv
    say "installing the Python packages of $2 into $1"
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --requirement "$wanted"
    cp "$wanted" "$venv/installed.txt"
}

# Puts the Python of the tests and the linters first on PATH.
need_python() {
    need_environment .venv requirements-dev.txt
    PATH=$root/.venv/bin:$PATH
}

# Debian lacks grpcurl, and conda-forge has it. Without it, its test says skipped.
need_grpcurl() {
    local prefix=$root/.venv-grpcurl
    PATH=$PATH:$prefix/bin
    if ! command -v grpcurl >/dev/null && command -v micromamba >/dev/null; then
        say "installing grpcurl into .venv-grpcurl"
        micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge grpcurl >&2 ||
            say "going on without grpcurl"
    fi
}

# Prints the build folder for a sanitizer: "address", "thread", or "" for none.
build_folder() {
    echo "$root/build${1:+/$1}"
}
