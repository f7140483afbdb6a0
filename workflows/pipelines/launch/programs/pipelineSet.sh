#!/bin/sh
# Sets a variable of this process, once its job has ended.

fail() {
    printf 'pipelineSet: %s\n' "$1" >&2
    exit 1
}

[ $# -ge 1 ] || fail "usage: pipelineSet NAME VALUE"
case $1 in -h | --help)
    echo "usage: pipelineSet NAME VALUE"
    exit
    ;;
esac
# In other locales a range may take in accented letters.
LC_ALL=C
name=$1
shift
case $name in '' | *[!A-Za-z0-9_.-]*) fail "a name holds only letters, digits, _, - and ." ;; esac
[ ${#name} -le 64 ] || fail "a name has at most 64 characters"
value=$*
case $value in *[[:cntrl:]]*)
    [ "$(printf '%s.' "$value" | tr -d '\r\n')" = "$value." ] || fail "the value of $name holds a line break"
    ;;
esac

# A container may have cleared the environment. This program lies in .swif/bin of the attempt's directory.
case $0 in */*) own=${0%/*} ;; *) own=. ;; esac
printf 'Pipeline.%s: %s\n' "$name" "$value" >>"${PIPELINE_SUMMARY:-$own/../../pipeline_summary}" ||
    fail "the summary file cannot be written"
