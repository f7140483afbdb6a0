// The viewer's theme and time zone. This runs before the page is drawn, so that neither flickers.
{
  const page = document.documentElement;
  if (localStorage.theme) page.dataset.theme = localStorage.theme;

  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const cookie = `zone=${encodeURIComponent(zone)}`;
  const stored = () => document.cookie.split("; ").includes(cookie);
  if (!stored()) {
    document.cookie = `${cookie}; path=/; max-age=31536000; samesite=lax`;
    if (stored() && zone !== page.dataset.zone) location.reload();
  }
}
