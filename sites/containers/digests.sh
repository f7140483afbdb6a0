# Finds which image a name stands for at present. IMAGE is as in pulls.sh, and pulls.py sets $digests.
# shellcheck disable=SC2154

# tell_digest NAME TOKEN RECORDS IMAGE: for the login host, which reads only small files while the server waits.
tell_digest() {
    local name=$1 located
    locate "${@:4}"
    set -- "${located[@]}"
    ((SECONDS < 30)) && is_there "$@" || return 0
    if [[ $1 == apptainer && -d $2 ]]; then
        reply "$name" "$(tree_digest -H "$2")"
    else
        reply "$name" "$(image_digest "$1" "$2" 200000000)"
    fi
}

# digest_on_node IMAGE
digest_on_node() {
    local located
    locate "$@"
    image_digest "${located[@]:0:2}"
}

# image_digest RUNTIME LOCATION [MOST_BYTES]: prints it in hexadecimal, if it can be had.
image_digest() {
    local id='"id": *"([0-9a-f]+)"'
    case $1 in
        shifter) timeout 20 shifterimg lookup "$2" </dev/null ;;
        podman-hpc) [[ ! $(<"$2/overlay-images/images.json") =~ $id ]] || echo "${BASH_REMATCH[1]}" ;;
        apptainer) [[ ! -f $2 ]] || file_digest "${@:2}" ;;
    esac 2>/dev/null
}

# file_digest FILE [MOST_BYTES]: each version of a file is read once, and its SHA-256 is noted in $digests.
file_digest() {
    local format='%s %.9Y %.9Z %i' before note sum
    before=$(stat -Lc "$format" -- "$1") || return
    note=$digests/${before// /-}
    if ! { [[ -f $note ]] && read -r sum <"$note"; }; then
        [[ ! ${2-} ]] || ((${before%% *} <= $2)) || return
        sum=$(sha256sum <"$1") && [[ $(stat -Lc "$format" -- "$1") == "$before" ]] || return
        mkdir -p -- "$digests" && echo "${sum:0:64}" >"$note"
    fi
    echo "${sum:0:64}"
}
