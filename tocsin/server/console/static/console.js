import { chosen } from "./address.js";
import { ask, session } from "./api.js";
import { onSubmit, part, show } from "./dom.js";
import { lookUp } from "./look-up.js";
import { refresh } from "./overview.js";

function signOut(why = "") {
  session.key = null;
  part("app").hidden = true;
  part("sign-in").hidden = false;
  show("sign-in-fault", why);
  part("key").focus();
}

function enter() {
  part("sign-in").hidden = true;
  part("app").hidden = false;
  refresh();
  lookUp();
  if (chosen().user) part("look-up").scrollIntoView();
}

session.onRefused = signOut;
onSubmit("sign-in", async () => {
  const key = part("key").value.trim();
  try {
    if (/[^!-~]/.test(key)) throw new Error("this is not the console's key");
    await ask("session", {}, key);
  } catch (fault) {
    show("sign-in-fault", fault.message);
    return;
  }
  part("key").value = "";
  session.key = key;
  enter();
});
part("sign-out").addEventListener("click", () => {
  signOut();
  location.replace(location.pathname); // nothing that was shown stays in the page
});

if (session.key) enter();
else signOut();
