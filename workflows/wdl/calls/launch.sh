# Runs a call on its compute node, for the wrapper. launch.py sets the variables.
# shellcheck disable=SC2154

give_up() {
    echo "swif: $1, so nothing was run" >&2
    exit 13
}

# The wrapper starts this in the site's scratch directory, if there is one.
export TMPDIR=$PWD/tmp
{ cd -- "$directory" && mkdir -p execution "$TMPDIR"; } || give_up "the call's directory cannot be made"
# With hard links, an input has its own name however a program looks at it, and a container needs no other mount.
# Other calls share them, and nothing is read-only to root, who therefore gets copies.
linked=
if [[ ! -d .swif/staged ]]; then
    :
elif ((EUID)) && cp -RLlT .swif/staged inputs 2>/dev/null; then
    linked=yes
elif ! { rm -rf inputs && cp -RLT --reflink=auto .swif/staged inputs; }; then
    give_up "its inputs cannot be put in place"
fi
for each in "${directories[@]}"; do
    [[ -d inputs/$each ]] || mkdir -p -- "inputs/$each" || give_up "its inputs cannot be put in place"
done

# The pull is separate from the task's script, which may allow any exit code.
digest=
[[ ! -f .swif/pull ]] || digest=$("$BASH" .swif/pull) || exit 13

# The wrapper signals the whole process group, and the exit code must still be recorded.
signalled=
trap 'signalled=yes' HUP INT QUIT TERM XCPU
trap : USR1 USR2
"$BASH" "$directory/$script"
status=$?
echo "$status" >"$paperwork/rc"
locale=${LC_ALL:-${LC_COLLATE:-${LANG-}}}
[[ $script == script ]] || locale=
printf '%s\n' "$status $digest" "$locale" "$(pwd -P)" >.swif/results

if [[ $signalled ]] || [[ $return_codes != '*' && " $return_codes " != *" $status "* ]]; then
    ((status)) || [[ $signalled ]] || echo "swif: error: the task does not allow the exit code 0" >&2
    exit $((status ? status : 1))
fi
if [[ $linked ]]; then
    spoilt=$(find -L .swif/staged -type f -perm -u=w -newer .swif/name -printf %P -quit 2>/dev/null)
    if [[ $spoilt ]]; then
        echo "swif: error: this call or another wrote to the shared input inputs/$spoilt; a task must copy what it changes" >&2
        exit 1
    fi
fi
if [[ $fail_on_stderr && -s /dev/stderr ]]; then
    echo "swif: error: the task wrote to stderr, and has failOnStderr" >&2
    exit 1
fi
exit 0
