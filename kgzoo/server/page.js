// Names only ever become textContent, and a picture is shown as an image, which runs nothing.
const byId = (id) => document.getElementById(id);
const OPEN_ANSWERS = 3;
const BASES = {
  bestsellers: "Nothing is known of this user, so these are the bestsellers.",
  attributes: "This user has no history, so these come from their attributes.",
};
let server = {};
let latestLookup = 0;

async function post(route, body) {
  const token = byId("token").value.trim();
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(route, { method: "POST", headers, body: JSON.stringify(body) });
  if (!response.ok) throw new Error((await response.json()).detail);
  return response;
}

const records = async (route, body) => (await post(route, body)).json();
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

function tell(text, isError = false) {
  Object.assign(byId("message"), { textContent: text, className: isError ? "fault" : "muted" });
}

function suggest(input, kind) {
  const fill = async () => {
    const text = input.value;
    const found = await records("names", { kind, text }).catch(() => []);
    if (text === input.value) {
      input.list.replaceChildren(...found.map(({ id, name }) => element("option", { value: id, label: name })));
    }
  };
  input.addEventListener("input", fill);
  input.addEventListener("focus", fill);
}

async function showReasons(card, pair) {
  const list = card.querySelector(".reasons");
  try {
    const paths = await records("explain", pair);
    const lines = paths.map((path) => (path.reason ? `${path.reason} (${Math.round(100 * path.share)}%)` : path.path));
    if (!lines.length) lines.push("No path within the model's reach leads here.");
    list.replaceChildren(...lines.map((textContent) => element("li", { textContent })));
    if (paths.length) {
      const src = URL.createObjectURL(await (await post("picture", pair)).blob());
      const onload = () => URL.revokeObjectURL(src);
      card.querySelector(".picture").replaceChildren(element("img", { src, onload, alt: "The same reasons as paths" }));
    }
  } catch (error) {
    list.replaceChildren(element("li", { textContent: error.message, className: "fault" }));
  }
}

function answerCard({ id, name, score, pair }, position) {
  const card = byId("answer").content.firstElementChild.cloneNode(true);
  const details = card.querySelector("details");
  card.querySelector(".name").textContent = name ?? id;
  card.querySelector(".id").textContent = name && name !== id ? id : "";
  card.querySelector(".score").textContent = score.toFixed(3);
  if (pair && server.explains) {
    details.addEventListener("toggle", () => showReasons(card, pair), { once: true });
    details.open = position < OPEN_ANSWERS;
  } else {
    details.className = "plain";
  }
  return card;
}

async function answers() {
  const [subject, relation, side] = ["subject", "relation", "side"].map((id) => byId(id).value.trim());
  if (server.task === "recommendation") {
    const rows = await records("recommend", { users: [subject] });
    const found = rows.map((row) => ({ ...row, id: row.item, pair: { user: row.user, item: row.item } }));
    return [found, BASES[rows[0]?.basis] ?? ""];
  }
  if (!relation) {
    const rows = await records("similar", { entity: subject });
    return [rows.map((row) => ({ ...row, id: row.entity })), "These entities are similar. Choose a relation to predict."];
  }
  const rows = await records("predict", { [side === "tail" ? "head" : "tail"]: subject, relation });
  const pairOf = ({ head, relation, tail }) => ({ head, relation, tail, side });
  return [rows.map((row) => ({ id: row[side], name: row[`${side}_name`], score: row.score, pair: pairOf(row) })), ""];
}

async function describeServer() {
  server = await (await fetch("health")).json();
  byId("about").textContent = `${server.run} · ${server.model}`;
}

const ready = describeServer().then(() => {
  const isLink = server.task === "link";
  byId("subject-label").textContent = isLink ? "Entity" : "User";
  byId("relation").parentElement.hidden = byId("side").parentElement.hidden = !isLink;
  byId("token").parentElement.hidden = !server.needs_token;
  suggest(byId("subject"), isLink ? "entity" : "user");
  suggest(byId("relation"), "relation");
});

byId("ask").addEventListener("submit", async (event) => {
  event.preventDefault();
  const lookup = ++latestLookup;
  byId("answers").replaceChildren();
  try {
    await ready.then(describeServer); // The run may have been switched.
    const [found, note] = await answers();
    if (lookup !== latestLookup) return;
    byId("answers").replaceChildren(...found.map(answerCard));
    tell(found.length ? note : "There is no answer.");
  } catch (error) {
    if (lookup === latestLookup) tell(error.message, true);
  }
});
