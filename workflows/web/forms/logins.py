"""The forms for logins, storage and Globus. None of them sends a secret back to the browser."""

import codecs
from typing import Any

from django import forms
from django.db.models import QuerySet
from django.views.decorators.debug import sensitive_variables

from sites.models import DEFAULT, Login, Site
from workflows.actions.sites import logins
from workflows.web.forms import Form
from workflows.web.forms.fields import SIZES, Amount, checkbox, line

NAME_HELP = "A workflow uses “default”, unless its file or its command names another."
TOO_LARGE = f"This is too large for a key or a certificate: the limit is {logins.MAX_KEY:,} bytes."
VERBATIM = {"autocomplete": "off", "autocapitalize": "off", "spellcheck": "false"}


class SecretArea(forms.Textarea):
    def format_value(self, value: object) -> None:
        return None


class Pasted(forms.CharField):
    def __init__(self, label: str, help_text: str = "") -> None:
        widget = SecretArea({"rows": 3, **VERBATIM})
        super().__init__(label=label, help_text=help_text, max_length=logins.MAX_KEY, required=False, widget=widget)


class TextFile(forms.FileField):
    def __init__(self, label: str) -> None:
        super().__init__(label=label, required=False)

    @sensitive_variables()
    def clean(self, *args: object) -> str:
        if not (file := super().clean(*args)):
            return ""
        if file.size > logins.MAX_KEY:
            raise forms.ValidationError(TOO_LARGE)
        content = file.read()
        # PowerShell's > writes UTF-16.
        wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return content.decode("utf-16" if wide else "utf-8", "replace")


def named_site(sites: QuerySet[Site]) -> forms.ModelChoiceField:
    return forms.ModelChoiceField(sites, to_field_name="name", empty_label=None)


class LoginForm(Form):
    """Adds an ssh login, or changes the given one."""

    site = named_site(Site.objects.exclude(host=""))
    name = line("Name", 100, initial=DEFAULT, help_text=NAME_HELP)
    unix_name = forms.CharField(label="Your Unix name there", max_length=100, widget=forms.TextInput(VERBATIM))
    means = forms.ChoiceField()
    key = Pasted("Private key")
    key_upload = TextFile("or its file")
    passphrase = line(
        "Passphrase",
        logins.MAX_PASSPHRASE,
        strip=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="If the key has one. It is not kept.",
    )
    certificate = Pasted("Certificate", "If the site gives you one: the file whose name ends in -cert.pub.")
    certificate_upload = TextFile("or the certificate's file")
    no_certificate = checkbox("Remove its certificate")

    def __init__(self, *args: Any, login: Login | None = None) -> None:
        choices = {"keep": "Keep its key", "generate": "Have Swif make a new pair", "give": "Use a key that I have"}
        choices["none"] = "None: I sign in with a password or a code"
        if login:
            super().__init__(*args, initial={"unix_name": login.unix_name, "means": "keep"})
            del self.fields["site"], self.fields["name"]
        else:
            super().__init__(*args, initial={"means": "generate"})
            del choices["keep"]
        self.fields["means"] = forms.ChoiceField(label="Key", widget=forms.RadioSelect, choices=choices)
        if not (login and login.certificate):
            del self.fields["no_certificate"]

    @sensitive_variables()
    def clean(self) -> None:
        given = self.cleaned_data
        for name in ("key", "certificate"):
            if given.get(name) and given.get(f"{name}_upload"):
                self.add_error(name, "Paste it or choose its file, but not both.")
        if given.get("means") == "give" and not (given.get("key") or given.get("key_upload") or self.errors):
            self.add_error("key", "Paste the private key, or choose its file.")
        if given.get("no_certificate") and (given.get("certificate") or given.get("certificate_upload")):
            self.add_error("no_certificate", "Give a new certificate or remove the old one, but not both.")

    @sensitive_variables()
    def changes(self) -> logins.Changes:
        given, means = self.cleaned_data, self.cleaned_data["means"]
        certificate = given["certificate"] or given["certificate_upload"] or None
        return logins.Changes(
            unix_name=given["unix_name"],
            generate_key=means == "generate",
            key=given["key"] or given["key_upload"] if means == "give" else "",
            no_key=means == "none",
            passphrase=given["passphrase"] if means == "give" else "",
            certificate="" if given.get("no_certificate") else None if means in ("generate", "none") else certificate,
        )

    @property
    def dropped_secrets(self) -> bool:
        return bool(self.files or any(self.data.get(name) for name in ("key", "passphrase", "certificate")))


class StorageSettings(Form):
    root = forms.CharField(label="Directory", max_length=500, help_text="$SWIF_DIR, which the compute nodes must see.")
    quota = Amount("Quota", SIZES, help_text="For staged inputs and undelivered outputs. Empty for none.")
    globus_collection = line("Globus collection", 500, help_text="Default: the site's.")
    globus_path = line("The directory as Globus sees it", 500, help_text="Default: the same.")


class NewStorage(StorageSettings):
    site = named_site(Site.objects.all())
    name = forms.CharField(max_length=100, help_text=NAME_HELP)

    field_order = ["site", "name"]


class GlobusCode(Form):
    code = forms.CharField(label="The code that Globus shows", widget=forms.PasswordInput(VERBATIM))
