# The site's shared directory of images. An image is code, so one is taken from there only if nobody could have put it
# there but root, the server's owner or this user. runtimes.py sets $shared, and $publisher to the owner's Unix user.
# shellcheck disable=SC2034,SC2154

# choose_image OWN_FILE: sets $image to the file that this user is to run, or to pull into.
choose_image() {
    local theirs=$shared/${1##*/} publisher_id
    image=$1
    [[ $shared ]] || return 0
    find_publisher
    [[ -e $shared ]] || ! may_publish || (umask 022 && mkdir -p -- "$shared") 2>/dev/null
    is_guarded "$shared" >/dev/null || return 0
    if [[ -e $theirs && -s $1 && $1 -nt $theirs ]]; then
        # The user has pulled it afresh.
        :
    elif [[ -e $theirs || -L $theirs ]]; then
        [[ ! -f $theirs || ! -r $theirs || ! -s $theirs ]] || ! is_guarded "$theirs" >/dev/null || image=$theirs
    elif [[ ! -s $1 && -w $shared ]] && may_publish; then
        image=$theirs
    fi
}

find_publisher() {
    publisher_id=$(id -u -- "$publisher" 2>/dev/null) || publisher_id=0
}

may_publish() {
    ((EUID == 0 || EUID == publisher_id))
}

# is_guarded PATH [above]: fails, and says why, if someone else could change it or anything on the way to it.
is_guarded() {
    local path=${1%/} uid mode name target
    [[ $path ]] || return 0
    [[ -e $path ]] || { echo "$path is missing" && return 1; }
    is_guarded "${path%/*}" above || return
    read -r uid mode name < <(stat -c '%u %a %U' -- "$path") || return
    if ((uid != 0 && uid != publisher_id && uid != EUID)); then
        echo "$path belongs to $name" && return 1
    elif [[ -L $path ]]; then
        target=$(readlink -- "$path") || return
        [[ $target == /* ]] || target=${path%/*}/$target
        is_guarded "$target" "${2-}"
    # The sticky bit protects the names that are there, but anyone may take one that is not.
    elif ((8#$mode & 8#022)) && ! [[ ${2-} && -k $path ]]; then
        echo "others may write to $path" && return 1
    fi
}

# check_sharing: for a site's test. Replies with why the directory is not used, and with whether this user pulls into it.
check_sharing() {
    local publisher_id publishes=''
    find_publisher
    [[ ! -w $shared ]] || ! may_publish || publishes=yes
    reply "$(is_guarded "$shared")" "$publishes"
}
