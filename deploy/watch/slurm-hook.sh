#!/bin/sh
# Drains this node while `fabricheck watch` fails it, and returns it afterwards. In slurm.conf:
#   HealthCheckProgram=/etc/slurm/slurm-hook.sh
#   HealthCheckInterval=300
#   HealthCheckNodeState=ANY,CYCLE
#   Prolog=/etc/slurm/slurm-hook.sh    # optional: also before each job, which is requeued if the node fails
# If Slurm is in an unusual place, export PATH and SLURM_CONF in /etc/default/fabricheck.
PATH=/usr/local/bin:/usr/local/sbin:/usr/bin:/usr/sbin:/bin:/sbin${PATH:+:$PATH}  # Slurm gives none
export PATH
[ ! -r /etc/default/fabricheck ] || . /etc/default/fabricheck
: "${WATCH:=fabricheck watch}" "${MAX_DRAIN_PERCENT:=10}"
node=${SLURMD_NODENAME:?only slurmd runs this}

present_reason() { sinfo --all --noheader --Node --nodes="$node" --format=%E | head -n 1; }

# Many failures at once more likely have one cause elsewhere, and must not empty the cluster.
has_room() {
    sinfo --all --noheader --Node --format='%N %E' | sort -u | awk -v percent="$MAX_DRAIN_PERCENT" '
        $2 == "fabricheck:" { ours++ }
        END { exit !(percent > 0 && (ours == 0 || ours + 1 <= NR * percent / 100)) }'
}

# Succeeds if the node is then out of service. Somebody else's reason stays.
drain() {
    case $(present_reason) in
    "") return 1 ;;  # the controller does not answer
    none) ;;
    *) return 0 ;;
    esac
    if has_room; then
        scontrol update nodename="$node" state=drain reason="$1"
    else
        logger -t fabricheck "not drained, since that would exceed MAX_DRAIN_PERCENT: $1"
        return 1
    fi
}

# A test must be able to start on a failed node, or that node would cost all the others their test.
is_our_test() { squeue --noheader --jobs="${SLURM_JOB_ID:-}" --format=%j | grep -q '^fabricheck-'; }

if [ "${SLURM_SCRIPT_CONTEXT:-}" = prolog_slurmd ]; then
    line=$($WATCH --once --no-tools)
    case $?:$line in
    "1:fabricheck: watch: "*) if ! is_our_test && drain "$line"; then exit 1; fi ;;
    esac
    exit 0
fi

# A watcher that is broken, or cannot tell, changes nothing.
line=$($WATCH --once)
case $?:$line in
"1:fabricheck: watch: "*) drain "$line" ;;
"0:fabricheck: watch: "*"new faults count after"*) ;;  # so soon after a boot, a pass proves nothing
"0:fabricheck: watch: "*)
    case $(present_reason) in
    "fabricheck: watch: "*) scontrol update nodename="$node" state=undrain ;;
    esac
    ;;
esac
exit 0
