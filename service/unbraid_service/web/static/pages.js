// The part of a page that shows unfinished work is fetched again each second.
async function follow() {
  const shown = document.querySelector("#live[data-live]");
  if (!shown) return;
  try {
    const text = await (await fetch(location.href)).text();
    const fresh = new DOMParser().parseFromString(text, "text/html").querySelector("#live");
    if (fresh && fresh.outerHTML !== shown.outerHTML) shown.replaceWith(fresh);
  } finally {
    setTimeout(follow, 1000);
  }
}
setTimeout(follow, 1000);

function send(file, bar) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", "/v1/files?name=" + encodeURIComponent(file.name));
    request.responseType = "json";
    request.upload.onprogress = (event) => (bar.value = event.loaded / event.total);
    request.onloadend = () => {
      if (request.status === 201) resolve(request.response.id);
      else reject(request.response?.detail ?? `${file.name} could not be sent.`);
    };
    request.send(file);
  });
}

// Files go to the API one by one, and the form then carries their IDs.
async function upload(form) {
  const bar = form.querySelector("progress");
  bar.hidden = false;
  try {
    for (const input of form.querySelectorAll("input[type=file]")) {
      const ids = [];
      for (const file of input.files) ids.push(await send(file, bar));
      if (ids.length) form.elements[input.dataset.for].value = ids.join(",");
    }
    form.submit();
  } catch (message) {
    document.querySelector("#error").textContent = message;
    bar.hidden = true;
    scrollTo(0, 0);
  }
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.dataset.ask && !confirm(form.dataset.ask)) event.preventDefault();
  if ("uploads" in form.dataset) {
    event.preventDefault();
    upload(form);
  }
});
