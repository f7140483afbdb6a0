"""Read and write a rule as JSON, which has one form in the API, in import files and in a site's settings."""

import math
from difflib import get_close_matches
from functools import partial

from workflows.errors import Invalid
from workflows.formats import patterns, resources, values
from workflows.formats.values import Json
from workflows.models import Rule
from workflows.models.choices import PROBLEM_CODES
from workflows.models.rule import RESOURCE_FLAGS

MAX_RULES = 100
LEAST_RAM = 10**6
MAX_BACKOFF_SECS = 30 * 86400
# Retry scripts list this code because SWIF2 has it. No attempt gets it here.
UNUSED_CODES = ["SITE_REAP_FAIL"]


def _code(value: Json) -> str:
    if (code := values.name(value).upper()) not in PROBLEM_CODES + UNUSED_CODES:
        hint = "".join(f"; did you mean {each}?" for each in get_close_matches(code, PROBLEM_CODES, 1, 0.8))
        raise Invalid(f"unknown code {values.show(code)}{hint or '; there are: ' + ', '.join(PROBLEM_CODES)}")
    return code


def _pattern(value: Json) -> str:
    return patterns.compile_pattern(values.name(value, patterns.MAX_LENGTH)).pattern


def _one_of(choices: list[str], value: Json) -> str:
    if (word := str(value).strip().lower()) not in choices:
        raise Invalid(f"must be {', '.join(choices[:-1])} or {choices[-1]}, not {values.show(value)}")
    return word


def _adjustment(key: str, value: Json) -> dict[str, Json]:
    readers: values.Readers = {"operation": partial(_one_of, ["add", "mult", "set"]), "value": lambda amount: amount}
    found = values.fields(value, readers, "operation", "value")
    is_factor = found["operation"] == "mult"
    found["value"] = _factor(found["value"]) if is_factor else values.integer(found["value"], 1, resources.LARGEST[key])
    return found


def _factor(value: Json) -> float:
    try:
        factor = float(str(value))
    except ValueError:
        factor = math.nan
    if not 0 < factor <= 10**6:
        raise Invalid(f"the factor must be a number above 0, and at most a million, not {values.show(value)}")
    return factor


READERS: values.Readers = {
    "problems": lambda codes: sorted(set(values.list_of(_code, codes))),
    "exit_code": partial(values.integer, most=255),
    "log_matches": _pattern,
    **{key: partial(_adjustment, key) for key in RESOURCE_FLAGS},
    **{f"max_{key}": partial(values.integer, least=1, most=resources.LARGEST[key]) for key in RESOURCE_FLAGS},
    "max_attempts": partial(values.integer, least=1, most=10_000),
    "backoff_secs": partial(values.integer, most=MAX_BACKOFF_SECS),
    "then": partial(_one_of, Rule.Then.values),
}


def read(rule: Json) -> dict[str, Json]:
    """Return the fields of a models.Rule."""
    found = values.fields(rule, READERS, "problems")
    adjustments = {key: found.pop(key) for key in RESOURCE_FLAGS if key in found}
    ceilings = {key: found.pop(f"max_{key}") for key in RESOURCE_FLAGS if f"max_{key}" in found}
    if ceilings and not adjustments:
        raise Invalid("a ceiling needs a change to go with it, such as -ram mult 2")
    if adjustments and found.get("then") == Rule.Then.RESUME:
        raise Invalid("a resumed job does not run again, so a change to its request would do nothing")
    ram = adjustments.get("ram_bytes", {"operation": "mult"})
    if min(ceilings.get("ram_bytes", math.inf), math.inf if ram["operation"] == "mult" else ram["value"]) < LEAST_RAM:
        raise Invalid("memory is less than 1MB; a number without a unit is bytes")
    return found | {"adjustments": adjustments, "ceilings": ceilings}


def read_all(rules: Json) -> list[dict[str, Json]]:
    found = []
    for position, rule in enumerate(values.list_of(lambda rule: rule, rules), 1):
        if position > MAX_RULES:
            raise Invalid(f"there can be at most {MAX_RULES}")
        with values.prefixed(f"rule {position}"):
            found.append(read(rule))
    return found


def write(rule: Rule) -> dict[str, Json]:
    keys = {
        "problems": rule.problems,
        "exit_code": rule.exit_code,
        "log_matches": rule.log_matches or None,
        **rule.adjustments,
        **{f"max_{key}": ceiling for key, ceiling in rule.ceilings.items()},
        "max_attempts": rule.max_attempts,
        "backoff_secs": rule.backoff_secs or None,
        "then": str(rule.then),
    }
    return {key: keys[key] for key in READERS if keys.get(key) is not None}
