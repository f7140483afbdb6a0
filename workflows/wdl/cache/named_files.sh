# Lists and digests the files that calls name, for named_files.py. tree_digest is from sites/storage/trees.sh.

# starting_with PREFIX...: replies with the entries of $directories that may begin with one, unless there are too many.
starting_with() {
    local paths
    mapfile -td '' paths < <(
        # shellcheck disable=SC2154
        timeout 15 find -H "${directories[@]}" -mindepth 1 -maxdepth 1 -print0 2>/dev/null |
            grep -zFf <(printf '%s\n' "$@") | sed -z 50001Q1
        [[ ${PIPESTATUS[*]} != [01]\ [01]\ 0 ]] || printf 'end\0'
    )
    ((${#paths[@]} == 0)) || [[ ${paths[-1]} != end ]] || reply "${paths[@]}"
}

# trees DIRECTORY...: replies with the digests of as many as it has time for.
trees() {
    local directory sum
    for directory; do
        ((SECONDS < 30)) || return 0
        ! sum=$(tree_digest -L "$directory") || reply "$directory" "$sum"
    done
}
