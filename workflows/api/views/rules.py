"""A workflow's rules for resolving problems, and its e-mail notifications."""

from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_field
from rest_framework import serializers as s
from rest_framework import status
from rest_framework.decorators import action
from rest_framework.response import Response

from workflows.actions import rules, subscriptions
from workflows.api.serializers import Strict, text, validated
from workflows.api.views import ApiRequest, OneWorkflow
from workflows.api.views.job_actions import Adjust
from workflows.formats.rules import read as read_rule
from workflows.formats.rules import write as write_rule
from workflows.formats.values import Json
from workflows.models import Occasion, Rule, Subscription
from workflows.permissions import Right


class NewRule(s.Serializer):
    """Only a description: workflows.formats.rules reads it, as it does the rules of an import file."""

    problems = s.ListField(child=s.CharField(), help_text="If empty, any but USER_CANCEL.")
    exit_code = s.IntegerField(required=False)
    log_matches = s.CharField(required=False, help_text="A regular expression.")
    ram_bytes = Adjust(required=False)
    disk_bytes = Adjust(required=False)
    time_secs = Adjust(required=False)
    max_ram_bytes = s.IntegerField(required=False)
    max_disk_bytes = s.IntegerField(required=False)
    max_time_secs = s.IntegerField(required=False)
    max_attempts = s.IntegerField(required=False)
    backoff_secs = s.IntegerField(required=False)
    then = s.ChoiceField(Rule.Then.values, required=False)


class RuleSerializer(s.Serializer):
    id = s.IntegerField(allow_null=True)
    origin = s.SerializerMethodField(help_text="workflow, site or built-in.")
    flags = s.CharField(help_text="As swif2 add-rule takes it.")
    rule = s.SerializerMethodField()
    switched_off = s.BooleanField(read_only=True, help_text="Its pattern took too long, too often.")

    def get_origin(self, rule: Rule) -> str:
        return "workflow" if rule.workflow_id else "site" if rule.site_id else "built-in"

    @extend_schema_field(NewRule)
    def get_rule(self, rule: Rule) -> dict[str, Json]:
        return write_rule(rule)


class Notify(Strict):
    occasions = s.ListField(child=s.ChoiceField(Occasion.values), min_length=1, max_length=100)
    emails = s.ListField(child=text(), default=list, max_length=100, help_text="Default: yours; with off, all.")
    off = s.BooleanField(default=False, help_text="End these notifications.")


class SubscriptionSerializer(s.ModelSerializer):
    class Meta:
        model = Subscription
        fields = ["occasion", "email"]


class Rules(OneWorkflow):
    @extend_schema(
        responses=RuleSerializer(many=True), filters=False, summary="Its own rules, its site's, and the built-in one"
    )
    @action(["get"], detail=True, pagination_class=None)
    def rules(self, request: ApiRequest, pk: str) -> Response:
        return Response(RuleSerializer(rules.in_force(request.user, self.get_object()), many=True).data)

    @extend_schema(request=NewRule, responses={201: RuleSerializer}, summary="Add a rule, unless it has that one")
    @rules.mapping.post
    def add_rule(self, request: ApiRequest, pk: str) -> Response:
        rule = rules.add(request.user, self.get_object(), read_rule(request.data))
        return Response(RuleSerializer(rule).data, status.HTTP_201_CREATED)

    @extend_schema(parameters=[OpenApiParameter("rule_id", int, OpenApiParameter.PATH)], summary="Remove a rule")
    @action(["delete"], detail=True, url_path="rules/(?P<rule_id>[0-9]{1,18})")
    def remove_rule(self, request: ApiRequest, pk: str, rule_id: str) -> Response:
        rules.remove(request.user, self.get_object(), int(rule_id))
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(responses=SubscriptionSerializer(many=True), filters=False, summary="Who is notified")
    @action(["get"], detail=True, pagination_class=None)
    def subscriptions(self, request: ApiRequest, pk: str) -> Response:
        subscribed = self.get_object(Right.SEE_DETAILS).subscriptions.all()
        return Response(SubscriptionSerializer(subscribed, many=True).data)

    @extend_schema(
        request=Notify,
        responses=SubscriptionSerializer(many=True),
        filters=False,
        summary="Begin or end notifying by e-mail",
    )
    @subscriptions.mapping.post
    def notify(self, request: ApiRequest, pk: str) -> Response:
        body = validated(Notify, request.data)
        change = subscriptions.unsubscribe if body["off"] else subscriptions.subscribe
        change(request.user, self.get_object(), body["occasions"], body["emails"])
        return self.subscriptions(request, pk)
