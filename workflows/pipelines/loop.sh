# Reads scriptlets' questions and writes the server's answers. loop.py builds the calls.

# questions HUNDREDTHS BYTES [ATTEMPT DIRECTORY]...: replies with the open questions. It waits HUNDREDTHS for the first.
questions() {
    local places=("${@:3}") tries index file number found='' never
    exec {never}<> <(:)
    for ((tries = 0; tries <= 5 * $1; tries++)); do
        for ((index = 0; index < ${#places[@]} && ${#found} < 4; index += 2)); do
            file=${places[index + 1]}/.swif/question
            # The script may run on another host. NFS remembers that a name was missing until its directory is opened.
            ((tries % 25)) || { : <"${file%/*}"; } 2>/dev/null
            [[ -f $file ]] && read -rd ' ' -n 10 number <"$file" && [[ $number == +([0-9]) ]] || continue
            reply "${places[index]}" "$number" "$(tail -c +$((${#number} + 2)) -- "$file" | head -c "$2" | tr -d '\0')"
            found+=.
        done
        [[ -z $found ]] || return 0
        read -rt 0.002 -u "$never"
    done
}

# answer DIRECTORY NUMBER TEXT
answer() {
    printf %s "$3" >"$1/.swif/answer.part" && rm -f -- "$1/.swif/question" &&
        mv -fT -- "$1/.swif/answer.part" "$1/.swif/answer.$2"
}
