// What the playground offers to send. `id`, `time` and `workspace` are added when it is sent.

const fresh = (prefix) => `${prefix}-${Math.random().toString(36).slice(2, 8)}`;
const event = (type, data) => ({ type, data });
const request = (user, data) => event("notification.requested", { user_ids: [user], ...data });
const other = (user) => (user === "grace" ? "ada" : "grace");

export const EXAMPLES = {
  "A notification": (user) => request(user, {
    category: "billing",
    routes: { email: "all" },
    preview: { title: "Your invoice is ready", body: "March: €48.00, paid by card." },
  }),
  "A mention": (user) => [
    event("channel.upserted", { channel_id: "general" }),
    event("access.granted", { scope: "channel", scope_id: "general", user_ids: [user, other(user)] }),
    event("message.created", {
      message_id: fresh("m"),
      channel_id: "general",
      author_id: other(user),
      mentions: [user],
      preview: { title: "Grace in #general", body: `@${user} could you look at the release notes?` },
    }),
  ],
  "A direct message": (user) => [
    event("channel.upserted", { channel_id: `dm-${user}`, kind: "dm", participants: [user, other(user)] }),
    event("message.created", { message_id: fresh("m"), channel_id: `dm-${user}`, author_id: other(user), preview: { title: "Grace", body: "Lunch?" } }),
  ],
  "An approval": (user) => request(user, {
    category: "deploys",
    collapse_key: fresh("deploy"),
    actions: [{ id: "approve", label: "Approve" }, { id: "reject", label: "Reject", destructive: true }],
    preview: { title: "Deploy to production?", body: "Release 2.4 has passed its tests." },
  }),
  "A reaction (send several)": (user) => request(user, {
    category: "reactions",
    collapse_key: "post-7",
    actor_id: fresh("fan"),
    preview: { title: "New reactions to your post" },
  }),
  "A to-do": (user) => event("todo.created", { todo_id: fresh("t"), user_id: user, preview: { title: "Sign the travel request" } }),
};

/** An outline of every type of event, from the OpenAPI document. */
export async function outlines() {
  const { schemas } = (await (await fetch("/v1/openapi.json")).json()).components;
  const named = ({ $ref }) => schemas[$ref.split("/").at(-1)];
  const sample = (name, schema, user) => {
    if (name.startsWith("user_id")) return name === "user_id" ? user : [user];
    if (schema.format === "date-time") return new Date().toISOString();
    return schema.enum?.[0] ?? { array: [], number: 1, integer: 1 }[schema.type] ?? "";
  };
  return Object.fromEntries(schemas.Event.oneOf.map(named).map(({ properties: { type, data } }) => {
    const { properties, required = [] } = named(data);
    return [type.const, (user) => event(type.const, Object.fromEntries(required.map((name) => [name, sample(name, properties[name], user)])))];
  }));
}
