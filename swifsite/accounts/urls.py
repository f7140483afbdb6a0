from django.urls import path

from swifsite.accounts import api
from swifsite.accounts.views import profile, sign_in

urlpatterns = [
    path("sign-in/", sign_in.SignIn.as_view(), name="login"),
    path("sign-in/cas/", sign_in.WithCas.as_view(), name="sign-in-cas"),
    path("sign-in/certificate/", sign_in.WithCertificate.as_view(), name="sign-in-certificate"),
    path("sign-in/<str:secret>/", sign_in.follow_link, name="sign-in-link"),
    path("sign-out/", sign_in.SignOut.as_view(), name="logout"),
    path("profile/", profile.profile, name="profile"),
    path("profile/email/", profile.change_email, name="change-email"),
    path("profile/password/", profile.change_password, name="change-password"),
    path("profile/tokens/<int:token_id>/revoke/", profile.revoke_token, name="revoke-token"),
    path("profile/delegates/<int:user_id>/remove/", profile.remove_delegate, name="remove-delegate"),
    path("api/v1/me/", api.Me.as_view(), name="me"),
    path("api/v1/sign-in-links/", api.SignInLinks.as_view(), name="sign-in-links"),
    path("api/v1/tokens/", api.Tokens.as_view(), name="tokens"),
    path("api/v1/tokens/current/", api.CurrentToken.as_view(), name="current-token"),
]
