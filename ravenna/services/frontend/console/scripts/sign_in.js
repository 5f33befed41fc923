// Addresses hold two things that a browser does not send: a fragment, and a password that it is not asked for.
{
  // /#owner/name stands for /owner/name.
  const name = /^#(\w[\w.-]*\/\w[\w.-]*?)(?:\.git)?\/?$/.exec(location.hash)?.[1];
  const form = document.getElementById("sign-in");
  if (name && document.body.dataset.root === "./") {
    location.replace(`./${name}`);
  } else if (form) {
    // The redirect after signing in keeps the action's fragment, such as #L12. `location` has no password.
    form.action = new URL(form.getAttribute("action") + location.hash, location.origin + location.pathname);
    const { password } = new URL(document.URL);
    if (password) {
      form.elements.token.value = decodeURIComponent(password);
      // Not from a link, with which another site could sign the user in as someone else.
      if ("wasTyped" in form.dataset) form.submit();
    }
  }
}
