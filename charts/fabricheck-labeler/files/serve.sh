#!/bin/sh
# serve.sh TIMEOUT: runs the discovery tools for forward.sh. A request is the tool, the port, and the arguments.
timeout_s=$1
trap 'exit 0' TERM
ulimit -l unlimited 2>/dev/null || echo "memlock stays at $(ulimit -l) kB: this container may not raise it"
for folder in /usr/sbin /opt/mellanox/sharp/bin /opt/hpcx*/sharp/bin; do PATH=$PATH:$folder; done

run() {
    read -r tool && read -r port || return 2
    set --
    while IFS= read -r argument; do set -- "$@" "$argument"; done
    case $tool in sharp_cmd | ibnetdiscover) ;; *) return 2 ;; esac
    command -v "$tool" >/dev/null || { echo "error: the chart's image has no $tool" >&2; return 127; }
    SHARP_SMX_UCX_INTERFACE=$port timeout -s KILL "$timeout_s" "$tool" "$@" </dev/null &
    wait $!
}

while :; do
    for request in /exchange/call.*/request; do
        call=${request%/*}
        [ -f "$request" ] && mv "$request" "$call/taken" || continue
        run <"$call/taken" >"$call/out" 2>"$call/err"
        echo $? >"$call/ended"
        mv "$call/ended" "$call/status"
    done
    sleep 1 &
    wait $!
done
