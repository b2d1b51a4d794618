#!/bin/sh
# Stands in for sharp_cmd and ibnetdiscover in the controller: serve.sh runs the real one in the other
# container, which has the tools and the devices. The two share /exchange.
set -e
call=$(mktemp -d /exchange/call.XXXXXX)
printf '%s\n' "${0##*/}" "${SHARP_SMX_UCX_INTERFACE:-}" "$@" >"$call/draft"
mv "$call/draft" "$call/request"
until [ -f "$call/status" ]; do sleep 0.2; done
cat "$call/out"
cat "$call/err" >&2
status=$(cat "$call/status")
rm -r "$call"
exit "$status"
