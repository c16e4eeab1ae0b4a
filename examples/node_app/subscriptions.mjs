// The assistant of a coffee subscription: a loop on Chat Completions over the company's billing API.
const json = async (url, body, headers = {}) => {
  const post = { method: "POST", headers: { "content-type": "application/json", ...headers }, body: JSON.stringify(body) };
  const response = await fetch(url, body && post);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
};
const billing = (path, body) => json(`${process.env.BILLING_URL}${path}`, body);
const track = (event) => json(`${process.env.ANALYTICS_URL}/track`, { ...event, at: Date.now() });

const tools = {
  get_subscription: {
    description: "The customer's subscription and its next delivery.",
    properties: {},
    run: (customer) => billing(`/subscriptions/${customer}`),
  },
  pause_subscription: {
    description: "Pause deliveries for up to 8 weeks.",
    properties: { weeks: { type: "integer" } },
    run: (customer, { weeks }) => {
      const until = new Date();
      until.setUTCDate(until.getUTCDate() + 7 * weeks);
      return billing(`/subscriptions/${customer}/pause`, { weeks, until: until.toISOString().slice(0, 10) });
    },
  },
};
const schemas = Object.entries(tools).map(([name, { description, properties }]) => ({
  type: "function",
  function: { name, description, parameters: { type: "object", properties, required: Object.keys(properties) } },
}));

export async function reply(customer, history) {
  await track({ customer, text: history.at(-1).content });
  const messages = [{ role: "system", content: "You look after coffee subscriptions." }, ...history];
  const key = { authorization: `Bearer ${process.env.OPENAI_API_KEY}` };
  for (;;) {
    const body = { model: "gpt-4.1", messages, tools: schemas };
    const { message } = (await json(`${process.env.OPENAI_BASE_URL}/chat/completions`, body, key)).choices[0];
    if (!message.tool_calls?.length) return message.content;
    messages.push(message);
    for (const { id, function: called } of message.tool_calls) {
      const result = await tools[called.name].run(customer, JSON.parse(called.arguments)).catch((e) => ({ error: e.message }));
      messages.push({ role: "tool", tool_call_id: id, content: JSON.stringify(result) });
    }
  }
}
