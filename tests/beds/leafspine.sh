#!/bin/bash
# A routed leaf-spine with ECMP, LLDP and sshd on one machine (root). It lives in private PID, mount and network
# namespaces, so it has no route out and ends with its init process.
#   leafspine.sh up|down DIR
#   leafspine.sh run DIR COMMAND...              run on the controller, which is on the management network alone
#   leafspine.sh node DIR NAME COMMAND...        run on a host or a switch
#   leafspine.sh plug DIR HOST RAIL LEAF PORT    lead a host's cable to this port
#   leafspine.sh lldpd DIR NAME                  start a node's lldpd again
# HOSTS=8 (h1..hN)  RAILS=2  PER_LEAF=4  SPINES=4
# Host N has ethR at 10.(R+1).N.2, and each rail of each PER_LEAF hosts has a leaf: leaf1 and leaf2 hold eth0 and
# eth1 of h1 to h4. Port swp(10+S) of leaf L leads to swpL of spine S, over 10.(100+L).S.0/31.
# ssh goes over mgmt0, 10.99.0.N, so a broken uplink spares it: ssh -F DIR/config h3. No node can resolve another's
# name. A host's /tmp is DIR/tmp/NAME, unless SHARED_TMP is set.
set -euo pipefail
SELF=$(realpath "$0"); ACTION=${1:?an action}; DIR=$(realpath -m "${2:?a state directory}"); shift 2
export PATH=$PATH:/usr/sbin HOSTS=${HOSTS:-8} RAILS=${RAILS:-2} PER_LEAF=${PER_LEAF:-4} SPINES=${SPINES:-4}
LEAVES=$(((HOSTS + PER_LEAF - 1) / PER_LEAF * RAILS))
LLDPD='echo $$ >/run/lldpd.pid; exec lldpd -d -O "$0/lldpd.conf"'

die() { echo "leafspine.sh: $*" >&2; exit 1; }
alive() { [ -f "$DIR/bed.pid" ] && tr '\0' ' ' 2>/dev/null <"/proc/$(cat "$DIR/bed.pid")/cmdline" | grep -qF "_init $DIR "; }
init_pid() { pgrep -P "$(cat "$DIR/bed.pid")"; }
run() { alive || die "not up"; exec nsenter -t "$(init_pid)" -p -m -n -u --wdns="$PWD" "$@"; }
node() { local name=$1; shift; run nsenter -t "$(cat "$DIR/pid/$name")" -m -n -u "$@"; }
plug() { run "$SELF" _plug "$DIR" "$@"; }
lldpd() { node "$1" setsid -f sh -c "$LLDPD" "$DIR" </dev/null >>"$DIR/init.log" 2>&1; }

cable() { # NAME PORT ADDRESS NAME PORT ADDRESS
    ip -n "$1" -batch - <<<"link add $2 mtu 9000 type veth peer name $5 mtu 9000 netns $4
        addr add $3 dev $2
        link set $2 up"
    ip -n "$4" -batch - <<<"addr add $6 dev $5
        link set $5 up"
}

_plug() {
    local network=10.$(($2 + 1)).${1#h}
    ip -n "$1" link del "eth$2" 2>/dev/null || true
    cable "$3" "$4" "$network.1/24" "$1" "eth$2" "$network.2/24"
    ip -n "$1" route add "10.$(($2 + 1)).0.0/16" via "$network.1"
    ip -n "$1" route add 10.0.0.0/8 via "$network.1" metric $(($2 + 1))
}

wire() {
    local h r l s hops
    for l in $(seq "$LEAVES"); do
        hops=
        for s in $(seq "$SPINES"); do
            cable "leaf$l" "swp$((10 + s))" "10.$((100 + l)).$s.0/31" "spine$s" "swp$l" "10.$((100 + l)).$s.1/31"
            hops+=" nexthop via 10.$((100 + l)).$s.1"
        done
        ip -n "leaf$l" route add default $hops
    done
    ip -n oob link add br0 type bridge; ip -n oob link set br0 up
    ip link add mgmt0 type veth peer name ctl netns oob; ip -n oob link set ctl master br0 up
    ip addr add 10.99.0.254/24 dev mgmt0; ip link set mgmt0 up
    for h in $(seq "$HOSTS"); do
        ip -n "h$h" -batch - <<<"link add mgmt0 type veth peer name ge$h netns oob
            addr add 10.99.0.$h/24 dev mgmt0
            link set mgmt0 up
            route add default via 10.99.0.254"
        ip -n oob link set "ge$h" master br0 up
        for r in $(seq 0 $((RAILS - 1))); do
            l=$(((h - 1) / PER_LEAF * RAILS + r + 1))
            _plug "h$h" "$r" "leaf$l" "swp$(((h - 1) % PER_LEAF + 1))"
            for s in $(seq "$SPINES"); do ip -n "spine$s" route add "10.$((r + 1)).$h.0/24" via "10.$((100 + l)).$s.0"; done
        done
    done
}

# Hash policy 1 reuses a TCP sender's random hash, which survives a veth. Policy 3 hashes the headers, as a switch
# does. The seed needs Linux 6.11.
_switch() {
    sysctl -qew net.ipv4.ip_forward=1 net.ipv4.fib_multipath_hash_policy=3 net.ipv4.fib_multipath_hash_fields=0x37 \
        net.ipv4.fib_multipath_hash_seed="$(cksum <<<"$1" | cut -d' ' -f1)" \
        net.ipv4.icmp_ratemask=0 net.ipv4.icmp_errors_use_inbound_ifaddr=1
}

_host() {
    mkdir -p "$DIR/tmp/$1" /run/sshd; chmod 1777 "$DIR/tmp/$1"
    [ -n "${SHARED_TMP:-}" ] || mount --bind "$DIR/tmp/$1" /tmp
    /usr/sbin/sshd -f /dev/null -h "$DIR/host" -E "$DIR/sshd.log" -o PidFile=none -o UsePAM=no -o StrictModes=no \
        -o AuthorizedKeysFile="$DIR/user.pub" -o PasswordAuthentication=no -o KbdInteractiveAuthentication=no \
        -o SetEnv="HOME=$DIR/home PATH=$PATH:${BED_TOOLS:-/var/tmp/fabricheck-beds}/apptainer/bin"
}

_boot() { # NAME; 'ip netns exec' has given it mounts of its own
    cd /; hostname "$1"; mount -t tmpfs -o mode=755 run /run
    sysctl -qw net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.default.rp_filter=0
    case $1 in h*) _host "$1" ;; leaf* | spine*) _switch "$1" ;; esac
    sh -c "$LLDPD" "$DIR" &
    echo $$ >"$DIR/pid/$1"
    exec sleep infinity
}

_init() {
    [ $$ = 1 ] || die "internal action"
    local name nodes="oob $(seq -f h%g "$HOSTS") $(seq -f leaf%g "$LEAVES") $(seq -f spine%g "$SPINES")"
    mount -t tmpfs -o mode=755 run /run; mount --bind "$DIR/hosts" /etc/hosts; mount --bind "$DIR/nsswitch.conf" /etc/nsswitch.conf
    hostname ctl; ip link set lo up
    for name in $nodes; do ip netns add "$name"; ip -n "$name" link set lo up; done
    wire
    for name in $nodes; do ip netns exec "$name" unshare --uts "$SELF" _boot "$DIR" "$name" & done
    while :; do sleep 3600 & wait $! || true; done
}

configure() {
    local h
    ssh-keygen -q -t ed25519 -N '' -f "$DIR/host"; ssh-keygen -q -t ed25519 -N '' -f "$DIR/user"
    echo "127.0.0.1 localhost" >"$DIR/hosts"
    printf 'passwd: files\ngroup: files\nhosts: files\n' >"$DIR/nsswitch.conf"
    printf 'configure lldp tx-interval 1\nconfigure lldp tx-hold 30\nconfigure lldp portidsubtype ifname\n' >"$DIR/lldpd.conf"
    for h in $(seq "$HOSTS"); do
        echo "10.99.0.$h $(cat "$DIR/host.pub")" >>"$DIR/known_hosts"
        printf 'Host h%s\n  HostName 10.99.0.%s\n' "$h" "$h"
    done >"$DIR/config"
    printf 'Host *\n  IdentityFile %s/user\n  IdentitiesOnly yes\n  IdentityAgent none\n  UserKnownHostsFile %s/known_hosts\n' \
        "$DIR" "$DIR" >>"$DIR/config"
}

up() {
    alive && die "already up"
    umask 022; mkdir -p "$DIR"/{pid,tmp,home}; configure
    setsid unshare --pid --fork --kill-child --mount-proc --net --uts "$SELF" _init "$DIR" </dev/null >"$DIR/init.log" 2>&1 &
    echo $! >"$DIR/bed.pid"
    local start=$SECONDS
    until [ "$(ls "$DIR/pid" | wc -l)" = $((1 + HOSTS + LEAVES + SPINES)) ]; do
        kill -0 $! 2>/dev/null || die "the bed exited: $(tail -n 5 "$DIR/init.log")"
        [ $((SECONDS - start)) -lt 60 ] || { down; die "not every node started: $(tail -n 5 "$DIR/init.log")"; }
        sleep 0.2
    done
}

down() {
    if alive; then kill -KILL "$(init_pid)"; for _ in $(seq 100); do alive || break; sleep 0.1; done; fi
    alive && die "the bed did not stop"
    rm -f "$DIR/bed.pid"
}

case $ACTION in up|down|run|node|plug|lldpd|_init|_boot|_plug) "$ACTION" "$@" ;; *) die "unknown action $ACTION" ;; esac
