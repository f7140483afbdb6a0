"""globus-login, globus-status and globus-logout."""

from swifsite.client import Client, UsageError
from swifsite.client.arguments import Command, Flag
from swifsite.client.cli import display
from swifsite.client.cli.terminal import ask_secret
from swifsite.client.swif2.common import DISPLAY, Options, printed_as_data


def login(server: Client, options: Options) -> None:
    # A code belongs to the address that was last printed, so handing one in must not begin anew.
    if (code := options.get("code")) is None:
        address = server.begin_globus_login()
        print(f"Sign in to Globus at this address, which then shows a code:\n\n{address}\n", flush=True)
        if "no_wait" in options:
            print("Then run: swif2 globus-login -code CODE")
            return
        code = ask_secret("Code (it is not shown): ")
    if not code.strip():
        raise UsageError("no code was given; when you have it, run: swif2 globus-login -code CODE")
    display.print_line(f"Linked to Globus as {server.finish_globus_login(code)['identity']}")


def status(server: Client, options: Options) -> int:
    link = server.globus()
    if not printed_as_data(options, "globus", link):
        if not link["configured"]:
            print("This server is not set up for Globus")
        elif trouble := link["trouble"]:
            display.print_line(trouble if "globus-login" in trouble else f"Run swif2 globus-login: {trouble}")
        else:
            display.print_line(f"Linked to Globus as {link['identity']}" if link["linked"] else "Not linked to Globus")
    return int(not link["linked"] or bool(link["trouble"]))


def logout(server: Client, options: Options) -> None:
    linked = server.globus()["linked"]
    server.globus_logout()
    print("Unlinked from Globus, and revoked the tokens" if linked else "Not linked to Globus")


COMMANDS = [
    Command(
        "globus-login",
        "",
        "Link your Globus account, or give the consent or the sign-in that a collection asks for.\n"
        "It prints an address, and reads the code from the terminal or a pipe.",
        login,
        [
            Flag("no-wait", "", "only print the address"),
            Flag("code", "CODE", "the code for the address that was last printed"),
        ],
        "",
        "-no-wait",
    ),
    Command(
        "globus-status",
        "",
        "Say whether your Globus account is linked.\nIt exits 1 if you must run globus-login.",
        status,
        [DISPLAY],
        "",
    ),
    Command("globus-logout", "", "Unlink your Globus account, and revoke its tokens.", logout, [], ""),
]
