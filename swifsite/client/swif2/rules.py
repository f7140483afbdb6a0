"""Rules and notifications."""

from swifsite.client import Client, NotFound, Record, UsageError, units
from swifsite.client.arguments import Command, Flag
from swifsite.client.cli import display
from swifsite.client.swif2.common import DISPLAY, USER, Options, find_workflow, is_id, printed_as_data, renamed
from swifsite.client.swif2.job_actions import RESOURCES, problem_codes

RULE_KEYS = {
    **{key: key for key in ("exit_code", "log_matches", "max_attempts", "then")},
    **{"ram_bytes": "ram", "disk_bytes": "disk", "time_secs": "time", "backoff_secs": "backoff"},
    **{"max_ram_bytes": "max_ram", "max_disk_bytes": "max_disk", "max_time_secs": "max_time"},
}
OCCASIONS = ["done", "stalled", "problem", "held", "failed"]
OTHER_WORDS = {"problems": ["problem"], "cause": ["problem"], "hold": ["held"], "stream": ["failed"], "all": OCCASIONS}


def rule_from(options: Options) -> Record:
    if not {"problems", "exit_code", "log_matches"} & options.keys():
        raise UsageError("say which problems the rule is for: -problems CODE..., or -problems alone for any")
    return {"problems": problem_codes(options) if "problems" in options else [], **renamed(options, **RULE_KEYS)}


def add_rule(server: Client, options: Options) -> None:
    fields = rule_from(options)
    rule = server.add_rule(find_workflow(server, options), **fields)
    display.print_pairs([("id", rule["id"]), ("rule", rule["flags"])], display.ADD_JOB_COLUMN)


def list_rules(server: Client, options: Options) -> None:
    rules = server.rules(find_workflow(server, options))
    if not printed_as_data(options, "rules", rules):
        off = "  (switched off: its pattern takes too long)"
        rows = [[each["id"] or "-", each["origin"], each["flags"] + off * each["switched_off"]] for each in rules]
        display.print_table([["id", "origin", "rule"], *rows])


def remove_rule(server: Client, options: Options) -> None:
    words = options["words"] + options.get("id", [])
    if bool(words) == ("all" in options) or not all(map(is_id, words)):
        raise UsageError("remove-rule needs the ids of rules, from swif2 list-rules, or -all")
    workflow = find_workflow(server, options)
    own = [rule["id"] for rule in server.rules(workflow) if rule["origin"] == "workflow"]
    if unknown := [word for word in words if int(word) not in own]:
        raise NotFound(f"workflow {workflow['name']} has no rule {unknown[0]} of its own")
    for rule_id in dict.fromkeys(map(int, words)) or own:
        server.remove_rule(workflow, rule_id)
        print(f"Removed rule {rule_id}")


def _occasions(text: str) -> list[str]:
    words = [word.strip() for word in text.lower().split(",")]
    if unknown := [word for word in words if word not in OCCASIONS and word not in OTHER_WORDS]:
        raise ValueError(f"{unknown[0]!r} is not {', '.join(OCCASIONS)} or all")
    return [occasion for word in words for occasion in OTHER_WORDS.get(word, [word])]


def notify(server: Client, options: Options) -> None:
    workflow = find_workflow(server, options)
    if {"when", "email", "off"} & options.keys():
        default = OCCASIONS if "off" in options else OCCASIONS[:2]
        occasions = [occasion for each in options.get("when", [default]) for occasion in each]
        emails = [email for each in options.get("email", []) for email in each.split(",")]
        subscriptions = server.notify(workflow, occasions, emails, off="off" in options)
    else:
        subscriptions = server.subscriptions(workflow)
    if printed_as_data(options, "subscriptions", subscriptions):
        return
    by_email: dict[str, list[str]] = {}
    for each in subscriptions:
        by_email.setdefault(each["email"], []).append(each["occasion"])
    lines = [f"{email} is notified when: {', '.join(occasions)}" for email, occasions in by_email.items()]
    print("\n".join(lines) or "Nobody is notified")


RULE = [
    Flag("problems problem", "CODE...", "the problems that it takes; with no CODE, any but USER_CANCEL"),
    Flag("exit-code", "N", "only if the command exited with this code", units.integer),
    Flag("log-matches", "REGEX", "only if this is found in the last megabyte of stderr or stdout"),
    *RESOURCES,
    Flag("max-ram", "SIZE", "the ceiling for -ram", units.size),
    Flag("max-disk", "SIZE", "the ceiling for -disk", units.size),
    Flag("max-time", "TIME", "the ceiling for -time", units.seconds),
    Flag("max-attempts", "N", "counting the first; default: 4, or as many as reach the ceiling", units.integer),
    Flag("backoff", "TIME", "wait this long before each retry", units.seconds),
    Flag(
        "then",
        "ACTION",
        "retry (the default), resume, bless or abandon; retries may come before the last two",
        str.lower,
    ),
]

COMMANDS = [
    Command(
        "add-rule",
        "WORKFLOW",
        "Resolve a kind of problem without being asked.\nThe rule takes the problems that there are now, too.",
        add_rule,
        [*RULE, USER],
        "calibration -problems SLURM_OUT_OF_MEMORY -ram mult 2 -max-ram 16GB",
        "calibration -problems SLURM_FAILED -log-matches 'Connection refused' -backoff 10min -max-attempts 5",
        "calibration -problems SLURM_FAILED -exit-code 3 -then bless",
    ),
    Command(
        "list-rules",
        "WORKFLOW",
        "List a workflow's rules, its site's, and the built-in one.",
        list_rules,
        [USER, DISPLAY],
        "calibration",
    ),
    Command(
        "remove-rule",
        "WORKFLOW [ID...]",
        "Remove rules.",
        remove_rule,
        [Flag("id rule", "ID", "one of them", repeat=True), Flag("all", "", "all of the workflow's own"), USER],
        "calibration 3",
    ),
    Command(
        "notify",
        "WORKFLOW",
        "Get an e-mail on these occasions, once each.\nWith no flag, it lists who is notified.",
        notify,
        [
            Flag(
                "when",
                "OCCASIONS",
                "done, stalled, problem (a new cause), held, failed (a stream) or all",
                _occasions,
                repeat=True,
            ),
            Flag("email", "ADDRESS", "default: your account's", repeat=True),
            Flag("off", "", "end these notifications"),
            USER,
            DISPLAY,
        ],
        "calibration -when done,stalled -email me@example.org",
        "calibration -off",
    ),
]
