// What a user of TypeScript writes. It is only compiled, against the declarations in the archive.

import * as ai7 from "ai";
import * as ai5 from "ai-5";
import * as ai6 from "ai-6";
import { goal, resume, type Scope, toolCall } from "counterfoil";
import { modelCalls, wrapTools } from "counterfoil/ai";

const scope: Scope = { allow: { "orders.*": "1 EUR" }, intent: { pay: { amount: { max: 5 }, to: ["DE"] } } };
export const state: string = await goal({ agent: "desk", scope }, () =>
  toolCall({ tool: "find" }, async () => "shipped"),
);
await resume({ carrier: new Headers() }, ({ signal }) => signal.throwIfAborted());
// @ts-expect-error An option that does not exist.
await goal({ agent: "desk", enforced: true }, () => {});

const find = ai7.tool({
  inputSchema: ai7.jsonSchema<{ order: string }>({}),
  execute: async ({ order }) => order.length,
});
const { staticToolResults } = await ai7.generateText({
  model: "",
  prompt: "",
  tools: wrapTools({ find }, { find: { cost: "1 EUR" } }),
});
export const length: number | undefined = staticToolResults[0]?.output;
// @ts-expect-error A tool that does not exist.
wrapTools({ find }, { fnid: {} });

export const middleware = modelCalls() satisfies ai5.LanguageModelMiddleware &
  ai6.LanguageModelMiddleware &
  ai7.LanguageModelMiddleware;
