# Runs a job's command, and then its check if the command succeeded. output_files.py sets the variables.
# shellcheck disable=SC2154

# The wrapper signals the whole process group, and must wait for the command.
signalled=
trap 'signalled=yes' HUP INT QUIT TERM XCPU
trap : USR1 USR2
"$@" || exit
[[ ! $signalled ]] || exit 0

# The check's output goes to stderr, where it can be told from the command's.
exec >&2
echo "$begins"
if [[ ! $contained ]]; then
    "$BASH" -c "$check" check
elif script=$(mktemp .swif-check-XXXXXX) && printf '%s\n' "$check" >"$script"; then
    # The container sees only this directory.
    swif-container . "$script"
else
    false
fi
status=$?
[[ ! ${script-} ]] || rm -f -- "$script"
# A check that was ended with the job has given no verdict.
[[ ! $signalled ]] || ((status == 0)) || exit "$status"
((status == 0)) || echo "$fails $status"
mkdir -p -- "$SWIF_JOB_STAGE_DIR/.swif" && echo "$status" >"$SWIF_JOB_STAGE_DIR/.swif/checked"
exit 0
