// The sign-in form, which prompts for the API key.

import { listJobs, setApiKey } from "../api.js";
import { renderFailure, setChildren, h } from "../dom.js";

export function showSignIn({ root }, onSignedIn) {
  const key = h("input", {
    type: "password",
    required: true,
    autocomplete: "current-password",
    pattern: "[ -~]+",
  });
  const errors = h("div");
  async function onsubmit(event) {
    event.preventDefault();
    setApiKey(key.value.trim());
    const renderSignInFailure = (error) =>
      renderFailure(error.status === 401 ? new Error("This API key is not valid.") : error);
    await listJobs({ limit: 1 }).then(onSignedIn, (error) => setChildren(errors, renderSignInFailure(error)));
  }
  const note = h("p.note", "This service needs a key. It is kept in this tab only.");
  const form = h("form.card.narrow.stack", { onsubmit });
  setChildren(
    root,
    setChildren(
      form,
      h("h1", "Sign in"),
      note,
      h("label.field", "API key", key),
      errors,
      h("button.primary", "Sign in"),
    ),
  );
  key.focus();
}
