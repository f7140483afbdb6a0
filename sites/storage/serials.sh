# A login's serial number in its root. serials.py builds the calls and reads the replies.

# read_serial FILE: sets $serial.
read_serial() {
    serial=''
    [[ ! -f $1 ]] || read -rn 18 serial <"$1"
    [[ $serial =~ ^[0-9]{18}$ ]] || serial=0
    serial=$((10#$serial))
}

# tell_serial FILE
tell_serial() {
    local serial
    read_serial "$1"
    reply serial "$serial"
}

# raise_serial FILE NUMBER: writes in place, so that a full disk cannot empty the file.
raise_serial() {
    local serial
    read_serial "$1"
    ((serial >= $2)) || [[ -L $1 ]] || printf '%018d\n' "$2" 2>/dev/null 1<>"$1"
}
