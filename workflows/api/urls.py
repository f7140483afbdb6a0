from django.urls import re_path
from rest_framework.routers import DefaultRouter

from workflows.api import errors
from workflows.api.views import catalog, files, jobs, logins, pools, sites, workflows
from workflows.pipelines.api import views
from workflows.wdl.api import views as wdl

router = DefaultRouter()
router.include_format_suffixes = False
router.register("workflows", workflows.WorkflowViewSet)
router.register("jobs", jobs.JobViewSet)
router.register("attempts", jobs.AttemptViewSet)
router.register("events", jobs.EventViewSet)
router.register("tasks", views.TaskViewSet)
router.register("streams", views.StreamViewSet)
router.register("instances", views.InstanceViewSet)
router.register("wdl", wdl.WdlViewSet, "wdl")
router.register("uploads", wdl.UploadViewSet, "upload")
router.register("images", wdl.ImageViewSet, "image")
router.register("sites", sites.SiteViewSet)
router.register("pools", pools.PoolViewSet)
router.register("holds", sites.HoldViewSet, "hold")
router.register("logins", logins.LoginViewSet)
router.register("storages", logins.StorageViewSet)
router.register("globus", logins.GlobusViewSet, "globus")
router.register("transfers", files.TransferViewSet)
router.register("staged-files", files.StagedFileViewSet, "staged-file")
router.register("catalog", catalog.CatalogViewSet, "datacat")

urlpatterns = [*router.urls, re_path("", errors.no_such_route, name="no-such-route")]
