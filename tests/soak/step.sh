# Every job of the soak: step.sh LABEL SECONDS FAILS OUTPUT INPUT...
# It writes what it does in the ledger beside this file, of which the server knows nothing.
set -e
here=${0%/*} label=$1 seconds=$2 fails=$3 output=$4
shift 4
note() { echo "$1 $SWIF_JOB_ATTEMPT_ID $label ${2:--}" >>"$here/ledger"; }

note start
umask 0
exec 9>>"$here/locks/$label"
flock -n 9 || note overlap
{
    echo "made $label $SWIF_JOB_ATTEMPT_ID"
    for input; do
        sum=$(md5sum <"$input")
        note read "${sum%% *}"
        echo "read ${sum%% *}"
    done
    printf '%*s\n' $((20000 + RANDOM)) ''
} >"$output.new"
sleep "$seconds"
sum=$(md5sum <"$output.new")
note made "${sum%% *}"
mv "$output.new" "$output"
# The first attempt that comes so far fails, with an output that is worth blessing.
if ((fails)) && mkdir "$here/locks/$label.failed" 2>/dev/null; then
    note failed
    exit 7
fi
