"""The top-level routes."""

from django.contrib import admin
from django.urls import include, path
from django.views.decorators.http import require_safe
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerView

from swifsite.control import pages
from swifsite.control import views as control
from workflows.api.urls import with_plugins
from workflows.pipelines.api.urls import router as pipelines_api
from workflows.wdl.api.urls import router as wdl_api

urlpatterns = [
    path("", include("workflows.web.urls")),
    path("", include("workflows.pipelines.web.urls")),
    path("", include("workflows.wdl.web.urls")),
    path("loops/", pages.loops, name="loops"),
    path("", include("swifsite.accounts.urls")),
    path("api/v1/", include(with_plugins(pipelines_api, wdl_api))),
    path("api/schema/", SpectacularAPIView.as_view(), name="schema"),
    path("api/docs/", require_safe(SpectacularSwaggerView.as_view()), name="api-docs"),
    path("admin/", admin.site.urls),
    path("healthz", control.health, name="healthz"),
    path("metrics", control.metrics, name="metrics"),
]
handler400 = "swifsite.middleware.request_limits.bad_request"
