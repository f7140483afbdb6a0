"""The profile pages. They act only on the signed-in user, so a delegate cannot use them for another account."""

from functools import partial

from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.decorators import login_required
from django.contrib.auth.forms import SetPasswordForm
from django.core.exceptions import BadRequest
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.template.response import TemplateResponse
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_http_methods, require_POST

from sites.db import encryption
from swifsite.accounts import password_limit, sessions
from swifsite.accounts.forms import DelegateForm, EmailForm, PasswordForm, TokenForm
from swifsite.accounts.models import User
from swifsite.accounts.proxy import server_url, verified_subject
from workflows.permissions import Right, require
from workflows.web.decorators import PageRequest, posted

# The session key under which a new token is kept, encrypted, until the next page shows it.
NEW_TOKEN = "new_token"

shown_or_posted = require_http_methods(["GET", "HEAD", "POST"])


@never_cache
@login_required
@shown_or_posted
def profile(request: PageRequest) -> HttpResponse:
    user, named = request.user, request.POST.get("form")
    if request.method == "POST" and named not in ("token", "delegate"):
        raise BadRequest("no form was named")
    parent = sessions.token_behind(request)
    token_form = TokenForm(user, request.POST if named == "token" else None, parent)
    delegate_form = DelegateForm(user, request.POST if named == "delegate" else None)
    if delegate_form.is_bound:
        require(user, Right.CREATE, user)
    if delegate_form.is_valid():
        return _done(request, f"{delegate_form.save()} may now act as you.")
    if token_form.is_valid():
        request.session[NEW_TOKEN] = encryption.seal(token_form.save())
        return redirect("profile")
    context = {
        "tier": user.get_tier_display().partition(": ")[2],
        "groups": user.groups.order_by("name"),
        "accounts": user.other_accounts().order_by("username"),
        "delegates": user.delegates.order_by("username"),
        "tokens": user.tokens.select_related("parent").order_by("-created_at"),
        "parent": parent,
        "certificates": user.certificates.order_by("subject"),
        "presented": (presented := verified_subject(request)),
        "presented_is_listed": user.certificates.filter(subject=presented).exists(),
        "server_url": server_url(request),
        "secret": "" if request.method == "HEAD" else encryption.unseal(request.session.pop(NEW_TOKEN, "")),
        "token_form": token_form,
        "delegate_form": delegate_form,
    }
    return render(request, "accounts/profile.html", context)


@login_required
@shown_or_posted
def revoke_token(request: PageRequest, token_id: int) -> HttpResponse:
    token = get_object_or_404(request.user.tokens, id=token_id)
    if request.method == "POST":
        token.delete()
        return _done(request, f"Revoked the token {token.name}.")
    explanation = "Whatever uses it is refused from now on. Workflows that it made go on."
    explanation += " Browsers that its links signed in are signed out."
    if names := [each.name for each in token.descendants()]:
        explanation += f" The tokens that they made are revoked too: {', '.join(names)}."
    return _ask(request, f"Revoke the token {token.name}?", "Revoke", explanation=explanation, danger=True)


@login_required
@require_POST
def remove_delegate(request: PageRequest, user_id: int) -> HttpResponse:
    delegate = get_object_or_404(request.user.delegates, id=user_id)
    request.user.delegates.remove(delegate)
    return _done(request, f"{delegate} may no longer act as you.")


@login_required
@shown_or_posted
def change_email(request: PageRequest) -> HttpResponse:
    # Use a copy, since an invalid form still changes its instance.
    user = User.objects.get(id=request.user.id)
    form = EmailForm(posted(request), instance=user, label_suffix="")
    if form.is_valid():
        user.save(update_fields=["email"])
        return _done(request, f"Your address is now {user.email}." if user.email else "Removed your address.")
    return _ask(request, "Your e-mail address", "Save", form=form)


@sensitive_post_parameters()
@login_required
@shown_or_posted
def change_password(request: PageRequest) -> HttpResponse:
    has_one = request.user.has_usable_password()
    if not has_one and sessions.token_behind(request):
        # The password could be traded for tokens long after the link's token was revoked.
        reason = (
            "a browser that was signed in by a link cannot set a first password; sign in another way,"
            f" or ask an admin to run `swifsite changepassword {request.user}`"
        )
        return TemplateResponse(request, "refused.html", {"reason": reason}, status=403)
    kind = partial(PasswordForm, request) if has_one else partial(SetPasswordForm, request.user)
    form = kind(posted(request), label_suffix="")
    form.fields["new_password1"].help_text = "At least 8 characters, and not a common password."
    form.fields["new_password2"].help_text = ""
    try:
        is_valid = form.is_valid()
    except password_limit.TooMany as error:
        return TemplateResponse(request, "refused.html", {"reason": error}, status=429, headers=error.headers)
    if is_valid:
        form.save(commit=False).save(update_fields=["password"])
        update_session_auth_hash(request, request.user)
        return _done(request, "Saved your password.")
    explanation = "This signs your other browsers out. Your tokens go on working."
    question = "Change your password" if has_one else "Set a password"
    return _ask(request, question, "Save", form=form, explanation=explanation)


def _ask(request: PageRequest, question: str, answer: str, **more: object) -> HttpResponse:
    context = {"question": question, "answer": answer, "back": reverse("profile"), **more}
    return render(request, "question.html", context)


def _done(request: PageRequest, message: str) -> HttpResponse:
    messages.success(request, message)
    return redirect("profile")
