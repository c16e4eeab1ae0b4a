import { json } from "node:stream/consumers";
import { reply } from "./subscriptions.mjs";

const { context, messages } = await json(process.stdin);
console.log(await reply(context.customer, messages));
