#!/bin/sh
# swif2 inside a job, for nodes and containers that have neither Swif nor a network.

fail() {
    printf 'swif2: %s\n' "$1" >&2
    exit 1
}

case $1 in
    output | outfile) ;;
    *)
        # Any other command is for the installed swif2.
        IFS=:
        for place in $PATH; do
            case $place in */.swif | */.swif/bin | */.swif/programs-*/bin) continue ;; esac
            [ ! -x "$place/swif2" ] || exec "$place/swif2" "$@"
        done
        fail "only 'swif2 output LOCAL REMOTE' works here: swif2 is not installed on this node"
        ;;
esac

case $2 in -help | --help | -h)
    echo "usage: swif2 output LOCAL REMOTE"
    exit
    ;;
esac
if [ $# != 3 ] || [ -z "$2" ]; then fail "output needs LOCAL REMOTE"; fi
place=$(pwd -P)
case $2$3$place in *[[:cntrl:]]*) fail "a path holds a line break or another control character" ;; esac
case $3 in /* | file:/* | mss:/*) ;; *) fail "'$3' is not an absolute path" ;; esac

# When run by hand, this script belongs to the attempt whose directory it lies in.
case $0 in
    */.swif/*) own=${0%/.swif/*} ;;
    .swif/*) own=. ;;
    *) own=.. ;;
esac
stage=${SWIF_JOB_STAGE_DIR:-$own}
[ -n "$SWIF_JOB_STAGE_DIR" ] || [ -f "$stage/.swif/name" ] || fail "SWIF_JOB_STAGE_DIR is not set"
# When run by hand from elsewhere, a name that does not exist here is relative to the attempt's directory.
if [ -z "$SWIF_JOB_ATTEMPT_ID" ] && [ ! -e "$2" ] && top=$(cd -P "$stage" 2>/dev/null && pwd); then
    case $place in "$top"/*) ;; *) place=$top ;; esac
fi
# The wrapper restores the list from the copy, in case the job has tidied its directory.
[ ! -d "$stage/.swif" ] || printf '%s\t%s\t%s\n' "$2" "$3" "$place" >>"$stage/.swif/outfiles"
printf '%s\t%s\t%s\n' "$2" "$3" "$place" >>"$stage/__swif_outfiles__"
