# shellcheck shell=bash
# Shared by the scripts, which source it. It sets $root to the checkout.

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

need_build_tools() {
    # Debian 12 has llhttp only as sources inside a Node.js package; later releases have a library.
    local llhttp=libllhttp-dev
    if grep -qsE '^VERSION_CODENAME=(bookworm|jammy|noble)$' /etc/os-release; then
        llhttp=node-llhttp
    fi
    need_packages gcc g++ libc6-dev make autoconf automake libtool pkg-config check "$llhttp" \
        libutf8proc-dev libpcre2-dev libnghttp2-dev libxxhash-dev zlib1g-dev \
        ca-certificates libcurl4-openssl-dev libssl-dev libsystemd-dev \
        libjpeg-dev libspng-dev libwebp-dev libexif-dev libsndfile1-dev libsoxr-dev libkissfft-dev \
        libmpg123-dev libvorbis-dev \
        libuv1-dev libjansson-dev libprotobuf-c-dev protobuf-c-compiler libopenblas-dev
}

# Runs a noisy step, and shows its output only if it fails.
quietly() {
    "$@" >setup.log 2>&1 || {
        cat setup.log >&2
        exit 1
    }
}

# Moves to a folder, and configures it unless that is done: enter_build_folder FOLDER OPTIONS...
enter_build_folder() {
    mkdir -p "$1"
    cd "$1" || exit
    [[ -x $root/configure ]] || quietly autoreconf --install "$root"
    if [[ ! -f Makefile ]]; then
        say "configuring ${1#"$root"/}"
        quietly "$root/configure" "${@:2}"
    fi
}

# Makes sure that a virtual environment holds a list of packages. Both are paths from $root.
# Further arguments are for pip.
need_environment() {
    local venv=$root/$1 wanted=$root/$2
    cmp -s "$wanted" "$venv/installed.txt" && return

    need_packages ca-certificates python3 python3-venv
    say "installing the Python packages of $2 into $1"
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --requirement "$wanted" "${@:3}"
    cp "$wanted" "$venv/installed.txt"
}

# Lets a new virtual environment use the packages of another, so that it installs only what that lacks.
base_environment_on() {
    local venv=$root/$1 base=$root/$2
    [[ -e $venv/installed.txt ]] && return

    python3 -m venv "$venv"
    echo "$base"/lib/python*/site-packages >"$(echo "$venv"/lib/python*/site-packages)/base.pth"
}

# Puts the Python of the tests and the linters first on PATH.
need_python() {
    need_environment .venv requirements-dev.txt
    PATH=$root/.venv/bin:$PATH
}

# For what Debian lacks: from_conda_forge FOLDER PACKAGES...
# Without micromamba they stay missing, and their tests say skipped.
from_conda_forge() {
    command -v micromamba >/dev/null || return 0
    say "installing ${*:2} into $1"
    micromamba create --quiet --yes --prefix "$root/$1" --channel conda-forge "${@:2}" >&2 ||
        say "going on without them"
}

# Puts a program on PATH: need_from_conda_forge PROGRAM FOLDER PACKAGES...
need_from_conda_forge() {
    PATH=$PATH:$root/$2/bin
    command -v "$1" >/dev/null || from_conda_forge "${@:2}"
}

# Unpacked and not installed, since installing them would start their services.
need_haproxy_and_promtool() {
    local prefix=$root/.venv-servers
    PATH=$PATH:$prefix/usr/sbin:$prefix/usr/bin
    command -v haproxy >/dev/null && command -v promtool >/dev/null && return
    command -v dpkg-deb >/dev/null || return 0

    need_packages liblua5.3-0 libopentracing-c-wrapper0
    say "unpacking haproxy and prometheus into .venv-servers"
    mkdir -p "$prefix"
    as_root apt-get update -qq
    (cd "$prefix" && apt-get download -qq haproxy prometheus &&
        for package in *.deb; do dpkg-deb --extract "$package" . && rm "$package"; done) >&2 ||
        say "going on without haproxy and promtool"
}

# Prints the build folder for a sanitizer: "address", "thread", or "" for none.
build_folder() {
    echo "$root/build${1:+/$1}"
}
