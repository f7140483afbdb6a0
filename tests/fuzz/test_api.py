"""Generated requests to every operation of the OpenAPI description: no 500, no hang, and replies as described."""

import json
from collections import Counter
from dataclasses import dataclass, fields, replace
from typing import Any
from urllib.parse import parse_qsl, urlencode

import pytest
import requests
from django.db import transaction
from django.urls import resolve
from hypothesis import given
from hypothesis import strategies as st

from tests.fuzz import samples
from tests.fuzz.trials import NUMBERS, OTHER_TYPES, TEXTS, examples
from tests.test_routes import EXCUSES, ROUTES, url_of
from workflows.selection.selector import Selector

JSON = "application/json"
SELECTORS = [field.name for field in fields(Selector)]
# Fuller than those in the table of routes.
BODIES = {
    "job-list": {"jobs": [samples.JOB]},
    "workflow-import-file": samples.IMPORT_FILE,
    "workflow-add-site-job": {"site_job": samples.SITE_JOB},
    "workflow-rules": samples.RULE,
    "datacat-metadata": {"metadata": samples.METADATA},
    "task-streams": {"arguments": {"a": "b"}},
}


@dataclass(frozen=True)
class Request:
    operation: Any
    path: str
    query: dict
    body: Any
    media_type: str

    @property
    def description(self):
        return self.operation.definition.raw


class Api:
    def __init__(self, world, findings):
        # Here, because importing it takes seconds.
        import schemathesis

        self.schemathesis, self.world, self.findings = schemathesis, world, findings
        self.client = world.people["author"].server.client
        self.description = self.client.get("/api/schema/?format=json").json()
        operations = [each.ok() for each in schemathesis.openapi.from_dict(self.description).get_all_operations()]
        self.good = [self._good_request(operation) for operation in operations]
        self.statuses = Counter()

    def _good_request(self, operation):
        match = resolve(operation.path.replace("{id}", "1").replace("{rule_id}", "1"))
        rule, method = ROUTES[match.url_name], operation.method.upper()
        query = dict(parse_qsl(rule.get(f"{method} query", rule.get("query", "")).format(**self.world.ids)))
        body = rule[method][1] if isinstance(rule[method], tuple) else None
        if body is not None and match.url_name in BODIES:
            body = body | BODIES[match.url_name]
        media_type = next(iter(operation.definition.raw.get("requestBody", {}).get("content", [JSON])))
        return Request(operation, url_of(match.url_name, match.kwargs, self.world.ids), query, body, media_type)

    def send(self, request, *about):
        """Whatever it does is taken back."""
        operation, body = request.operation, request.body
        if request.media_type == JSON and not isinstance(body, bytes):
            body = b"" if body is None else json.dumps(body, default=repr)
        content = body if isinstance(body, bytes) else str(body).encode(errors="surrogatepass")
        url = f"{request.path}?{urlencode(request.query, doseq=True, errors='surrogatepass')}"
        with self.findings.trying(operation.label, *about or [request.query, request.body]), transaction.atomic():
            response = self.client.generic(operation.method.upper(), url, content, request.media_type)
            self._check(operation, url, response)
            transaction.set_rollback(True)
            self.statuses[response.status_code] += 1
            return response.status_code

    def _check(self, operation, url, response):
        from schemathesis.core.failures import FailureGroup
        from schemathesis.specs.openapi import checks

        headers, content = {name: [value] for name, value in response.items()}, response.getvalue()
        sent = requests.Request(operation.method, f"http://testserver{url}").prepare()
        wanted = [checks.status_code_conformance, checks.content_type_conformance, checks.response_schema_conformance]
        try:
            reply = self.schemathesis.Response(response.status_code, headers, content, sent, 0, verify=False)
            operation.Case(path_parameters={"id": 1, "rule_id": 1}).validate_response(reply, checks=wanted)
        except FailureGroup as group:
            raise AssertionError(" ".join(str(group.exceptions[0]).split())) from None
        assert response.status_code != 503 or b"the site is down" in content, content
        assert response.status_code < 400 or len(json.loads(content)["detail"]) < 20_000, "a very long message"

    def resolved(self, schema):
        if "$ref" in schema:
            return self.description["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
        return self.resolved(schema["allOf"][0]) if "allOf" in schema else schema

    def least(self, schema):
        schema = self.resolved(schema)
        if schema.get("type") == "object":
            known = schema.get("properties", {})
            return {key: self.least(known.get(key, {})) for key in schema.get("required", ())}
        simple = {"array": [], "integer": 1, "number": 1, "boolean": False}
        return schema["enum"][0] if "enum" in schema else simple.get(schema.get("type"), "a")

    def variants(self, value, schema, other_types=OTHER_TYPES):
        """Copies of a good value with one awkward part, each with the way to that part."""
        schema = self.resolved(schema)
        yield from (([each], each) for each in other_types)
        if isinstance(value, dict):
            known = {key: each for key, each in schema.get("properties", {}).items() if not each.get("readOnly")}
            if not known:
                other = self.least(each) if isinstance(each := schema.get("additionalProperties"), dict) else "a"
                value = value or {"a": other}
                yield from ((["key", key], value | {key: other}) for key in TEXTS)
            for key in known | value:
                inner = known.get(key, {})
                # The fields that no example has are a serializer's, which checks their types alike.
                given = (value[key], inner, other_types) if key in value else (self.least(inner), inner, [None])
                for way, part in self.variants(*given):
                    yield [key, *way], value | {key: part}
        elif isinstance(value, list):
            first, *rest = value or [self.least(schema.get("items", {}))]
            yield from (
                (way, [part, *rest]) for way, part in self.variants(first, schema.get("items", {}), other_types)
            )
            yield ["repeated"], [first] * 1500
        elif not isinstance(value, bool):
            yield from (([each], each) for each in (TEXTS if isinstance(value, str) else [*NUMBERS, "nan", "1e999"]))

    def awkward_requests(self, good):
        for parameter in good.description.get("parameters", ()):
            if parameter["in"] == "query":
                for text in [*TEXTS, ["1", "2"]]:
                    yield [parameter["name"], text], replace(good, query=good.query | {parameter["name"]: text})
        if good.media_type != JSON:
            yield from (([text], replace(good, body=text)) for text in TEXTS)
        elif content := good.description.get("requestBody", {}).get("content"):
            for way, body in self.variants(good.body, content[JSON]["schema"]):
                yield way, replace(good, body=body)

    def run_schemathesis(self, good, count):
        from schemathesis.core import NOT_SET

        modes = [good.operation.as_strategy(mode) for mode in self.schemathesis.GenerationMode]

        @examples(count)
        @given(st.one_of(modes), st.sampled_from(["all", "all", "some", "none"]))
        def run(case, real):
            """Generated names seldom name anything, so real ones mostly take their place."""
            query, body = case.query or {}, None if case.body is NOT_SET else case.body
            if real != "none":
                query = _with_real_names(query, good.query, real)
                body = _with_real_names(body, good.body, real)
            self.send(replace(good, query=query, body=body))

        run()


def _with_real_names(generated, good, how_many):
    if not (isinstance(generated, dict) and isinstance(good, dict)):
        return generated
    kept = {key: value for key, value in generated.items() if key not in ("user", "site", "cursor", "format")}
    return kept | good if how_many == "all" else good | kept


@pytest.fixture
def api(sealed_world, findings):
    return Api(sealed_world, findings)


@pytest.mark.slow
def test_a_few_requests_to_each_operation(api, findings):
    refused = {}
    for good in api.good:
        # Otherwise its variants would all be refused for the same reason.
        if (status := api.send(good)) not in (None, 200, 201, 204, 503, EXCUSES.get(resolve(good.path).url_name)):
            refused[good.operation.label] = status
    for way, request in [each for good in api.good for each in api.awkward_requests(good)][::97]:
        api.send(request, way)
    for good in api.good[::10]:
        api.run_schemathesis(good, 3)
    findings.check()
    # A log whose site is down is not found.
    assert refused == {f"GET /api/v1/attempts/{{id}}/{each}/": 404 for each in ("file", "files", "log")}


@pytest.mark.slow
def test_each_awkward_value_in_each_field(api, findings):
    for good in api.good:
        for way, request in api.awkward_requests(good):
            # Every action selects jobs as modify-jobs does.
            if "modify" in good.path or "/workflows/" not in good.path or way[0] not in SELECTORS:
                api.send(request, way)
    findings.check()


@pytest.mark.slow
def test_schemathesis(api, findings):
    for good in api.good:
        api.run_schemathesis(good, 30)
    findings.check()
    assert api.statuses[404] < api.statuses[200] + api.statuses[201]
