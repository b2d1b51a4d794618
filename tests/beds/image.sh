#!/usr/bin/env bash
# Build the Containerfile with no image registry. Needs root.
#
#   image.sh base  DIR                make DIR/base.tar, a Debian with Python, in place of python:3.12-slim
#   image.sh build DIR NAME WORKDIR   build on that base, and leave the image NAME in WORKDIR/image.tar
set -euo pipefail
CHECKOUT=$(realpath "$(dirname "$0")/../..")

cmd_base() { # DIR
    local mirror
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    mkdir -p "$1"
    mmdebstrap --quiet --variant=apt --include=python3,python3-venv bookworm "$1/base.tar" "deb $mirror bookworm main"
}

builder() { # without skip_mount_home, the store stays mounted after the build
    buildah --root "$WORK/store" --runroot "$WORK/run" --storage-driver overlay --storage-opt overlay.skip_mount_home=true "$@"
}

# The base carries the wheels, so that pip needs none of this machine's settings inside the build.
download_wheels() {
    python3 - "$CHECKOUT/pyproject.toml" >"$WORK/wanted.txt" <<'PYTHON'
import sys, tomllib
with open(sys.argv[1], "rb") as file:
    project = tomllib.load(file)
print(*project["build-system"]["requires"], *project["project"]["dependencies"], sep="\n")
PYTHON
    python3 -m pip download -q -d "$WORK/wheels" -r "$WORK/wanted.txt" -c "$CHECKOUT/constraints.txt"
}

cmd_build() { # DIR NAME WORKDIR
    local base
    WORK=$(realpath "$3")
    trap 'builder rm --all >/dev/null; builder rmi --all --force >/dev/null' EXIT
    download_wheels
    base=$(builder from scratch)
    builder add -q "$base" "$1/base.tar" /
    builder copy -q "$base" "$WORK/wheels" /wheels
    builder config --env PIP_NO_INDEX=1 --env PIP_FIND_LINKS=/wheels --env PATH=/usr/sbin:/usr/bin:/sbin:/bin "$base"
    builder commit -q --rm "$base" localhost/base
    builder bud --pull-never --isolation chroot --build-arg BASE=localhost/base \
        -f "$CHECKOUT/Containerfile" -t localhost/built "$CHECKOUT"
    builder push -q localhost/built "docker-archive:$WORK/image.tar:$2"
}

case ${1:-} in
    base | build) "cmd_$1" "${@:2}" ;;
    *) echo "usage: image.sh base DIR | build DIR NAME WORKDIR" >&2; exit 1 ;;
esac
