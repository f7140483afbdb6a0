"""Group problems by cause: find the log line that best tells why a job failed, and mask what varies between jobs."""

import re
from dataclasses import dataclass
from enum import IntEnum

from sites.db.fields import digest

LONGEST_LINE = 400
TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0e-\x1f\x7f]")

# The masks are applied in this order.
MASKS = [
    (re.compile(pattern), mask)
    for pattern, mask in [
        (r" \(and \d+ more\)$", ""),
        (r"^/[^:]*(?=: )", "<path>"),
        (r"""(?<!\w)(['"`‘])[^'"`‘’]*/[^'"`‘’]*['"’]""", "<path>"),  # noqa: RUF001 (coreutils quotes so)
        (
            r"""(?:(?<![^\s'"(\[=])[a-z]+:)?(?<![^\s'"()\[\]<>=,;:])[^\s'"()\[\]<>=,;:/]*/[^\s'"()\[\]<>,;:]+""",
            "<path>",
        ),
        (r"(?<![\w.+-])[\w+-][\w.+-]*\.[a-z][a-z0-9]{0,5}(?:\.\d+)*(?![\w(]|\.\w)", "<path>"),
        (r"\btmp\.\w{6,}", "<path>"),
        (r"(?<=\d:\d\d)(?: [AP]M)?(?: (?:[A-Z]{1,3}[DEMS]T|UTC)\b)?", ""),
        (r"(?i)\b(?:nan|inf)\b", "<n>"),
        (r"\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)\b,? (?=\w)", ""),
        (r"\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)\b(?=[ /-]+\d)", "<n>"),
        (r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b[0-9a-f]{8,}\b", "<n>"),
        # This spares the names of exceptions, Geant4's codes, and programs such as "evio2root:".
        (r"(?<!G4Exception : )\b(?!\w*(?:Error|Exception)\b|[a-z_]+\d[a-z_]{2,}:)[^\W\d]*\d\w*", "<n>"),
        (r"[-+.]?<n>(?:[-+.,:/ ]+<n>)*", "<n>"),
        (r"""['"`]<path>['"]""", "<path>"),
        (r"<path>(?:,? <path>)+", "<path>"),
    ]
]


class Weight(IntEnum):
    """How likely a line of a log is to explain a failure."""

    CHATTER = 0
    PLAIN = 1
    # The line says what failed, but not why.
    VERDICT = 2
    # A script goes on after a failure, and cannot find the file that was to be made.
    AFTERMATH = 3
    ERROR = 4
    # What follows a crash is mostly its consequences.
    CRASH = 5


# A line that has only these words explains nothing.
_FILLER = (
    "a abort aborted aborting above all an and at bye check clean cleaning cleanup code command complete completed"
    " core details done due dumped end ended error errors execution exit exited exiting fail failed failure fatal"
    " finished for giving has in info job log logs main make n non occurred of on out path previous process program"
    " quitting rc return returned run script see sh srun status step stopped stopping task terminated terminating"
    " the to up was with zero"
)
FILLER = frozenset(_FILLER.split())
CHATTER = re.compile(
    r"^(?:\W|<n>|<path>)*(?:info|debug|warn|warning|notice|note|hint|trace)\b|\w*Warning:|^\++ |^(?:real|user|sys) <n>"
    r"|^at \S+\(|^#<n> |^Traceback|^File <path>|^terminate called|^During handling|^The above exception"
    r"|\b(?:no|0) errors\b|error (?:matrix|def)|CalledProcessError|see previous errors"
    r"|G4Exception(?:-START|-END|: Aborting)|^\*+ Fatal |^issued by",
    re.IGNORECASE,
)
CRASH = re.compile(
    r"segmentation|segfault|\*\*\* Break|bus error|illegal instruction|floating point exception|\bfatal\b|\bpanic"
    r"|what\(\):|bad_alloc|assertion\b.*fail|out of memory|no space left|quota exceeded|(?-i:\bKilled\b)"
    r"|(?-i:\b[A-Z]\w*(?:Error|Exception)(?: ?:|$))",
    re.IGNORECASE,
)
ERROR = re.compile(
    r"error|exception|cannot|can't|could ?n[o']t|unable|not found|no such|denied|refused|invalid|missing|corrupt"
    r"|unknown|undefined|timed out|truncated|mismatch|\bbad\b|\bfail(?:ed|ure)\b",
    re.IGNORECASE,
)
AFTERMATH = re.compile(r"(?:cp|mv|ls|rm|chmod|tar|gzip): .*No such file")
# ROOT's report of a crash is the same for every bug. The error just before it, or its stack, tells them apart.
ROOT_CRASH = re.compile(r"(?:^(?P<error>(?:Sys)?Error in <.{0,400})\n\s*)?^ ?\*\*\* Break \*\*\*", re.MULTILINE)
ROOT_FRAME = re.compile(r"might hint at the cause(?:.*\n){1,9}?#\d+ +(?:0x\w+ in )?([A-Za-z_][\w:~]*)")
VERDICT = re.compile(r"(?:\W|<n>|error|fatal)*[^:]{0,60}\b(?:failed|aborted|exited)\b(?P<rest>.*)", re.IGNORECASE)


@dataclass(frozen=True)
class Cause:
    id: str
    line: str


def of_problem(problem: str, line: str, exit_code: int | None = None) -> Cause:
    line = _tidy(line)
    # Numbers and paths count as alike, since a host name looks like one or the other as it is short or full.
    shape = re.sub(r"<(?:n|path)>(?:[-+.,:/ ]*<(?:n|path)>)*", "<>", mask(line))
    return Cause(digest(problem, exit_code, shape)[:8], line)


def mask(line: str) -> str:
    """Replace what differs from job to job: numbers, paths and times."""
    for pattern, replacement in MASKS:
        line = pattern.sub(replacement, line)
    return line


def as_shown(log: str) -> str:
    """Return the log in the form that telling lines have: without colour codes, and with single blanks."""
    return "\n".join(" ".join(line.split()) for line in TERMINAL_CODES.sub("", log).splitlines())


def pattern_of(line: str) -> str:
    """Return a regular expression for the longest part of a telling line that all logs of its cause share."""
    # The telling line of a ROOT crash is joined from two lines of the log.
    if crash := re.fullmatch(r"(.+) (\*\*\* Break.*)|(\*\*\* Break.*) in (\S+)", line):
        return "(?s:.*?)".join(pattern_of(part) for part in crash.groups() if part)
    masked = line
    for pattern, replacement in MASKS:
        # What a mask drops, such as the day of the week, still lies between the words in the log.
        masked = pattern.sub(replacement or "<n>", masked)
    longest = max(re.split(r"<n>|<path>", masked), key=len).strip(" ,:")
    return re.escape(longest).replace("\\ ", " ")


def telling_line(stderr: str, stdout: str, least: Weight = Weight.PLAIN) -> str:
    """Return the line that best explains a failure: the last of the greatest weight, preferring stderr."""
    best, best_weight = "", Weight(least - 1)
    for log in (stderr, stdout):
        for line in reversed(log.splitlines()):
            # Most lines of a long log can be passed over without the cost of masking them.
            if best_weight >= Weight.PLAIN and not (
                CRASH.search(line, 0, LONGEST_LINE) or ERROR.search(line, 0, LONGEST_LINE)
            ):
                continue
            if (weight := _weigh(line)) > best_weight:
                best, best_weight = _tidy(line), weight
            if best_weight == Weight.CRASH:
                return _root_crash(best, log) if best.startswith("*** Break") else best
    return best


def _root_crash(line: str, log: str) -> str:
    if crashes := list(ROOT_CRASH.finditer(log)):
        if crashes[-1]["error"]:
            return _tidy(f"{crashes[-1]['error']} {line}")
        if frame := ROOT_FRAME.search(log, crashes[-1].end()):
            return f"{line} in {frame[1]}"
    return line


def _weigh(line: str) -> Weight:
    masked = mask(tidy := _tidy(line))
    if _says_nothing(masked) or CHATTER.search(masked) or re.search(r"\b0 errors|errors?\W+0\b", tidy, re.IGNORECASE):
        return Weight.CHATTER
    if (verdict := VERDICT.fullmatch(masked)) and _says_nothing(verdict["rest"]) and "ssertion" not in masked:
        return Weight.VERDICT
    if CRASH.search(masked):
        return Weight.CRASH
    if AFTERMATH.match(masked):
        return Weight.AFTERMATH
    return Weight.ERROR if ERROR.search(masked) else Weight.PLAIN


def _says_nothing(masked: str) -> bool:
    return FILLER.issuperset(re.findall(r"[^\W\d_]+", masked.lower()))


def _tidy(line: str) -> str:
    return " ".join(TERMINAL_CODES.sub("", line[: 2 * LONGEST_LINE]).split())[:LONGEST_LINE]
