#!/bin/bash
# The real OpenSM and infiniband-diags on a fabric that ibsim simulates.
#   ibsim.sh up DIR                start the fabric in DIR/fabric.net, which is ibnetdiscover output
#   ibsim.sh down DIR
#   ibsim.sh run DIR COMMAND...    run a tool on the fabric; SIM_HOST picks the node that it runs on
#   ibsim.sh console DIR LINE      send ibsim a command and print its answer
#   ibsim.sh sweep DIR [OPTION...] let OpenSM route once
set -euo pipefail
ACTION=${1:?up, down, run, console or sweep}
DIR=$(realpath -m "${2:?state directory}")
shift 2
PATH=$PATH:/usr/sbin
IBSIM_SOCKNAME=ibsim$(printf %s "$DIR" | cksum | cut -d' ' -f1)
export IBSIM_SOCKNAME

die() { echo "ibsim.sh: $*" >&2; exit 1; }
alive() { [ -f "$DIR/pid" ] && grep -qaF "$DIR/fabric.net" "/proc/$(cat "$DIR/pid")/cmdline" 2>/dev/null; }

# The preloaded library writes a sysfs of its own into the working directory.
run() {
    alive || die "not up"
    (cd "$DIR/cwd" && ibsim-run "$@")
}

await() {  # TEXT, in the log from byte FROM on
    for _ in $(seq 6000); do
        grep -q "$1" < <(tail -c "+$2" "$DIR/ibsim.log") && return
        kill -0 "$(cat "$DIR/pid")" 2>/dev/null || die "ibsim exited: $(tail -n 5 "$DIR/ibsim.log")"
        sleep 0.02
    done
    die "no answer from ibsim"
}

sweep() {
    : >"$DIR/opensm.log"
    OSM_TMP_DIR=$DIR OSM_CACHE_DIR=$DIR run timeout "${SM_TIMEOUT:-600}" \
        opensm --once -F /dev/null -f "$DIR/opensm.log" "$@" >"$DIR/opensm.out" 2>&1 || die "opensm failed: $DIR/opensm.out"
    grep -q 'SUBNET UP' "$DIR/opensm.log" || die "the subnet did not come up: $DIR/opensm.log"
}

console() {
    alive || die "not up"
    local from=$(($(stat -c %s "$DIR/ibsim.log") + 1))
    printf '%s\nVerbose\n' "$1" >"$DIR/console"  # the answer to Verbose marks the end of ours
    await 'verbose level' "$from"
    tail -c "+$from" "$DIR/ibsim.log" | sed -e 's/sim> //g' -e '/verbose level/d' -e '/^$/d'
}

up() {
    alive && die "already up"
    mkdir -p "$DIR/cwd"
    rm -f "$DIR/console" "$DIR/guid2lid"
    mkfifo "$DIR/console"
    : >"$DIR/ibsim.log"
    local nodes switches ports
    read -r nodes switches ports < <(awk '/^(Switch|Ca)/ {n++; p += $2 + 1} /^Switch/ {s++} END {print n, s, p}' "$DIR/fabric.net")
    # The FIFO is opened for writing too, so that ibsim never reads its end.
    setsid stdbuf -oL ibsim -s -N $((nodes + 8)) -S $((switches + 8)) -P $((ports + 64)) -L 49152 "$DIR/fabric.net" \
        <>"$DIR/console" >>"$DIR/ibsim.log" 2>&1 &
    echo $! >"$DIR/pid"
    await 'simulator ready' 1
    sweep "$@"
}

down() {
    if alive; then
        kill "$(cat "$DIR/pid")"
        for _ in $(seq 250); do alive || break; sleep 0.02; done
    fi
    alive && die "ibsim did not stop"
    rm -rf "$DIR/pid" "$DIR/console" "$DIR/cwd"
}

case $ACTION in
    up | down | run | console | sweep) "$ACTION" "$@" ;;
    *) die "unknown action $ACTION" ;;
esac
