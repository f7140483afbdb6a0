#!/bin/sh
# Creates a substream of this process's stream, once its job has ended.

fail() {
    printf 'pipelineCreateStream: %s\n' "$1" >&2
    exit 1
}

usage='usage: pipelineCreateStream SUBTASK ID ["NAME=VALUE,..."]'
case $1 in -h | --help)
    echo "$usage"
    exit
    ;;
esac
[ $# -ge 2 ] || fail "$usage"
# In other locales a range may take in accented letters.
LC_ALL=C
subtask=$1 id=$2
shift 2
case $subtask in '' | *[!A-Za-z0-9_-]*) fail "a subtask's name holds only letters, digits, _ and -" ;; esac
[ ${#subtask} -le 64 ] || fail "a subtask's name has at most 64 characters"
case $id in -1) ;; '' | *[!0-9]*) fail "the id must be a whole number, or -1 for the next free one" ;; esac
[ ${#id} -le 18 ] || fail "the id has at most 18 digits"
arguments=$*
case $arguments in *[[:cntrl:]]*)
    [ "$(printf '%s.' "$arguments" | tr -d '\r\n')" = "$arguments." ] || fail "the arguments hold a line break"
    ;;
esac

# A container may have cleared the environment. This program lies in .swif/bin of the attempt's directory.
case $0 in */*) own=${0%/*} ;; *) own=. ;; esac
printf 'PipelineCreateStream.%s.%s: %s\n' "$subtask" "$id" "$arguments" \
    >>"${PIPELINE_SUMMARY:-$own/../../pipeline_summary}" || fail "the summary file cannot be written"
