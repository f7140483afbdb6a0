"""The routes for what happens to a workflow while nobody looks: its rules, and who is notified."""

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import status
from rest_framework.decorators import action
from rest_framework.response import Response

from workflows.actions import rules, subscriptions
from workflows.api import requests, responses
from workflows.api.views import ApiRequest, OneWorkflow, checked
from workflows.formats.rules import read as read_rule
from workflows.permissions import Right


class StandingOrders(OneWorkflow):
    @extend_schema(
        responses=responses.RuleSerializer(many=True),
        filters=False,
        summary="Its own rules, its site's, and the built-in one",
    )
    @action(["get"], detail=True, pagination_class=None)
    def rules(self, request: ApiRequest, pk: str) -> Response:
        return Response(responses.RuleSerializer(rules.in_force(request.user, self.get_object()), many=True).data)

    @extend_schema(
        request=requests.NewRule,
        responses={201: responses.RuleSerializer},
        summary="Add a rule, unless it has that one",
    )
    @rules.mapping.post
    def add_rule(self, request: ApiRequest, pk: str) -> Response:
        rule = rules.add(request.user, self.get_object(), read_rule(request.data))
        return Response(responses.RuleSerializer(rule).data, status.HTTP_201_CREATED)

    @extend_schema(parameters=[OpenApiParameter("rule_id", int, OpenApiParameter.PATH)], summary="Remove a rule")
    @action(["delete"], detail=True, url_path="rules/(?P<rule_id>[0-9]{1,18})")
    def remove_rule(self, request: ApiRequest, pk: str, rule_id: str) -> Response:
        rules.remove(request.user, self.get_object(), int(rule_id))
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(responses=responses.SubscriptionSerializer(many=True), filters=False, summary="Who is notified")
    @action(["get"], detail=True, pagination_class=None)
    def subscriptions(self, request: ApiRequest, pk: str) -> Response:
        subscribed = self.get_object(Right.SEE_DETAILS).subscriptions.all()
        return Response(responses.SubscriptionSerializer(subscribed, many=True).data)

    @extend_schema(
        request=requests.Notify,
        responses=responses.SubscriptionSerializer(many=True),
        filters=False,
        summary="Begin or end notifying by e-mail",
    )
    @subscriptions.mapping.post
    def notify(self, request: ApiRequest, pk: str) -> Response:
        body = checked(requests.Notify, request.data).validated_data
        change = subscriptions.unsubscribe if body["off"] else subscriptions.subscribe
        change(request.user, self.get_object(), body["occasions"], body["emails"])
        return self.subscriptions(request, pk)
