// The router: shows the view that the URL fragment names.

import { setApiKey } from "./api.js";
import { renderFailure, setChildren, h } from "./dom.js";
import { showForm } from "./views/form.js";
import { showJob } from "./views/job.js";
import { showList } from "./views/list.js";
import { showSignIn } from "./views/sign-in.js";

let viewController = new AbortController();

async function showCurrentView() {
  viewController.abort();
  viewController = new AbortController();
  const [path, query] = location.hash.slice(2).split("?");
  const [section, id] = path.split("/");
  const root = h("div.view");
  const page = { root, id, query: new URLSearchParams(query), signal: viewController.signal };
  setChildren(document.querySelector("main"), root);
  document.title = "Sledge";
  try {
    await (section === "new" ? showForm : id ? showJob : showList)(page);
  } catch (error) {
    if (error.status === 401) showSignIn(page, showCurrentView);
    else setChildren(root, renderFailure(error));
  }
}

setApiKey();
addEventListener("hashchange", showCurrentView);
showCurrentView();
