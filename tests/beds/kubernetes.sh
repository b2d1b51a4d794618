#!/usr/bin/env bash
# A real Kubernetes cluster for tests, with no Docker and no image registry.
#
#   kubernetes.sh up    DIR                      start; then export KUBECONFIG=DIR/kubeconfig
#   kubernetes.sh down  DIR                      stop everything; logs stay in DIR/log
#   kubernetes.sh exec  DIR hub|nodeN COMMAND..  run a command in the bed's namespaces
#   kubernetes.sh image DIR NAME:TAG ROOTFS      load a directory as an image on every node
#   kubernetes.sh load  DIR ARCHIVE              load an image archive on every node
#
# BED_TOOLS   where install.sh put the programs
# BED_NODES   number of real kubelets (default 2; 0 = control plane only)
# BED_PYTHON  the Python that the torch image gets (default: the checkout's .venv)
#
# Needs root. Everything runs in private net, mount and PID namespaces with no link to
# the outside. The only way in is a relay to the API server on a free port of 127.0.0.1.
set -euo pipefail

HUB=10.231.0.1 # node N is 10.231.0.(10+N) and its pods are 10.232.N.0/24
WORK_IMAGE=bed.invalid/work:1
TORCH_IMAGE=bed.invalid/torch:1
PAUSE_IMAGE=bed.invalid/pause:1

die() { echo "bed: $*" >&2; exit 1; }
say() { printf 'bed: %5.1fs %s\n' "$(((${EPOCHREALTIME/[.,]/} - T0) / 1000))e-3" "$*"; }
k() { kubectl --kubeconfig "$DIR/kubeconfig" --cache-dir "$DIR/cache" "$@"; }
spawn() { local name=$1; shift; "$@" >"$DIR/log/$name.log" 2>&1 & }
node_ip() { echo "10.231.0.$((10 + $1))"; }
started_at() { awk '$3 != "Z" {print $22}' "/proc/$1/stat" 2>/dev/null; }

await() { # SECONDS WHAT COMMAND..
    local end=$((SECONDS + $1)) what=$2; shift 2
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < end)) || { echo "bed: timed out: $what (see $DIR/log)" >&2; return 1; }
        sleep 0.25
    done
}

hub_pid() { # the start time guards against a reused process id
    local pid start
    [[ -f $DIR/hub.pid ]] && read -r pid start <"$DIR/hub.pid" &&
        [[ $(started_at "$pid") == "$start" ]] && echo "$pid"
}

# ---------------------------------------------------------------- files

cert() { # NAME SUBJECT EXTENSIONS
    local p=$DIR/pki
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -subj "$2" \
        -CA "$p/ca.crt" -CAkey "$p/ca.key" -keyout "$p/$1.key" -out "$p/$1.crt" \
        -addext basicConstraints=CA:FALSE -addext "$3" 2>/dev/null
}

identity() { # FILE USER GROUP [SERVER]
    local token; token=$(openssl rand -hex 16)
    echo "$token,$2,$2,$3" >>"$DIR/pki/tokens.csv"
    cat >"$1" <<EOF
apiVersion: v1
kind: Config
current-context: bed
contexts: [{name: bed, context: {cluster: bed, user: bed}}]
clusters: [{name: bed, cluster: {server: "${4:-https://$HUB:6443}", certificate-authority: "$DIR/pki/ca.crt"}}]
users: [{name: bed, user: {token: "$token"}}]
EOF
}

write_pki() {
    local p=$DIR/pki n
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -subj /CN=bed-ca \
        -addext keyUsage=critical,keyCertSign -keyout "$p/ca.key" -out "$p/ca.crt" 2>/dev/null
    openssl ecparam -name prime256v1 -genkey -noout -out "$p/sa.key"
    cert api /CN=api "subjectAltName=IP:127.0.0.1,IP:$HUB,IP:10.233.0.1,DNS:kubernetes.default.svc"
    cert to-kubelet /O=system:masters/CN=api extendedKeyUsage=clientAuth
    cert webhook /CN=webhook subjectAltName=IP:127.0.0.1
    identity "$DIR/kubeconfig.inner" admin system:masters
    identity "$p/controller.conf" system:kube-controller-manager bed
    identity "$p/scheduler.conf" system:kube-scheduler bed
    identity "$p/proxy.conf" system:kube-proxy bed
    for ((n = 1; n <= NODES; n++)); do
        cert "node$n" "/CN=node$n" "subjectAltName=IP:$(node_ip $n),DNS:node$n"
        identity "$p/node$n.conf" "system:node:node$n" system:nodes
    done
}

pack_image() { # NAME ROOTFS OUT.tar COMMAND..
    python3 - "$@" <<'EOF'
import hashlib, io, json, os, platform, sys, tarfile
name, rootfs, out, *command = sys.argv[1:]
layer = io.BytesIO()
with tarfile.open(fileobj=layer, mode="w") as t:
    t.add(rootfs, ".")
with tarfile.open(out, "w") as t:
    def put(path, data):
        info = tarfile.TarInfo(path)
        info.size = len(data)
        t.addfile(info, io.BytesIO(data))
    def blob(kind, data):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        digest = hashlib.sha256(data).hexdigest()
        put("blobs/sha256/" + digest, data)
        return {"mediaType": "application/vnd.oci.image." + kind,
                "digest": "sha256:" + digest, "size": len(data)}
    fs = blob("layer.v1.tar", layer.getvalue())
    config = blob("config.v1+json", {
        "os": "linux", "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "config": {"Cmd": command, "Env": ["PATH=" + os.environ.get("IMAGE_PATH", "/bin:/usr/local/bin:/usr/bin")]},
        "rootfs": {"type": "layers", "diff_ids": [fs["digest"]]}})
    manifest = blob("manifest.v1+json", {"schemaVersion": 2, "config": config, "layers": [fs]})
    manifest["annotations"] = {"io.containerd.image.name": name}
    put("index.json", json.dumps({"schemaVersion": 2, "manifests": [manifest]}).encode())
    put("oci-layout", b'{"imageLayoutVersion": "1.0.0"}')
EOF
}

# Copying torch into an image would take minutes. Instead the runtime shows the host's Python to every
# container under /lent, and only the torch image has the links that put it where it belongs.
LEND_PYTHON='
import json, pathlib, sys
rootfs, source = sys.argv[1:]
spec = json.load(sys.stdin)
del spec["process"]["rlimits"]
folders = {pathlib.Path(folder) for folder in ("/usr", sys.prefix, sys.base_prefix, source)}
for folder in folders:
    if not folders.intersection(folder.parents):
        spec["mounts"].append({"destination": f"/lent{folder}", "source": str(folder), "type": "bind", "options": ["rbind", "ro"]})
        link = pathlib.Path(f"{rootfs}{folder}")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(f"/lent{folder}")
json.dump(spec, sys.stdout)'

write_images() (
    umask 022
    local i=$DIR/images applet
    mkdir -p "$i/pause" "$i"/work/{bin,etc,tmp,usr}
    cp "$(command -v catatonit)" "$i/pause/pause"
    cp "$(command -v busybox)" "$i/work/bin/busybox"
    for applet in $(busybox --list); do [[ $applet == busybox ]] || echo "$applet"; done |
        python3 -c 'import os,sys; [os.symlink("busybox", sys.argv[1]+"/"+a) for a in sys.stdin.read().split()]' "$i/work/bin"
    chmod 1777 "$i/work/tmp"
    echo 'root:x:0:0::/tmp:/bin/sh' >"$i/work/etc/passwd"
    # With the host's /usr as a hostPath volume, these links let its programs run.
    ln -s usr/lib "$i/work/lib"; ln -s usr/lib64 "$i/work/lib64"
    pack_image $PAUSE_IMAGE "$i/pause" "$i/pause.tar" /pause -P
    pack_image $WORK_IMAGE "$i/work" "$i/work.tar" /bin/sh
    cp -a "$i/work" "$i/torch"
    rmdir "$i/torch/usr"
    ctr oci spec | "$PYTHON" -c "$LEND_PYTHON" "$i/torch" "$CHECKOUT/src" >"$DIR/container.json"
    IMAGE_PATH=$(dirname "$PYTHON"):/usr/local/bin:/usr/bin:/bin pack_image $TORCH_IMAGE "$i/torch" "$i/torch.tar" /bin/sh
)

write_node() { # N
    local d=$DIR/node$1
    mkdir -p "$d"/{lib,log,cni,sysctl}
    openssl rand -hex 16 >"$d/machine-id"
    cat >"$d/containerd.toml" <<EOF
version = 2
[plugins."io.containerd.internal.v1.opt"]
  path = "/var/lib/containerd-opt"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$PAUSE_IMAGE"
  restrict_oom_score_adj = true
  disable_apparmor = true
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
    runtime_type = "io.containerd.runc.v2"
    base_runtime_spec = "$DIR/container.json"
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "/usr/lib/cni"
    conf_dir = "$d/cni"
EOF
    cat >"$d/cni/10-bed.conflist" <<EOF
{"cniVersion": "1.0.0", "name": "bed", "plugins": [{"type": "bridge", "bridge": "cni0",
  "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.232.$1.0/24"}]]}}]}
EOF
    cat >"$d/kubelet.yaml" <<EOF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: $(node_ip "$1")
tlsCertFile: $DIR/pki/node$1.crt
tlsPrivateKeyFile: $DIR/pki/node$1.key
authentication: {x509: {clientCAFile: "$DIR/pki/ca.crt"}}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
protectKernelDefaults: true
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
clusterDNS: [$HUB]
clusterDomain: cluster.local
volumePluginDir: /var/lib/volume-plugins
evictionHard: {memory.available: 50Mi}
imageGCHighThresholdPercent: 100
nodeStatusUpdateFrequency: 2s
syncFrequency: 5s
EOF
}

# Each node gets a cgroup BELOW the caller's own, so the caller's limits still hold.
make_cgroups() {
    local name controllers path base n
    name=bed-$(openssl rand -hex 4)
    while IFS=: read -r _ controllers path; do
        [[ $controllers && -d /sys/fs/cgroup/${controllers#name=} ]] || continue
        base=/sys/fs/cgroup/${controllers#name=}${path%/}/$name
        mkdir "$base"
        echo "$controllers $base" >>"$DIR/cgroups"
        if [[ $controllers == cpuset ]]; then
            cat "$base/../cpuset.cpus" >"$base/cpuset.cpus"
            cat "$base/../cpuset.mems" >"$base/cpuset.mems"
            echo 1 >"$base/cgroup.clone_children"
        fi
        # On a busy machine, all the nodes together would otherwise get as much time as one process.
        if [[ -f $base/cpu.shares ]]; then echo $((2048 * NODES)) >"$base/cpu.shares"; fi
        for ((n = 1; n <= NODES; n++)); do mkdir "$base/node$n"; done
    done </proc/self/cgroup
}

# ---------------------------------------------------------------- inside the namespaces

RELAY='
import asyncio, socket, sys
async def copy(reader, writer):
    try:
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    except OSError:
        pass
    finally:
        writer.close()
async def serve(reader, writer):
    try:
        up_reader, up_writer = await asyncio.open_connection(sys.argv[1], 6443)
    except OSError:
        return writer.close()
    await asyncio.gather(copy(reader, up_writer), copy(up_reader, writer))
async def main():
    server = await asyncio.start_server(serve, sock=socket.socket(fileno=9), backlog=512)
    await server.serve_forever()
asyncio.run(main())'

run_hub() { # process 1 of the bed
    local p=$DIR/pki n m
    spawn relay python3 -c "$RELAY" $HUB
    exec 9>&-
    mount -t tmpfs tmpfs /run
    echo "nameserver $HUB" >"$DIR/resolv.conf"; chmod 644 "$DIR/resolv.conf"
    if [[ -e /etc/resolv.conf ]]; then mount --bind "$DIR/resolv.conf" /etc/resolv.conf; fi
    ip link set lo up
    ip link add br0 address 02:00:00:00:00:01 type bridge
    ip addr add $HUB/24 dev br0
    ip link set br0 up

    spawn etcd etcd --data-dir /run/etcd --logger zap \
        --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
        --listen-peer-urls http://127.0.0.1:2380 --initial-advertise-peer-urls http://127.0.0.1:2380 \
        --initial-cluster default=http://127.0.0.1:2380
    spawn apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 \
        --bind-address $HUB --advertise-address $HUB --service-cluster-ip-range 10.233.0.0/24 \
        --tls-cert-file "$p/api.crt" --tls-private-key-file "$p/api.key" \
        --client-ca-file "$p/ca.crt" --token-auth-file "$p/tokens.csv" \
        --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction --allow-privileged \
        --service-account-issuer https://kubernetes.default.svc \
        --service-account-key-file "$p/sa.key" --service-account-signing-key-file "$p/sa.key" \
        --kubelet-client-certificate "$p/to-kubelet.crt" --kubelet-client-key "$p/to-kubelet.key" \
        --kubelet-certificate-authority "$p/ca.crt" --kubelet-preferred-address-types InternalIP
    export KUBECONFIG=$DIR/kubeconfig.inner
    await 90 "API server" kubectl get --raw /readyz
    # With evictions on, a node that has just become ready may get a late not-ready taint, for five seconds.
    spawn controller kube-controller-manager --kubeconfig "$p/controller.conf" \
        --leader-elect=false --secure-port 0 --use-service-account-credentials \
        --root-ca-file "$p/ca.crt" --service-account-private-key-file "$p/sa.key" \
        --flex-volume-plugin-dir /run/flex --kube-api-qps 500 --kube-api-burst 1000 \
        --node-monitor-grace-period 24h --node-eviction-rate 0
    spawn scheduler kube-scheduler --kubeconfig "$p/scheduler.conf" --leader-elect=false --secure-port 0

    if ((NODES)); then # no "forward" plugin: names outside the cluster do not resolve
        cat >"$DIR/Corefile" <<EOF
.:53 {
    bind $HUB
    errors
    kubernetes cluster.local in-addr.arpa {
        kubeconfig $DIR/kubeconfig.inner bed
        ttl 1
    }
}
EOF
        spawn coredns coredns -conf "$DIR/Corefile"
    fi
    for ((n = 1; n <= NODES; n++)); do
        ip netns add "node$n"
        ip link add "to-node$n" type veth peer name eth0 netns "node$n"
        ip link set "to-node$n" master br0 up
        ip route add "10.232.$n.0/24" via "$(node_ip $n)"
        ip -n "node$n" link set lo up
        ip -n "node$n" addr add "$(node_ip $n)/24" dev eth0
        ip -n "node$n" link set eth0 up
        ip -n "node$n" route add default via $HUB # a dead end: the hub has no default route
        for ((m = 1; m <= NODES; m++)); do
            ((m == n)) || ip -n "node$n" route add "10.232.$m.0/24" via "$(node_ip $m)"
        done
        (
            while read -r _ base; do echo $BASHPID >"$base/node$n/cgroup.procs"; done <"$DIR/cgroups"
            exec nsenter --net="/run/netns/node$n" \
                unshare --mount --uts --ipc --cgroup --pid --fork --mount-proc bash "$SELF" _node "$DIR" $n
        ) >"$DIR/log/node$n.log" 2>&1 &
        echo $! >"$DIR/node$n/pid"
    done
    exec catatonit -P
}

run_node() { # N; process 1 of the node
    local d=$DIR/node$1 name=node$1 controllers setting file
    hostname "$name"
    mount -t tmpfs tmpfs /run
    mount --bind "$d/lib" /var/lib
    mount --bind "$d/log" /var/log
    if [[ -e /etc/machine-id ]]; then mount --bind "$d/machine-id" /etc/machine-id; fi
    umount -R /sys # the new one shows this node's interfaces and only its own cgroups
    mount -t sysfs sysfs /sys
    mount -t tmpfs tmpfs /sys/fs/cgroup
    while read -r controllers _; do
        mkdir "/sys/fs/cgroup/${controllers#name=}" # name=systemd too, or OOM kills go unreported
        mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
    done <"$DIR/cgroups"
    # The kubelet wants these machine-wide settings. Show it private files, so the real ones stay.
    for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        file=$d/sysctl/$(basename "${setting%=*}")
        echo "${setting#*=}" >"$file"
        mount --bind "$file" "/proc/sys/${setting%=*}"
    done
    mount --make-rshared / # new peer groups: unshare has already cut the link to the host's
    echo 1 >/proc/sys/net/ipv4/ip_forward

    spawn "$name-containerd" containerd --config "$d/containerd.toml"
    await 30 containerd test -S /run/containerd/containerd.sock
    for file in "$DIR"/images/*.tar; do ctr -n k8s.io images import "$file"; done
    spawn "$name-kubelet" kubelet --config "$d/kubelet.yaml" --kubeconfig "$DIR/pki/$name.conf" \
        --node-ip "$(node_ip "$1")" --node-labels bed/real=true
    spawn "$name-proxy" kube-proxy --kubeconfig "$DIR/pki/proxy.conf" --proxy-mode iptables \
        --cluster-cidr 10.232.0.0/16 --conntrack-max-per-core 0 --oom-score-adj 0 \
        --healthz-bind-address 127.0.0.1:10256
    exec catatonit -P
}

# ---------------------------------------------------------------- commands

cmd_exec() { # hub|nodeN COMMAND..
    local pid ns where=${1:?hub or nodeN} inner=(); shift
    pid=$(hub_pid) || die "no bed is running in $DIR"
    if [[ $where != hub ]]; then
        [[ -f $DIR/$where/pid ]] || die "no such node: $where"
        ns=/proc/$(<"$DIR/$where/pid")/ns
        inner=(nsenter --net="$ns/net" --mount="$ns/mnt" --uts="$ns/uts" --pid="$ns/pid_for_children")
    fi
    ns=/proc/$pid/ns
    KUBECONFIG=$DIR/kubeconfig.inner \
        nsenter --net="$ns/net" --mount="$ns/mnt" --pid="$ns/pid_for_children" "${inner[@]}" "$@"
}

cmd_image() { # NAME:TAG ROOTFS
    local out=$DIR/images/extra.$$
    pack_image "${1:?image name}" "${2:?root directory}" "$out" /bin/sh
    cmd_load "$out"
    rm "$out"
}

cmd_load() { # ARCHIVE
    local n
    for ((n = 1; n <= NODES; n++)); do cmd_exec "node$n" ctr -n k8s.io images import "${1:?archive}"; done
}

remove_cgroups() {
    local base
    while read -r _ base; do
        [[ ! -d $base ]] || find "$base" -depth -type d -exec rmdir {} + || return 1
    done <"$DIR/cgroups"
}

cmd_down() {
    local pid init
    if pid=$(hub_pid); then # end the bed's process 1, and the kernel ends the rest
        init=$(ps -o pid= --ppid "$pid") || init=$pid
        kill -KILL $((init))
        await 30 "end of the bed" hub_gone
    fi
    if [[ -f $DIR/cgroups ]]; then await 30 "removal of cgroups" remove_cgroups; fi
    rm -f "$DIR"/{hub.pid,cgroups,port}
    say down
}
hub_gone() { ! hub_pid; }

nodes_ready() {
    [[ $(k get nodes -l bed/real -o \
        'jsonpath={range .items[*]}{.status.conditions[?(@.type=="Ready")].status}{.spec.taints}{"\n"}{end}' |
        grep -cx True) == "$NODES" ]]
}

# The controller may still act on what it saw of a node before it was ready.
nodes_stay_ready() { nodes_ready && sleep 1 && nodes_ready; }

cmd_up() {
    local tool n need=(etcd kube-apiserver kube-controller-manager kube-scheduler kubectl openssl ip ps catatonit python3)
    ((EUID == 0)) || die "needs root"
    [[ $NODES =~ ^[0-9]$ ]] || die "BED_NODES must be 0 to 9"
    [[ $DIR =~ ^[A-Za-z0-9/._-]+$ ]] || die "use a plain path for the state directory"
    case $DIR/ in /run/* | /var/lib/* | /var/log/*) die "the nodes mount over $DIR" ;; esac
    if ((NODES)); then
        need+=(kubelet kube-proxy coredns containerd ctr runc busybox iptables /usr/lib/cni/bridge)
        [[ -d /sys/fs/cgroup/memory ]] || die "real nodes need cgroup v1; BED_NODES=0 does not"
    fi
    for tool in "${need[@]}"; do command -v "$tool" >/dev/null || die "missing: $tool (run install.sh)"; done
    [[ -z $(ls -A "$DIR" 2>/dev/null) ]] || die "$DIR is not empty"
    mkdir -p "$DIR"/{log,pki}
    chmod 700 "$DIR"
    echo "$NODES" >"$DIR/nodes"
    echo "$PATH" >"$DIR/path"
    trap cmd_down EXIT
    write_pki
    if ((NODES)); then
        write_images
        make_cgroups
        for ((n = 1; n <= NODES; n++)); do write_node $n; done
    fi
    # The relay's socket is opened out here and handed to the hub as descriptor 9.
    python3 - "$DIR" "$SELF" <<'EOF'
import os, socket, subprocess, sys
state, script = sys.argv[1:]
listener = socket.create_server(("127.0.0.1", 0))
os.dup2(listener.fileno(), 9)
with open(state + "/log/hub.log", "w") as log:
    hub = subprocess.Popen(
        ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc",
         "bash", script, "_hub", state],
        env={"PATH": os.environ["PATH"], "HOME": state}, pass_fds=[9], start_new_session=True,
        stdin=subprocess.DEVNULL, stdout=log, stderr=log)
with open(f"/proc/{hub.pid}/stat") as stat, open(state + "/hub.pid", "w") as out:
    print(hub.pid, stat.read().split()[21], file=out)
with open(state + "/port", "w") as out:
    print(listener.getsockname()[1], file=out)
EOF
    sed "s|$HUB:6443|127.0.0.1:$(<"$DIR/port")|" "$DIR/kubeconfig.inner" >"$DIR/kubeconfig"
    await 90 "API server" k get --raw /readyz
    say "API server ready"
    await 90 "controllers" k get serviceaccount/default configmap/kube-root-ca.crt
    say "controllers running"
    if ((NODES)); then
        await 90 "nodes" nodes_stay_ready
        await 30 "DNS" cmd_exec hub busybox nslookup -type=a kubernetes.default.svc.cluster.local $HUB
        say "$NODES nodes ready"
    fi
    trap - EXIT
    echo "export KUBECONFIG=$DIR/kubeconfig"
}

(($# >= 2)) || die "usage: kubernetes.sh up|down|exec|image|load DIR .."
export LC_ALL=C
T0=${EPOCHREALTIME/[.,]/} SELF=$(realpath "$0") ACTION=$1 DIR=$(realpath -m "$2")
shift 2
if [[ $ACTION != up && -f $DIR/nodes ]]; then
    NODES=$(<"$DIR/nodes") PATH=$(<"$DIR/path")
else
    NODES=${BED_NODES:-2} PATH=${BED_TOOLS:-/var/tmp/fabricheck-beds}/kubernetes/bin:$PATH:/usr/sbin:/sbin
    CHECKOUT=$(realpath "$(dirname "$SELF")/../..")
    PYTHON=${BED_PYTHON:-$CHECKOUT/.venv/bin/python}
fi
case $ACTION in
    up | down | exec | image | load) "cmd_$ACTION" "$@" ;;
    _hub | _node) "run$ACTION" "$@" ;;
    *) die "unknown command: $ACTION" ;;
esac
