#!/bin/sh
# Joins a made-up helpdesk export to ten tasks of $1 each. docs/outcomes.md explains it.
set -eu
cd "$(dirname "$0")"
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
store="$folder/helpdesk.duckdb"

taskcost ingest calls.json --store "$store"

taskcost outcomes import tickets.csv --store "$store" \
    --status 'solved|closed=accepted' --status 'open|pending=skip' \
    --escalated-if 'Solved by!=agent-bot' \
    --rejected-if 'Tags~closed_no_reply' \
    --rejected-if 'Reopens>0' \
    --usd-column 'Handling cost' --timezone Europe/Berlin

taskcost report --since 2026-12-14 --store "$store"
