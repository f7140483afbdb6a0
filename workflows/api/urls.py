from django.urls import re_path
from rest_framework.routers import DefaultRouter

from workflows.api import errors, views

router = DefaultRouter()
router.include_format_suffixes = False
router.register("workflows", views.WorkflowViewSet)
router.register("jobs", views.JobViewSet)
router.register("attempts", views.AttemptViewSet)
router.register("events", views.EventViewSet)
router.register("sites", views.SiteViewSet)

urlpatterns = [*router.urls, re_path("", errors.no_such_route)]
