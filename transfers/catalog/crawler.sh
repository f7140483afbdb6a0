# Checksums for the crawler. crawler.py builds the calls and reads the replies. STAMP is from transfers/sources/sources.sh.

# checksum ID PATH [SECONDS]: replies with the file's MD5 and size. They are empty if it could not be read, or changed.
checksum() {
    local before md5
    before=$(stat -Lc "$STAMP" -- "$2" 2>/dev/null) && [[ -f $2 ]] &&
        md5=$(timeout "${3:-0}" md5sum -- "$2" 2>/dev/null) &&
        [[ $(stat -Lc "$STAMP" -- "$2" 2>/dev/null) == "$before" ]] || md5='' before=''
    # md5sum puts a backslash first if it has escaped the name.
    md5=${md5#\\}
    reply sum "$1" "${md5%% *}" "${before%% *}" end
}

# hurried ID PATH: the same, unless this script has used up its time.
hurried() {
    ((SECONDS >= PATIENCE)) || checksum "$1" "$2" "$PATIENCE"
}
