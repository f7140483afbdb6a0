"""The hosts that a login may use in place of its site's. No user but the owner can make the server dial any other."""

from django.core.exceptions import ValidationError

from sites.shells.ssh.known_hosts import parse_entries
from sites.shells.ssh.shell import Hop, SshAccess


def check(own: SshAccess, usual: SshAccess) -> None:
    """`usual` is the way that the site's settings give. Raises ValidationError, by field."""
    (*jumps, last), (*usual_jumps, usual_last) = own.hops, usual.hops
    entries = parse_entries(usual.host_keys)

    def is_listed(hop: Hop) -> bool:
        return any(entry.names(hop.host, hop.port) for entry in entries)

    advice = "an administrator can allow it, by adding its key to the site's host_keys"
    if _address(last) in map(_address, usual_jumps) and _address(last) != _address(usual_last):
        raise ValidationError({"host": f"{last} is a jump host of the site, whose login host is {usual_last}"})
    if _address(last) != _address(usual_last) and not is_listed(last):
        raise ValidationError({"host": f"{last} is not the site's host, which is {usual_last}; {advice}"})
    if usual_jumps and [*map(_address, jumps)] != [*map(_address, usual_jumps)]:
        raise ValidationError(
            {"jump_hosts": f"the site is reached through {usual.jump_hosts}; only the user may differ"}
        )
    for hop in () if usual_jumps else jumps:
        if _address(hop) != _address(usual_last) and not is_listed(hop):
            raise ValidationError({"jump_hosts": f"{hop} is not one of the site's hosts; {advice}"})


def _address(hop: Hop) -> tuple[str, int]:
    return hop.host.lower(), hop.port
