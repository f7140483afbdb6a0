"""A small mover, written as another package would write one. `install` registers it by its entry point alone."""

from django.core.exceptions import ValidationError

from sites import movers
from sites.shells import call, library
from transfers.movers.detached import ScriptMover

NAME = "carrier-pigeon"
SCRIPT = """
carry() {
    local answer
    answer=$(fly "$@" 2>&1)
    case $? in
        0) reply moved "$1" "$answer" end ;;
        75) reply again "$1" "$answer" end ;;
        *) rm -f -- "$4"; reply failed "$1" "$answer" end ;;
    esac
}

# fly ID SOURCE DESTINATION PARTIAL_FILE INBOUND STAMP CHECKSUM REPLACEABLE KEPT_AS REFUSAL
fly() {
    local sum
    mkdir -p -- "${4%/*}" && rm -f -- "$4" && cp -LT -- "$2" "$4" && sum=$(md5sum <"$4") || return
    sum=${sum%% *}
    if [[ ${7:-md5:$sum} != "md5:$sum" || $6 && $6 != "$(stat -Lc "$STAMP" -- "$2")" ]] || ! cmp -s -- "$2" "$4"; then
        rm -f -- "$4"
        echo "$2 has changed"
        return 75
    fi
    [[ ! -e skip.$1 ]] || ! echo cancelled || return
    if [[ $5 ]]; then
        chmod a-w -- "$4" && rename_if_current "$4" "$3"
    else
        put_in_place "$4" "$3" "$1" "${@:8}"
    fi && stat -c "$sum %s %Y" -- "$3"
}
"""


class PigeonMover(ScriptMover):
    labels = {NAME: "carrier pigeon"}

    @classmethod
    def check_site(cls, site):
        if "LOFT" not in site.env:
            raise ValidationError({"env": "a pigeon needs a LOFT"})

    @classmethod
    def selftest_steps(cls, login, scratch):
        yield "find the loft", lambda: login.site.env["LOFT"]

    def script(self, task, moves):
        lines = [library("transfers.sources", "sources.sh"), library("transfers.movers", "deliver.sh"), SCRIPT]
        for move in moves:
            paths, inbound = (move.source, move.destination, move.partial), "yes" if task.inbound else ""
            lines.append(call("carry", move.id, *paths, inbound, move.stamp, move.checksum, *move.overwrite_rules))
        return lines


def install(directory, monkeypatch, request):
    """Write the metadata that pip would, and have the entry points read again."""
    (package := directory / "pigeon-1.0.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Name: pigeon\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text(f"[swif.movers]\n{NAME} = {__name__}:PigeonMover\n")
    monkeypatch.syspath_prepend(directory)
    movers.installed.cache_clear()
    request.addfinalizer(movers.installed.cache_clear)
