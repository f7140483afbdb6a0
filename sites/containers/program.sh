#!/bin/bash
# The head of swif-container, for a job of a plain workflow. The runtime's own lines follow.
# shellcheck disable=SC2034

if (($# != 2)); then
    echo 'usage: swif-container DIRECTORY SCRIPT' >&2
    exit 255
fi
directory=$(CDPATH='' cd -- "$1" && pwd) || exit 255
workdir=$directory
[[ $2 == /* ]] && script=$2 || script=$directory/$2
# This directory is removed with the attempt's.
TMPDIR=$(mktemp -d -- "$SWIF_JOB_WORK_DIR/.tmp-XXXXXX") || exit 255
export TMPDIR
