# tree_digest -L|-H DIRECTORY: prints a digest that changes with any file below. -L follows links.
# It fails if the tree cannot all be listed, has over 100,000 entries, or takes over 10 s.
tree_digest() {
    local sum
    sum=$(
        set -o pipefail
        timeout 10 find "$1" "$2/" -type d -printf '%P\0' -o -printf '%P %y %s %T@ %C@ %i\0' 2>/dev/null |
            sed -z 100001Q1 | LC_ALL=C sort -z | sha256sum
    ) && echo "${sum:0:64}"
}
