// This page answers a POST. A reload fetches the page that had the form, and does not send the form again.
history.replaceState(null, "", document.referrer.startsWith(`${location.origin}/`) ? document.referrer : location.href);
