"""The engine's API routes, to which swifsite/urls.py adds those of the plug-ins."""

from django.urls import URLPattern, URLResolver, re_path
from rest_framework.routers import BaseRouter, DefaultRouter, SimpleRouter

from workflows.api import errors
from workflows.api.views import attempts, catalog, jobs, logins, pools, sites, storages, transfers, workflows

router = SimpleRouter()
router.register("workflows", workflows.WorkflowViewSet)
router.register("jobs", jobs.JobViewSet)
router.register("attempts", attempts.AttemptViewSet)
router.register("events", attempts.EventViewSet)
router.register("images", sites.ImageViewSet, "image")
router.register("sites", sites.SiteViewSet)
router.register("pools", pools.PoolViewSet)
router.register("holds", sites.HoldViewSet, "hold")
router.register("logins", logins.LoginViewSet)
router.register("storages", storages.StorageViewSet)
router.register("globus", logins.GlobusViewSet, "globus")
router.register("transfers", transfers.TransferViewSet)
router.register("staged-files", transfers.StagedFileViewSet, "staged-file")
router.register("catalog", catalog.CatalogViewSet, "datacat")


def with_plugins(*routers: BaseRouter) -> list[URLPattern | URLResolver]:
    """Return the routes of the engine and of the given routers, under one root that lists them all."""
    root = DefaultRouter()
    root.include_format_suffixes = False
    root.registry = [entry for each in (router, *routers) for entry in each.registry]
    return [*root.urls, re_path("", errors.no_such_route, name="no-such-route")]
