from django.contrib import admin
from django.contrib.auth.views import LoginView, LogoutView
from django.urls import include, path
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerView

from swifsite.accounts import views as accounts
from swifsite.control import pages
from swifsite.control import views as control

admin.site.site_header = admin.site.site_title = "Swif administration"

urlpatterns = [
    path("", include("workflows.web.urls")),
    path("loops/", pages.loops, name="loops"),
    path("sign-in/", LoginView.as_view(), name="login"),
    path("sign-in/<str:secret>/", accounts.follow_link, name="sign-in-link"),
    path("sign-out/", LogoutView.as_view(), name="logout"),
    path("api/v1/sign-in-links/", accounts.SignInLinks.as_view()),
    path("api/v1/", include("workflows.api.urls")),
    path("api/schema/", SpectacularAPIView.as_view(), name="schema"),
    path("api/docs/", SpectacularSwaggerView.as_view(), name="api-docs"),
    path("admin/", admin.site.urls),
    path("healthz", control.health),
    path("metrics", control.metrics),
]
