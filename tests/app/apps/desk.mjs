// A hand-written loop on Messages, in Node.
import { readFileSync } from "node:fs";

const { messages, context } = JSON.parse(readFileSync(0, "utf8"));
const post = async (url, body) =>
  (await fetch(url, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) })).json();
const tools = [{ name: "pay", input_schema: { type: "object", properties: { cents: { type: "integer" } } } }];
for (;;) {
  const { content } = await post(`${process.env.ANTHROPIC_BASE_URL}/v1/messages`, { model: "claude-sonnet-4-5", messages, tools });
  const use = content.find((block) => block.type === "tool_use");
  if (!use) {
    console.log(content[0].text);
    break;
  }
  const result = await post(`${process.env.BANK}/v1/payouts/${context.order}`, use.input);
  const answer = { type: "tool_result", tool_use_id: use.id, content: JSON.stringify(result) };
  messages.push({ role: "assistant", content }, { role: "user", content: [answer] });
}
